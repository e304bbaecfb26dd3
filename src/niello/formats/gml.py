"""GML, through NetworkX."""

from __future__ import annotations

import re

from niello.errors import FormatError, UnsupportedError
from niello.formats import tables, vertices
from niello.formats.text import Text

_OPENING = re.compile(r'(?:\s++|#.*+|(?!graph\b)[a-z]\w*+[ \t]++(?:"[^"]*+"|[\d.]++))*+graph\s*+\[', re.IGNORECASE)
# Strings and comments are matched only to be passed over.
_NUMBER_WITHOUT_POINT = re.compile(r'"[^"]*+"|#.*|(?<![\w.])(\d++)([eE][-+]?\d+)')


def is_meant(text: Text) -> bool:
    return bool(_OPENING.match(text.content))


def parse(text: Text) -> tables.EdgeTable:
    """Vertices are named by their labels if each has its own, and otherwise by their ids."""
    try:
        import networkx
    except ImportError:
        raise UnsupportedError(f"{text.name} is GML, which needs NetworkX: pip install 'niello[networkx]'") from None
    # NetworkX refuses a repeated edge unless it is warned, and takes 1e-05 for 1 and an attribute `e`.
    content = _OPENING.sub(r"\g<0> multigraph 1 ", text.content, 1)
    content = _NUMBER_WITHOUT_POINT.sub(lambda found: f"{found[1]}.0{found[2]}" if found[1] else found[0], content)
    try:
        graph = networkx.parse_gml(content.split("\n"), label=None)
    except (networkx.NetworkXError, ValueError, TypeError, AttributeError, IndexError, RecursionError) as error:
        raise FormatError(f"{text.name} is not sound GML: {error!s:.200}") from None
    names = {node: vertices.canonical(str(label)) for node, label in graph.nodes(data="label", default="")}
    if len({*names.values()} - {""}) < len(names):
        names = {node: str(node) for node in graph}
    if "" in map(str.strip, names.values()):
        raise FormatError(f"{text.name} has a node whose id is empty")
    edges = [
        (names[source], names[target], {key: str(x) for key, x in data.items() if not isinstance(x, dict)})
        for source, target, data in graph.edges(data=True)
    ]
    return tables.from_records(text.name, list(names.values()), edges, [not graph.is_directed()] * len(edges))

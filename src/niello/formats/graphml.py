"""GraphML. NetworkX's reader drops nested graphs and a weight's default in silence, so this reads the XML's tree."""

from __future__ import annotations

import re
from collections.abc import Iterator
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from niello.errors import FormatError, UnsupportedError
from niello.formats import tables
from niello.formats.text import Text, excerpt

_DECLARATION = re.compile(rb"""\s*<\?xml[^>]{0,80}?encoding\s*=\s*["']([\w.-]+)""")
_ROOT = re.compile(r"<(\w+:)?graphml\b")
_IS_DIRECTED = {"directed": True, "true": True, "1": True, "undirected": False, "false": False, "0": False}


def declared_encoding(data: bytes) -> str | None:
    """A declaration that can be read as ASCII is wrong if it says UTF-16, as those that .NET writes do."""
    name = found[1].decode() if (found := _DECLARATION.match(data)) else None
    return None if name and name.lower().startswith("utf") else name


def is_meant(text: Text) -> bool:
    return bool(re.match(r"\s*<", text.content) and _ROOT.search(text.content, 0, 1 << 16))


def parse(text: Text) -> tables.EdgeTable:
    try:
        root = ElementTree.fromstring(text.content.lstrip())
    except ElementTree.ParseError as error:
        raise FormatError(f"{text.name} is not well-formed XML, or is cut short: {error}") from None
    if len(graphs := root.findall("{*}graph")) != 1:
        raise FormatError(f"{text.name} holds {len(graphs)} graphs, and not one")
    if any(root.find(f".//{{*}}{tag}") is not None for tag in ("hyperedge", "locator")):
        raise UnsupportedError(f"{text.name} has hyperedges, or a graph that is in another file, which cannot be read")
    keys = {key.get("id"): key for key in root.iterfind("{*}key") if key.get("for", "all") in ("edge", "all")}
    names = {number: key.get("attr.name", number or "") for number, key in keys.items()}
    defaults = {names[number]: x for number, key in keys.items() if (x := key.findtext("{*}default")) is not None}
    listed = [_required(text, node, "id") for graph in _nested(graphs[0]) for node in graph.iterfind("{*}node")]
    edges, both_ways = [], []
    for graph in _nested(graphs[0]):
        for edge in graph.iterfind("{*}edge"):
            data = {names.get(x.get("key"), x.get("key", "")): x.text or "" for x in edge.iterfind("{*}data")}
            edges.append((_required(text, edge, "source"), _required(text, edge, "target"), defaults | data))
            direction = edge.get("directed") or _required(text, graph, "edgedefault")
            if (is_directed := _IS_DIRECTED.get(direction.strip().lower())) is None:
                raise FormatError(f"{text.name}: {excerpt(direction)} says neither directed nor undirected")
            both_ways.append(not is_directed)
    return tables.from_records(text.name, listed, edges, both_ways)


def _nested(top: Element) -> Iterator[Element]:
    """It and the graphs inside its nodes and edges, whose vertices are all of one graph."""
    graphs = [top]
    for graph in graphs:
        yield graph
        graphs += graph.iterfind("*/{*}graph")


def _required(text: Text, element: Element, name: str) -> str:
    if not (value := element.get(name, "").strip()):
        raise FormatError(f"{text.name}: a <{element.tag.rpartition('}')[2]}> has no {name}")
    return value

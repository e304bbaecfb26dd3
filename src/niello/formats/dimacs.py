"""The graphs of the DIMACS and PACE challenges: `p sp 3 2` gives the sizes, and `a 1 2 5` is an arc."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from niello.errors import UnsupportedError
from niello.formats import weights
from niello.formats.rows import is_integer
from niello.formats.sparse_arrays import MAX_SIZE
from niello.formats.text import Text, excerpt, in_parallel, parse_table

_PROBLEM = re.compile(r"p\s+([a-z]+)\s+([0-9]{1,30})\s+([0-9]{1,30})")
# The word that begins an edge's line, for each kind of problem. Only arcs have a direction.
_EDGE_WORDS = {"sp": ["a"], "max": ["a"], "edge": ["e"], "edges": ["e"], "col": ["e"], "tw": [], "td": [], "ds": []}
_OTHER_PROBLEMS = ("min", "asn", "mat", "cnf", "geom", "ocr", "cep")
_COMMENT = re.compile(r"\s*(c\s|c?$|[#%])")


@dataclass(frozen=True)
class Problem:
    line: int
    kind: str
    vertices: int
    edges: int


def find_problem(text: Text) -> Problem | None:
    """The line that such a file begins with, comments aside."""
    lines = ((number, line.strip()) for number, line in text.lines() if not _COMMENT.match(line))
    number, line = next(lines, (0, ""))
    if not (found := _PROBLEM.fullmatch(line)) or found[1] not in (*_EDGE_WORDS, *_OTHER_PROBLEMS):
        return None
    return Problem(number, found[1], int(found[2]), int(found[3]))


def parse(text: Text, problem: Problem) -> scipy.sparse.coo_array:
    if problem.kind not in _EDGE_WORDS:
        raise UnsupportedError(
            f"{text.name} is a DIMACS problem of the kind {problem.kind!r}; only {', '.join(_EDGE_WORDS)} can be read"
        )
    if problem.vertices > MAX_SIZE:
        raise text.error(problem.line, f"{problem.vertices} vertices are past the limit of {MAX_SIZE}")
    blocks = text.from_line(problem.line + 1).blocks()
    parts = in_parallel(lambda block: _read_table(block, problem) or _read_lines(block, problem), blocks)
    sources, targets, values = map(np.concatenate, zip(_columns([]), *parts))
    is_directed = _EDGE_WORDS[problem.kind] == ["a"]
    # Some collections count an undirected edge twice.
    if problem.edges not in (len(values), len(values) * (1 if is_directed else 2)):
        raise text.error(problem.line, f"the header promises {problem.edges} edges, but the file holds {len(values)}")
    if not is_directed:
        sources, targets, values = np.append(sources, targets), np.append(targets, sources), np.tile(values, 2)
    ends = (sources - 1).astype(np.int32), (targets - 1).astype(np.int32)
    return scipy.sparse.coo_array((values, ends), (problem.vertices, problem.vertices))


def _read_table(block: Text, problem: Problem) -> list[np.ndarray] | None:
    """None unless every line is a sound edge."""
    lead = _EDGE_WORDS[problem.kind]
    types = [str] * len(lead) + [np.int64, np.int64] + [np.float64] * (lead == ["a"])
    if (table := parse_table(block, types)) is None or (lead and table[0].unique().to_pylist() != lead):
        return None
    sources, targets, *values = (column.to_numpy() for column in table[len(lead) :])
    are_vertices = all(ends.min() >= 1 and ends.max() <= problem.vertices for ends in (sources, targets))
    return [sources, targets, *(values or [np.ones(len(sources))])] if are_vertices else None


def _read_lines(block: Text, problem: Problem) -> list[np.ndarray]:
    lead, edges = _EDGE_WORDS[problem.kind], []
    for number, line in block.lines():
        if _COMMENT.match(line) or (words := line.split())[0] == "n":  # That is a fact about a vertex.
            continue
        fields = words[len(lead) :]
        try:
            if words[: len(lead)] != lead or len(fields) not in ((3,) if lead == ["a"] else (2, 3)):
                raise ValueError(f"expected an edge like {' '.join([*lead, '1 2 5' if lead == ['a'] else '1 2'])!r}")
            if not all(is_integer(end) and 1 <= int(end) <= problem.vertices for end in fields[:2]):
                raise ValueError(f"the header numbers the vertices from 1 to {problem.vertices}")
            edges.append((int(fields[0]), int(fields[1]), weights.parse(fields[2], None) if fields[2:] else 1))
        except ValueError as error:
            raise block.error(number, f"{error}, in {excerpt(line.strip())}") from None
    return _columns(edges)


def _columns(edges: list[tuple[int, int, float]]) -> list[np.ndarray]:
    return [np.array([edge[k] for edge in edges], kind) for k, kind in enumerate((np.int64, np.int64, np.float64))]

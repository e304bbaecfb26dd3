"""What the name of a column says about it."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence

from niello.formats import weights

# The surest come first.
SOURCES = ("source", "src", "from", "origin", "orig", "sender", "parent", "follower", "citing", "start")
TARGETS = (
    "target",
    "tgt",
    "dst",
    "dest",
    "destination",
    "to",
    "receiver",
    "recipient",
    "child",
    "followee",
    "followed",
    "cited",
    "end",
)
WEIGHTS = ("weight", "weights", "wt", "w", "cost", "distance", "dist", "length", "value")

MEASURES = {*WEIGHTS, "amount", "capacity", "count", "duration", "frequency", "price", "quantity", "rating", "score"}
TIMES = {"time", "timestamp", "date", "datetime", "year"}
SERIALS = {"id", "key", "index", "idx", "row", "rowid", "pk", "line", "no", "nr", "num", "number", "edge", "unnamed"}
KINDS = {"type", "kind", "label", "relation", "directed", "undirected"}

_FILLERS = {"node", "vertex", "id", "name", "label", "index", "n", "v", "edge"}
_FILLERS |= {"m", "km", "mi", "miles", "s", "ms", "min", "usd", "eur"}
_PARTIES = {*SOURCES, *TARGETS, "node", "vertex", "user", "person", "member", "account", "author", "paper", "page"}
_PARTIES |= {"actor", "movie", "gene", "protein", "drug", "disease", "city", "airport", "station", "country", "item"}
_PARTIES |= {"buyer", "seller", "customer", "supplier", "product", "payer", "payee", "lender", "borrower", "caller"}
_PARTIES |= {"callee", "exporter", "importer", "employee", "manager", "student", "teacher", "winner", "loser"}
_COUNTERPARTS = {("1", "2"), ("0", "1"), ("a", "b"), ("u", "v"), ("i", "j"), ("x", "y"), ("left", "right")}
_COUNTERPARTS |= {
    ("first", "second"),
    ("head", "tail"),
    *((source, target) for source in SOURCES for target in TARGETS),
}


def words(heading: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+", heading)]


def mentions(heading: str, wanted: Collection[str]) -> bool:
    return any(word in wanted for word in words(heading))


def find(header: list[str], wanted: Sequence[str]) -> list[int]:
    """The columns that are named by one of the words, as in "Source", "FromNodeId" or "distance (km)"."""
    cores = [[word for word in words(re.sub(r"[(\[].*", "", name)) if word not in _FILLERS] for name in header]
    return [place for word in wanted for place, core in enumerate(cores) if core == [word]]


def name_the_ends(fields: list[str]) -> bool:
    return bool(find(fields, SOURCES) and find(fields, TARGETS)) and not any(map(weights.is_number, fields))


def names_a_party(heading: str) -> bool:
    """Whether it is a common noun for what vertices stand for, as "Buyer" and "user_id" are."""
    found = words(heading)
    return not _PARTIES.isdisjoint(found) and set(found) <= _PARTIES | _FILLERS | {"a", "b"}


def are_pair(first: str, second: str) -> bool:
    """Whether they differ only as "user_a" and "user_b" do, or "from_city" and "to_city", in that order."""
    ours, theirs = words(first), words(second)
    differences = [pair for pair in zip(ours, theirs) if pair[0] != pair[1]]
    return len(ours) == len(theirs) and len(differences) == 1 and differences[0] in _COUNTERPARTS

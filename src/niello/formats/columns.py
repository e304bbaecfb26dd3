"""Which columns of an edge list hold the source, the target, the weight and the direction."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from niello.errors import ArgumentError, FormatError
from niello.formats import headings, weights
from niello.formats.rows import Row, column, counts_up, is_integer, is_numeric, values

_ONE_WAY_ARROWS = frozenset({"->", "-->", "=>", "\u2192"})
_TWO_WAY_ARROWS = frozenset({"--", "<->", "\u2194"})
_ARROWS = _ONE_WAY_ARROWS | _TWO_WAY_ARROWS
_YES, _NO = frozenset({"true", "yes", "1"}), frozenset({"false", "no", "0"})
_FLAGS = {"directed": _NO, "undirected": _YES}  # The words that mean both ways, under each heading.
_TWO_WAY_TYPES = frozenset({"undirected", "mutual"})
_NOT_WEIGHTS = {"id", "key", "index", "idx", "row", "unnamed"} | headings.TIMES | headings.KINDS
_MOST_CANDIDATES = 30  # For the ends. Each is compared with every other.


@dataclass(frozen=True)
class Direction:
    """A column that says which edges go both ways. Its words are compared in lower case."""

    place: int
    both_ways: frozenset[str]
    allowed: frozenset[str] | None = None  # If not every other word means one way.

    def allows(self, word: str) -> bool:
        return self.allowed is None or word in self.allowed


@dataclass(frozen=True)
class Table:
    """The first rows of an edge list."""

    name: str
    header: list[str] | None
    rows: list[Row]
    width: int

    def share(self, first: int, second: int) -> set[str]:
        return values(self.rows, first) & values(self.rows, second)

    def undecided(self, what: str = "the source and target") -> FormatError:
        among = f"among {self.header}" if self.header else f"in lines like {self.rows[0][1]}"
        return FormatError(
            f"{self.name}: cannot tell {what} {among:.200}; choose with --columns SOURCE,TARGET[,WEIGHT]"
        )


def find_columns(
    table: Table, chosen: Sequence[str], weighted: bool, has_known_ends: bool = False
) -> tuple[int, int, int | None]:
    """The source, the target and the weight. Known ends are the first two columns."""
    if chosen:
        places = [_chosen(table, name) for name in chosen]
        if len(places) not in (2, 3) or len(set(places)) < len(places):
            raise ArgumentError("--columns takes two or three different columns: source, target and perhaps weight")
        return places[0], places[1], places[2] if len(places) == 3 else None
    if has_known_ends and table.header:
        return 0, 1, _weight_by_name(table, table.header, (0, 1), weighted)
    if all(re.fullmatch(r"\d+\s+\d+", field) for field in column(table.rows, 0)):
        raise table.undecided("which separator is meant")
    header = table.header
    if header is None or len(header) != table.width or all(map(weights.is_number, header)):
        return _by_place(replace(table, header=None))
    for wanted in (headings.SOURCES, headings.TARGETS, ("weight",)):
        if (places := headings.find(header, wanted)) and header.count(name := header[places[0]]) > 1:
            raise FormatError(f"{table.name} has two columns named {name!r}; choose by number with --columns")
    source, target = _ends_by_name(table, header)
    return source, target, _weight_by_name(table, header, (source, target), weighted)


def find_direction(table: Table, taken: Sequence[int | None]) -> Direction | None:
    """An arrow, Gephi's `Type`, or a flag named `directed`."""
    header = table.header if table.header and len(table.header) == table.width else [""] * table.width
    others = [place for place in range(table.width) if place not in taken]
    for place in others:
        found = {field.lower() for field in column(table.rows, place)}
        if place == 1 and found <= _ARROWS:
            return Direction(place, _TWO_WAY_ARROWS, _ARROWS)
        if found & {"directed", "undirected"}:
            return Direction(place, _TWO_WAY_TYPES, _TWO_WAY_TYPES | {"directed", ""})
        if (flag := "".join(headings.words(header[place])).removeprefix("is")) in _FLAGS:
            return Direction(place, _FLAGS[flag], _YES | _NO | {""})
    return next((Direction(k, frozenset({"undirected"})) for k in headings.find(header, ["type"]) if k in others), None)


def _chosen(table: Table, name: str) -> int:
    names = [field.casefold() for field in table.header or []]
    if name.casefold() in names[: table.width] and not all(map(is_integer, names)):
        return names.index(name.casefold())
    if is_integer(name) and 1 <= int(name) <= table.width:
        return int(name) - 1
    known = f"its columns are {', '.join(table.header)}" if table.header else f"it has {table.width} and no header"
    raise ArgumentError(f"{table.name} has no column {name!r}; {known}")


def _by_place(table: Table) -> tuple[int, int, int | None]:
    rows, width = table.rows, table.width
    target = 2 if width > 2 and set(column(rows, 1)) <= _ARROWS else 1
    if all(fields[0][:1] in "([{" and re.search(r"[)\]}][,;]?$", "".join(fields)) for _, fields in rows):
        raise table.undecided("whether the brackets belong to the names")
    is_transposed = len(rows) == 2 and width > 4 and all(map(is_integer, rows[0][1] + rows[1][1]))
    if is_transposed or (width > 2 and all(fields[0].endswith(":") for _, fields in rows)):
        raise table.undecided("whether each line is one edge")
    if width > 2 and not any(re.search(r"\w", field) for field in column(rows, target)):
        raise table.undecided()
    _check_ends(table, 0, target, range(target + 1, width))
    has_weight = width > target + 1 and (is_numeric(rows, target + 1) or is_numeric(rows[:1], target + 1))
    return 0, target, target + 1 if has_weight else None


def _check_ends(table: Table, source: int, target: int, others: Sequence[int]) -> None:
    """Ends that were taken for their places must fit each other no worse than one of them fits a later column."""
    if not others or table.share(source, target):
        return
    rows = table.rows

    def has_words(place: int) -> bool:
        return any(character.isalpha() for field in values(rows, place) for character in field)

    def is_label(place: int) -> bool:
        """Of the line, as a row's number is, and as "a" is in "a 1 2 5"."""
        distinct = len(values(rows, place))
        is_key = table.header is not None and distinct == len(rows) and not headings.names_a_party(table.header[place])
        return len(rows) > 1 and (is_key or counts_up(column(rows, place)) or (distinct == 1 and has_words(place)))

    for other, (end, opposite) in itertools.product(others, [(source, target), (target, source)]):
        shared = table.share(end, other)
        if shared and (is_label(opposite) or not all(map(weights.is_number, shared))):
            raise table.undecided()
    if (
        counts_up(column(rows, source))
        and has_words(target)
        and not is_numeric(rows, others[0])
        and has_words(others[0])
    ):
        raise table.undecided()


def _ends_by_name(table: Table, header: list[str]) -> tuple[int, int]:
    sources, targets = headings.find(header, headings.SOURCES), headings.find(header, headings.TARGETS)
    named = sources[:1] + targets[:1]
    # "Source name" goes with "Target name", whichever of that and "Target id" comes first.
    named = next(([s, t] for s in sources for t in targets if headings.are_pair(header[s], header[t])), named)
    rest = _candidates(table, header, {*sources, *targets}, 2 - len(named))
    if not named:
        return _unnamed_ends(table, header, rest)
    # As in "gene1, gene2, source" and "u, v, start, end", where the words mean something else.
    is_plain = len(named) == 2 and headings.mentions(header[named[0]], ("source", "src"))
    if not is_plain and _pairs(header, [place for place in rest if place < max(named)]):
        raise table.undecided()
    if len(named) == 2:
        return named[0], named[1]
    other = _other_end(table, header, named[0], rest)
    return (named[0], other) if sources else (other, named[0])


def _candidates(table: Table, header: list[str], taken: set[int], needed: int) -> list[int]:
    """The columns that may hold vertices."""
    taken = taken | set(headings.find(header, headings.WEIGHTS))
    rest = [place for place in range(table.width) if place not in taken]
    if table.width > 2:  # A column with no name is a data frame's index.
        rest = [place for place in rest if headings.words(header[place])[:1] not in ([], ["unnamed"])]
    if len(rest) < needed:
        raise table.undecided()

    def is_quantity(place: int) -> bool:
        if headings.mentions(header[place], headings.TIMES | headings.MEASURES):
            return True
        fractions = (x for x in values(table.rows, place) if not re.fullmatch(r"[-+]?\d+(\.0)?", x))
        is_fractional = is_numeric(table.rows, place) and any(map(weights.is_number, fractions))
        return place > 1 and is_fractional and place not in paired

    rest = rest[:_MOST_CANDIDATES]
    paired = set(itertools.chain(*_pairs(header, rest)))
    likely = [place for place in rest if not is_quantity(place)]
    return likely if len(likely) >= needed else rest[:needed]


def _pairs(header: list[str], places: list[int]) -> list[tuple[int, int]]:
    return [(s, t) for s, t in itertools.permutations(places, 2) if headings.are_pair(header[s], header[t])]


def _is_serial(table: Table, header: list[str], place: int) -> bool:
    """Whether the column may number the edges."""
    name = header[place]
    is_suspect = headings.mentions(name, headings.SERIALS) or counts_up(column(table.rows, place))
    return is_suspect and not headings.names_a_party(name)


def _other_end(table: Table, header: list[str], end: int, rest: list[int]) -> int:
    fitting = [place for place in rest if table.share(end, place)]
    if len(fitting) == 1 and (fitting == rest[:1] or not is_numeric(table.rows, end)):
        return fitting[0]
    if len(rest) > 1 and (_is_serial(table, header, rest[0]) or (fitting and rest[0] not in fitting)):
        raise table.undecided()
    return rest[0]


def _unnamed_ends(table: Table, header: list[str], rest: list[int]) -> tuple[int, int]:
    if pairs := _pairs(header, rest):
        earlier = [place for place in rest if place < max(pairs[0]) and place not in pairs[0]]
        if all(_is_serial(table, header, k) or headings.mentions(header[k], headings.KINDS) for k in earlier):
            return pairs[0]
        raise table.undecided()
    first, second, *others = rest
    are_parties = [headings.names_a_party(header[place]) for place in rest[:3]]
    if are_parties == [False, True, True] and len(values(table.rows, first)) == len(table.rows):
        return second, others[0]
    if others and _is_serial(table, header, first):
        fits_first, fits_third = table.share(first, second), table.share(second, others[0])
        if (fits_third and not fits_first) or all(are_parties[1:]):
            return second, others[0]
        # A column whose values repeat numbers no edges, and the sources of a path count up too.
        has_repeats = len(values(table.rows, first)) < len(table.rows)
        is_path = fits_first and not fits_third and not headings.mentions(header[first], headings.SERIALS)
        if not (is_path or (has_repeats and fits_first)):
            raise table.undecided()
    _check_ends(table, first, second, others)
    return first, second


def _weight_by_name(table: Table, header: list[str], ends: tuple[int, int], weighted: bool) -> int | None:
    """The column that is named like one, or else the only other numeric one."""

    def is_key(place: int) -> bool:
        fields = column(table.rows, place)
        are_distinct = len(set(fields)) == len(fields) and all(map(is_integer, fields))
        return place < min(ends) and are_distinct and not headings.mentions(header[place], headings.MEASURES)

    numeric = (k for k in range(table.width) if k not in ends and is_numeric(table.rows, k) and not is_key(k))
    places = (
        headings.find(header, ["weight"])[:1]
        or headings.find(header, headings.WEIGHTS)
        or [k for k in numeric if headings.words(header[k]) and not headings.mentions(header[k], _NOT_WEIGHTS)]
    )
    if len(places) > 1 and weighted:
        raise table.undecided("the weight")
    return places[0] if len(places) == 1 else None

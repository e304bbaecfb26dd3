"""Numbers as people and spreadsheets write them."""

from __future__ import annotations

import math
import re
import unicodedata

from niello.formats.text import Text, excerpt

_MISSING = {"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none", "\\n"}
_GROUP_MARKS = " '\u2019"
_SPELLINGS = {
    point: re.compile(
        rf"[-+]?((\d*|[1-9]\d{{0,2}}([{group}{_GROUP_MARKS}]\d{{3}})+)([{point}]\d*)?(e[-+]?\d+)?|inf|infinity)",
        re.ASCII,
    )
    for point, group in (".,", ",.")
}


def parse(text: str, point: str | None) -> float:
    """The value of `text`, or NaN if it says that there is none. `point` is the decimal mark, where that is known."""
    plain = _plain(text)
    if plain in _MISSING:
        return math.nan
    if point is None and _fits(plain, ",") and _fits(plain, ".") and "," in plain:
        raise ValueError(
            f"the comma in {excerpt(text)} may mark decimals or thousands; pass --decimal , or --decimal ."
        )
    mark = point or ("." if _fits(plain, ".") else ",")
    if not _fits(plain, mark):
        how = f" with {mark!r} as its decimal mark" if is_number(text) else ""
        raise ValueError(f"the weight {excerpt(text)} is not a number{how}")
    return float(re.sub(f"[{_GROUP_MARKS}{',' if mark == '.' else '.'}]", "", plain).replace(",", "."))


def is_number(text: str) -> bool:
    return any(_fits(_plain(text), point) for point in _SPELLINGS)


def is_missing(text: str) -> bool:
    return _plain(text) in _MISSING


def decimal_mark(text: Text, cells: list[tuple[int, str]], separator: str) -> str | None:
    """That of the first number that can be read in only one way. Each cell comes with the number of its line."""
    for _, cell in cells:
        if len(points := [point for point in _SPELLINGS if _fits(_plain(cell), point)]) == 1:
            return points[0]
    # 1.500 among whole numbers may be 1500. Semicolons suggest so, and so does a zero that nobody dropped.
    pointed = [(number, cell) for number, cell in cells if "." in cell]
    has_idle_zero = len(pointed) < len(cells) and any(cell.endswith("0") for _, cell in pointed)
    if pointed and (separator == ";" or has_idle_zero):
        number, cell = pointed[0]
        raise text.error(
            number, f"the point in {cell!r} may mark decimals or thousands; pass --decimal . or --decimal ,"
        )
    return None


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).strip().lower().replace("\u2212", "-")


def _fits(plain: str, point: str) -> bool:
    return bool(_SPELLINGS[point].fullmatch(plain) and re.match(r"[-+]?([.,]?\d|inf)", plain))

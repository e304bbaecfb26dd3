"""Matrix Market files: the coordinate and array forms, with real, integer or no values, and every symmetry."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from niello.errors import FormatError, UnsupportedError
from niello.formats.sparse_arrays import MAX_SIZE
from niello.formats.text import Source, Text, excerpt, in_parallel, parse_table, read_text

_BANNER = re.compile(r"\s*%+\s*MatrixMarket\b(.*)", re.IGNORECASE)
_VALUE_TYPES: dict[str, type[np.number]] = {
    "real": np.float64,
    "double": np.float64,
    "pattern": np.float64,
    "integer": np.int64,
    "unsigned-integer": np.uint64,
}
_MIRROR_SIGNS = {"general": 0, "symmetric": 1, "hermitian": 1, "skew-symmetric": -1}
_MOST_RAW_IDS = 2**60  # As many as a Matrix may have.
_WHOLE_NUMBER = re.compile(r"([-+]?[0-9]{1,30})(\.0*)?")


@dataclass(frozen=True)
class _Header:
    is_array: bool
    is_pattern: bool
    value_type: type[np.number]
    mirror_sign: int
    shape: tuple[int, int]
    entries: int
    size_line: int

    @property
    def fields(self) -> list[type[np.number]]:
        indices: list[type[np.number]] = [] if self.is_array else [np.int64, np.int64]
        return indices if self.is_pattern else [*indices, self.value_type]


def read(source: Source, encoding: str | None = None) -> scipy.sparse.coo_array:
    """The matrix in a file, with its symmetry expanded. Explicit zeros and repeated entries are kept.

    Values are float64, int64 or uint64, and those of a pattern are 1.0. The array form gives every position an entry.
    """
    return parse(read_text(source, encoding))


def has_banner(text: Text) -> bool:
    return _BANNER.match(text.content) is not None


def parse(text: Text) -> scipy.sparse.coo_array:
    header = _parse_header(text)
    blocks = in_parallel(lambda block: _parse_block(block, header), text.from_line(header.size_line + 1).blocks())
    columns = [np.concatenate(parts) for parts in zip([np.empty(0, field) for field in header.fields], *blocks)]
    if len(columns[0]) != header.entries:
        hint = "; is it cut short?" if len(columns[0]) < header.entries else ""
        raise text.error(
            header.size_line,
            f"the header promises {header.entries} entries, but the file holds {len(columns[0])}{hint}",
        )
    values = np.ones(header.entries) if header.is_pattern else columns[-1]
    if header.is_array:
        return scipy.sparse.coo_array(_mirror(*_fill_array(values, header), header.mirror_sign), shape=header.shape)
    rows, cols = (index.astype(np.int32 if max(header.shape) <= MAX_SIZE else np.int64) - 1 for index in columns[:2])
    return scipy.sparse.coo_array(_mirror(rows, cols, values, header.mirror_sign), shape=header.shape)


def _parse_header(text: Text) -> _Header:
    lines = ((number, line.strip()) for number, line in text.lines() if line.strip())
    number, line = next(lines, (1, ""))
    if not (banner := _BANNER.match(line)) or len(words := banner[1].lower().split()) not in (3, 4):
        example = "%%MatrixMarket matrix coordinate real general"
        raise text.error(number, f"a Matrix Market file begins with a line like {example!r}, not {excerpt(line)}")
    kind, form, field, symmetry = (*words, "general")[:4]
    if field == "complex":
        raise UnsupportedError(f"{text.name} holds complex values; only real, integer and pattern files can be read")
    choices = (["matrix"], ["coordinate", "array"], list(_VALUE_TYPES), list(_MIRROR_SIGNS))
    for word, known in zip((kind, form, field, symmetry), choices):
        if word not in known:
            raise text.error(number, f"the header says {excerpt(word)} where it should say {' or '.join(known)}")
    is_array, sign, value_type = form == "array", _MIRROR_SIGNS[symmetry], _VALUE_TYPES[field]
    if (is_array and field == "pattern") or (sign < 0 and value_type is np.uint64):
        raise text.error(number, f"a matrix cannot be {form}, {field} and {symmetry} at once")

    for number, line in lines:  # noqa: B007 (the loop finds the size line)
        if not line.startswith(("%", "#")):
            break
        if field == "integer" and sign >= 0 and line.split() == ["%%GraphBLAS", "type", "uint64_t"]:
            value_type = np.uint64
    else:
        raise FormatError(f"{text.name} ends before the line that gives the matrix's size")
    sizes = line.partition("%")[0].split()
    if len(sizes) != (2 if is_array else 3) or not all(re.fullmatch("[0-9]{1,30}", size) for size in sizes):
        wanted = "rows and columns" if is_array else "rows, columns and entries"
        raise text.error(number, f"expected the numbers of {wanted}, but found {excerpt(line)}")
    nrows, ncols = map(int, sizes[:2])
    if max(nrows, ncols) > (limit := MAX_SIZE if is_array else _MOST_RAW_IDS):
        raise text.error(number, f"a size of {nrows} x {ncols} is past the limit of {limit} rows or columns")
    if sign and nrows != ncols:
        raise text.error(number, f"a {symmetry} matrix must be square, but this one is {nrows} x {ncols}")
    entries = int(sizes[2]) if not is_array else nrows * (nrows + sign) // 2 if sign else nrows * ncols
    return _Header(is_array, field == "pattern", value_type, sign, (nrows, ncols), entries, number)


def _parse_block(block: Text, header: _Header) -> list[np.ndarray]:
    columns = [column.to_numpy() for column in parse_table(block, header.fields) or []]
    if columns and _are_valid(columns, header):
        return columns
    rows = []
    for number, line in block.lines():
        if words := re.split("[%#]", line, maxsplit=1)[0].split():
            try:
                rows += (
                    [_parse_entry([word], header) for word in words]
                    if header.is_array
                    else [_parse_entry(words, header)]
                )
            except ValueError as error:
                raise block.error(number, f"{error}, in {excerpt(line.strip())}") from None
    return [np.array([row[k] for row in rows], field) for k, field in enumerate(header.fields)]


def _are_valid(columns: list[np.ndarray], header: _Header) -> bool:
    if header.mirror_sign < 0 and (columns[-1] == np.iinfo(np.int64).min).any():
        return False
    if header.is_array:
        return True
    in_range = all(index.min() >= 1 and index.max() <= size for index, size in zip(columns, header.shape))
    return in_range and not (header.mirror_sign < 0 and (columns[0] == columns[1]).any())


def _parse_entry(words: list[str], header: _Header) -> list[float]:
    if len(words) != len(header.fields):
        raise ValueError(f"expected a row{' and a column' if header.is_pattern else ', a column and a value'}")
    entry: list[float] = []
    if not header.is_array:
        for word, axis, size in zip(words, ("row", "column"), header.shape):
            entry.append(index := _whole_number(word))
            if not 1 <= index <= size:
                raise ValueError(f"{axis} index {index} is out of range: the header allows 1 to {size}")
    if not header.is_pattern:
        entry.append(_parse_value(words[-1], header))
    if header.mirror_sign < 0 and not header.is_array and entry[0] == entry[1] and entry[-1] != 0:
        raise ValueError("the diagonal of a skew-symmetric matrix must be zero")
    return entry


def _parse_value(word: str, header: _Header) -> float:
    if header.value_type is np.float64:
        try:
            # Fortran writes exponents with a D, and Python alone allows underscores.
            return float(word.lower().replace("d", "e").replace("_", "?"))
        except ValueError:
            raise ValueError(f"{excerpt(word)} is not a number") from None
    value, limits = _whole_number(word), np.iinfo(np.dtype(header.value_type).name)
    if not limits.min <= value <= limits.max or (header.mirror_sign < 0 and -value > limits.max):
        raise ValueError(f"{value} is too large for a 64-bit integer")
    return value


def _whole_number(word: str) -> int:
    if not (match := _WHOLE_NUMBER.fullmatch(word)):
        raise ValueError(f"{excerpt(word)} is not a whole number")
    return int(match[1])


def _fill_array(values: np.ndarray, header: _Header) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows, columns and values of the array form, which goes down each column, from the diagonal if it is mirrored."""
    nrows = header.shape[0]
    if not header.mirror_sign:
        cols, rows = np.divmod(np.arange(len(values)), max(nrows, 1))
        return rows, cols, values
    cols, rows = np.triu_indices(nrows)
    if header.mirror_sign > 0:
        return rows, cols, values
    with_diagonal = np.zeros(len(rows), values.dtype)
    with_diagonal[rows != cols] = values
    return rows, cols, with_diagonal


def _mirror(
    rows: np.ndarray, cols: np.ndarray, values: np.ndarray, sign: int
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray]]:
    if not sign:
        return values, (rows, cols)
    off_diagonal = rows != cols
    mirrored = values[off_diagonal] if sign > 0 else -values[off_diagonal]
    indices = np.concatenate([rows, cols[off_diagonal]]), np.concatenate([cols, rows[off_diagonal]])
    return np.concatenate([values, mirrored]), indices

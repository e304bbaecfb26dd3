"""How much a small file may ask for. docs/limits.md states these."""

from niello.cgroups import memory_bytes

MOST_ATTRIBUTES = 256  # Of the edges of a GraphML or GML file. Each becomes a column.

_BYTES_PER_VERTEX = 128  # Names, offsets and the vectors of an algorithm.
_FREE_EXPANSION = 64 << 20
_MOST_EXPANSION = 500  # Times. Lists of edges shrink by less than a tenth of that.


def most_vertices() -> int:
    return memory_bytes() // _BYTES_PER_VERTEX


def most_unpacked_bytes(packed_bytes: int) -> int:
    return min(max(_FREE_EXPANSION, _MOST_EXPANSION * packed_bytes), memory_bytes() // 2)


def most_table_bytes() -> int:
    """Sound Parquet files shrink by any factor."""
    return memory_bytes() // 4

"""Sparse values that are computed when someone looks.

A front end records Operations on Lazy values. A look runs all that is pending: it is cut into segments, each of
which is one graph, compiled once for each combination of its operands' storage forms.

Whoever gets a Lazy from a function here owns one of its `holders`. Call `hold` for each further object that keeps
it, and `release` when one lets go: a value that nobody holds is not stored, and its buffers may be overwritten.
"""

from niello.engine.lazy import loops
from niello.engine.lazy.access import full_vector, read_scalar, scalar, scalar_maker
from niello.engine.lazy.hypersparse import (
    LONGEST_PLAIN_AXIS,
    empty,
    from_entries,
    get_element,
    has_symmetric_pattern,
    longest_row,
    matrix,
    read_entries,
    read_full_vector,
    read_matrix,
    read_rows,
    set_element,
)
from niello.engine.lazy.queue import flush, has_entries, is_on_the_host, lock, record, release, setting, use, wait
from niello.engine.lazy.recording import Recording, current_recording, recording_into, recordings
from niello.engine.lazy.storage import most_entries
from niello.engine.lazy.values import LARGEST_SIZE, LONGEST_STORED_AXIS, Lazy, Operation, Product, Sure, hold

__all__ = [
    "LARGEST_SIZE",
    "LONGEST_PLAIN_AXIS",
    "LONGEST_STORED_AXIS",
    "Lazy",
    "Operation",
    "Product",
    "Recording",
    "Sure",
    "current_recording",
    "empty",
    "flush",
    "from_entries",
    "full_vector",
    "get_element",
    "has_entries",
    "has_symmetric_pattern",
    "hold",
    "is_on_the_host",
    "lock",
    "longest_row",
    "loops",
    "matrix",
    "most_entries",
    "read_entries",
    "read_full_vector",
    "read_matrix",
    "read_rows",
    "read_scalar",
    "record",
    "recording_into",
    "recordings",
    "release",
    "scalar",
    "scalar_maker",
    "set_element",
    "setting",
    "use",
    "wait",
]

"""Sparse values that are computed when someone looks.

A front end records Operations on Lazy values. A look runs all that is pending: it is cut into segments, each of
which is one graph, compiled once for each combination of its operands' storage forms.

Whoever gets a Lazy from a function here owns one of its `holders`. Call `hold` for each further object that keeps
it, and `release` when one lets go: a value that nobody holds is not stored, and its buffers may be overwritten.
"""

from niello.engine.lazy.access import (
    empty,
    full_vector,
    get_element,
    matrix,
    read_full_vector,
    read_matrix,
    read_scalar,
    read_vector,
    scalar,
    scalar_maker,
    set_element,
    vector,
)
from niello.engine.lazy.queue import flush, has_entries, record, release, setting, use, wait
from niello.engine.lazy.values import LARGEST_SIZE, Lazy, Operation, Product, Sure, hold

__all__ = [
    "LARGEST_SIZE",
    "Lazy",
    "Operation",
    "Product",
    "Sure",
    "empty",
    "flush",
    "full_vector",
    "get_element",
    "has_entries",
    "hold",
    "matrix",
    "read_full_vector",
    "read_matrix",
    "read_scalar",
    "read_vector",
    "record",
    "release",
    "scalar",
    "scalar_maker",
    "set_element",
    "setting",
    "use",
    "vector",
    "wait",
]

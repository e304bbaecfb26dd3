"""What NIELLO_CHECK fills buffers with, so that a kernel which reads what nobody wrote gives itself away."""

import itertools

import numpy as np

from niello.ir.dtypes import Array

# NaN and -1; huge numbers; true and small numbers. Each hides from some operation, so they take turns.
_bytes = itertools.cycle([0xFF, 0x7F, 0x01, 0x7F, 0x01, 0xFF, 0x01])


def spoil(array: Array) -> Array:
    """Fill an array whose last axis is dense."""
    (array if array.ndim else array.reshape(1)).view(np.uint8).fill(next(_bytes))
    return array

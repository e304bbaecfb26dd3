"""GraphBLAS, spelled like python-graphblas. Statements are recorded, and run fused when a result is looked at."""

from niello.graphblas import agg, binary, dtypes, exceptions, indexunary, io, monoid, op, select, semiring, unary
from niello.graphblas.core.base import REPLACE as replace
from niello.graphblas.core.matrix import Matrix
from niello.graphblas.core.placement import use
from niello.graphblas.core.scalar import Scalar
from niello.graphblas.core.vector import Vector

__all__ = [
    "Matrix",
    "Scalar",
    "Vector",
    "agg",
    "binary",
    "dtypes",
    "exceptions",
    "indexunary",
    "io",
    "monoid",
    "op",
    "replace",
    "select",
    "semiring",
    "unary",
    "use",
]

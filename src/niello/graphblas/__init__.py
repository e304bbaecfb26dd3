"""GraphBLAS, spelled like python-graphblas. Statements are recorded, and run fused when a result is looked at."""

from niello.engine.lazy import is_on_the_host
from niello.graphblas import agg, binary, dtypes, exceptions, indexunary, io, monoid, op, select, semiring, unary
from niello.graphblas.core.base import REPLACE as replace
from niello.graphblas.core.configuration import config
from niello.graphblas.core.loops import repeat
from niello.graphblas.core.matrix import Matrix
from niello.graphblas.core.operators import pickling
from niello.graphblas.core.placement import tune, use
from niello.graphblas.core.scalar import Scalar
from niello.graphblas.core.vector import Vector

__all__ = [
    "Matrix",
    "Scalar",
    "Vector",
    "agg",
    "binary",
    "config",
    "dtypes",
    "exceptions",
    "indexunary",
    "io",
    "is_on_the_host",
    "monoid",
    "op",
    "repeat",
    "replace",
    "select",
    "semiring",
    "tune",
    "unary",
    "use",
]

pickling.register()

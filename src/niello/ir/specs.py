"""The named inputs and outputs of a graph, and how arrays are checked against them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from niello.errors import ShapeError
from niello.ir import dims
from niello.ir.dims import Shape
from niello.ir.dtypes import DType


@dataclass(frozen=True)
class TensorSpec:
    """In an input, each size is a number or a lone free size."""

    name: str
    dtype: DType
    shape: Shape

    def shape_for(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(dims.evaluate(dim, sizes) for dim in self.shape)


# A graph that draws random numbers has these as its last inputs, and its model feeds them. With a seed they go by
# how many runs came before, and without one by bits that are new in each run.
ENTROPY = TensorSpec("#entropy", np.dtype(np.uint64), ())
RUN_NUMBER = TensorSpec("#run", np.dtype(np.uint64), ())


def bind_sizes(specs: Sequence[TensorSpec], shapes: Sequence[tuple[int, ...]]) -> dict[str, int]:
    """The value of each free size, read from the inputs' actual shapes."""
    sizes: dict[str, int] = {}
    for spec, shape in zip(specs, shapes):
        if len(shape) != len(spec.shape):
            raise _misfit(spec, shape, f": rank {len(spec.shape)}, not {len(shape)}")
        for axis, (dim, actual) in enumerate(zip(spec.shape, shape)):
            if isinstance(dim, int):
                if actual != dim:
                    raise _misfit(spec, shape, f": axis {axis} must have size {dim}, not {actual}")
                continue
            (name,) = dim.free
            if sizes.setdefault(name, actual) != actual:
                origin = next(other.name for other in specs if dim in other.shape)
                raise _misfit(spec, shape, f", and {name} is {sizes[name]} in input {origin!r}")
    return sizes


def _misfit(spec: TensorSpec, shape: tuple[int, ...], why: str) -> ShapeError:
    return ShapeError(f"input {spec.name!r} has shape {list(shape)}, but the model takes {list(spec.shape)}{why}")

"""A model as a worker of Ray Data's `map_batches`. Needs the `ray` extra."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from niello.engine.model import Model
from niello.errors import ArgumentError, ShapeError, UnsupportedError
from niello.loading import load
from niello.runtime.devices.cpu import cores

try:
    import ray
except ImportError as error:
    raise UnsupportedError(f"this needs Ray ({error}); install it with: pip install 'niello[ray]'") from None

__all__ = ["Predictor"]


class Predictor:
    """Give this class to `map_batches`, with a Model or what `niello.load` takes in `fn_constructor_args`.

    Columns feed the inputs of the same names, and give way to the `outputs`, by default all. Other columns stay.
    It runs on as many `threads` as Ray has given its worker CPUs.
    """

    def __init__(self, model: Model | str | os.PathLike[str] | bytes, outputs: Sequence[str] | None = None) -> None:
        self.threads = _share_of_cores()
        # A share of the cores is an offer, which a model that runs on one thread may pass up.
        self._model = (model if isinstance(model, Model) else load(model, threads=1))._with_threads(self.threads)
        self._inputs = [info.name for info in self._model.inputs]
        known = [info.name for info in self._model.outputs]
        self._outputs = known if outputs is None else [outputs] if isinstance(outputs, str) else list(outputs)
        if unknown := [name for name in self._outputs if name not in known]:
            raise ArgumentError(f"the model has no output {unknown[0]!r}, only {', '.join(map(repr, known))}")

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        if missing := [name for name in self._inputs if name not in batch]:
            raise ArgumentError(f"no column feeds the input {missing[0]!r}; the columns are {list(batch)}")
        results = self._model.run({name: _stacked(name, batch[name]) for name in self._inputs})
        rows = len(batch[next(iter(batch))])
        for name in self._outputs:
            if results[name].shape[:1] != (rows,):
                raise ShapeError(
                    f"output {name!r} has shape {list(results[name].shape)}, which is not a column of {rows} rows; "
                    "leave it out with `outputs`"
                )
        kept = {name: batch[name] for name in batch if name not in self._inputs}
        return kept | {name: results[name] for name in self._outputs}


def _share_of_cores() -> int | None:
    """None outside a worker."""
    if not ray.is_initialized() or (context := ray.get_runtime_context()).worker.mode != ray.WORKER_MODE:
        return None
    return max(1, min(int(context.get_assigned_resources().get("CPU", 1)), cores.available()))


def _stacked(name: str, column: Any) -> Any:
    """A column of lists, as from Parquet, arrives as an array of arrays."""
    array = np.asarray(column)
    if array.dtype != object or not len(array):
        return array
    rows = [_stacked(name, row) for row in array] if isinstance(array[0], np.ndarray) else array.tolist()
    try:
        return np.stack(rows)
    except ValueError:
        raise ShapeError(f"the rows of column {name!r} differ in shape within a batch; pad them first") from None

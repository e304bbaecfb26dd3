"""A model behind the interface of ONNX Runtime's session. Like a warm start, it does without the `onnx` package."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from niello.engine.model import TensorInfo
from niello.errors import ArgumentError
from niello.ir.dtypes import Array
from niello.loading import load

if TYPE_CHECKING:
    import onnx

_TYPE_NAMES = {"float32": "float", "float64": "double"}


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. `type` is as ONNX spells it, such as "tensor(float)"."""

    name: str
    type: str
    shape: list[int | str]


class InferenceSession:
    """Takes what `niello.load` takes. Of ONNX Runtime's `sess_options`, only `intra_op_num_threads` counts."""

    def __init__(
        self,
        source: str | os.PathLike[str] | bytes | onnx.ModelProto,
        sess_options: object = None,
        providers: Sequence[Any] | None = None,
        *,
        device: str = "cpu",
        threads: int | None = None,
    ) -> None:
        names = [entry if isinstance(entry, str) else entry[0] for entry in providers or ()]
        if names and "CPUExecutionProvider" not in names:
            raise ArgumentError(f"the providers {names} are ONNX Runtime's; choose a device with `device`")
        if threads is None:
            threads = getattr(sess_options, "intra_op_num_threads", None) or None
        self._model = load(source, device=device, threads=threads)

    def get_inputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self._model.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self._model.outputs))

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[Array]:
        """The named outputs in that order, or all of them if none is named. `run_options` makes no difference."""
        if isinstance(output_names, str):
            raise ArgumentError(f"output_names must be a list or None, not the string {output_names!r}")
        outputs = self._model.run(input_feed)
        if unknown := [name for name in output_names or () if name not in outputs]:
            raise ArgumentError(f"the model has no output {unknown[0]!r}, only {', '.join(map(repr, outputs))}")
        return [outputs[name] for name in output_names or outputs]


def _node_arg(info: TensorInfo) -> NodeArg:
    return NodeArg(info.name, f"tensor({_TYPE_NAMES.get(info.dtype.name, info.dtype.name)})", list(info.shape))

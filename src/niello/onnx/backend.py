"""The interface of `onnx.backend.base.Backend`. This module can be handed to `onnx.backend.test.BackendTest`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import onnx
from onnx.backend.base import BackendRep, namedtupledict

from niello.errors import ArgumentError, UnknownDeviceError
from niello.onnx.session import InferenceSession

__all__ = ["prepare", "run_model", "supports_device"]


class PreparedModel(BackendRep):
    def __init__(self, session: InferenceSession) -> None:
        self._session = session
        self._names = [argument.name for argument in session.get_inputs()]
        self._outputs = namedtupledict("Outputs", [argument.name for argument in session.get_outputs()])

    def run(self, inputs: Any, **_: Any) -> tuple[Any, ...]:
        """`inputs` are a mapping, a list in the model's order, or one array. Outputs go by position or by name."""
        if not isinstance(inputs, Mapping):
            listed = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(listed) != len(self._names):
                raise ArgumentError(f"the model has the inputs {self._names}, but {len(listed)} are given")
            inputs = dict(zip(self._names, listed))
        return self._outputs(*self._session.run(None, inputs))


def supports_device(device: str) -> bool:
    return device.upper() in ("CPU", "CPU:0")


def prepare(model: onnx.ModelProto, device: str = "CPU", threads: int | None = None, **_: Any) -> PreparedModel:
    """Compile a model. Other options are ignored, as the interface lets a caller pass those of any back end."""
    if not supports_device(device):
        raise UnknownDeviceError(f"the back end has no device {device!r}, only 'CPU'")
    return PreparedModel(InferenceSession(model, threads=threads))


def run_model(model: onnx.ModelProto, inputs: Any, device: str = "CPU", **options: Any) -> tuple[Any, ...]:
    return prepare(model, device, **options).run(inputs)

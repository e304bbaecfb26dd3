"""What `load` needs of the front ends. They are built on this package, and each is imported only when it is called."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from typing import Any

from niello.engine.model import Model
from niello.engine.model.plans import Source
from niello.ir.graph import Graph


def _entry(name: str) -> Callable[..., Any]:
    return lambda *arguments: pkgutil.resolve_name(name)(*arguments)


onnx_file: Callable[..., Source] = _entry("niello.onnx.source:InFile")
onnx_data: Callable[..., Source] = _entry("niello.onnx.source:InMemory")
onnx_external_data: Callable[..., list[str]] = _entry("niello.onnx.wire:external_locations")
checkpoint_files: Callable[..., None] = _entry("niello.llm.readers:gather")
stablehlo_file: Callable[..., Source] = _entry("niello.stablehlo.source:InFile")
mlir_text: Callable[..., str] = _entry("niello.mlir.model:read_text")
mlir_model: Callable[..., Model] = _entry("niello.mlir.model:ModuleModel")

# By the kind of a saved model's graph.
SAVED_GRAPHS: dict[str, Callable[..., Graph]] = {
    "onnx": _entry("niello.onnx.source:saved_graph"),
    "stablehlo": _entry("niello.stablehlo.source:saved_graph"),
    "aten": _entry("niello.torch.exported:saved_graph"),
}

"""What an ONNX file says of itself. It travels as the notes of a plan, so that a warm start need not open the file."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING

from niello.onnx.element_types import NAMES, TYPES

if TYPE_CHECKING:
    import onnx


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. `type` is as ONNX spells it, such as "tensor(float)". A size with no name is None."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str = ""
    graph_name: str = ""
    domain: str = ""
    description: str = ""
    graph_description: str = ""
    version: int = 0
    custom_metadata_map: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Header:
    metadata: ModelMetadata = field(default_factory=ModelMetadata)
    declared: list[NodeArg] = field(default_factory=list)  # The inputs and outputs that have a shape.
    overridable: list[str] = field(default_factory=list)  # The inputs that have an initializer.

    @staticmethod
    def of(model: onnx.ModelProto) -> Header:
        graph, texts = model.graph, (model.producer_name, model.graph.name, model.domain, model.doc_string)
        producer, name, domain, description = map(str, texts)
        own = {str(entry.key): str(entry.value) for entry in model.metadata_props}
        metadata = ModelMetadata(producer, name, domain, description, str(graph.doc_string), model.model_version, own)
        tensors = {str(value.name): value.type.tensor_type for value in (*graph.output, *graph.input)}
        declared = [
            NodeArg(name, NAMES[TYPES[x.elem_type]], list(map(_size, x.shape.dim)))
            for name, x in tensors.items()
            if x.elem_type in TYPES and x.HasField("shape")
        ]
        given = {tensor.name for tensor in graph.initializer} & {x.name for x in declared}
        given = given if model.ir_version >= 4 else set()  # Before that, every initializer had to be an input.
        return Header(metadata, declared, [value.name for value in graph.input if value.name in given])

    @staticmethod
    def from_notes(notes: str) -> Header:
        metadata, declared, overridable = json.loads(notes).values()
        return Header(ModelMetadata(**metadata), [NodeArg(**x) for x in declared], overridable)

    @property
    def notes(self) -> str:
        return json.dumps(asdict(self))


def _size(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    return dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else str(dim.dim_param) or None

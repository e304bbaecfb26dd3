"""Opens an ONNX model, and refuses one that is damaged or that needs what Niello lacks."""

from __future__ import annotations

import copy
import functools
import mmap
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from niello.engine.model.saved import Portable
from niello.errors import FormatError, MissingFileError, ShapeError, UnsupportedError, blaming
from niello.ir import dims, limits
from niello.ir.builder import Builder, Value
from niello.ir.composites import codes
from niello.ir.dims import Dim
from niello.ir.dtypes import Array, DType
from niello.ir.graph import Graph
from niello.ir.guards import Guard
from niello.ir.specs import ENTROPY, RUN_NUMBER
from niello.onnx.header import Header
from niello.onnx.importer import FunctionKey, Scope, is_supported
from niello.onnx.onnx_call import Item
from niello.onnx.operators import random
from niello.onnx.schemas import NEWEST_OPSET, OLDEST_OPSET
from niello.onnx.structure import Body, Function, Opsets, domain_name, read_function, read_graph, read_opsets
from niello.onnx.tensors import TensorReader, element_type
from niello.onnx.wire import parse_model

_OTHER_FORMATS = {
    b"version https://git-lfs": "a Git LFS pointer; fetch the model itself with `git lfs pull`",
    b"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint; export the model to ONNX first",
    b"\x80\x02": "a pickle, such as a PyTorch checkpoint; export the model to ONNX first",
    b"\x80\x04": "a pickle, such as a PyTorch checkpoint; export the model to ONNX first",
    b"\x1f\x8b": "a gzip archive; unpack it first",
    b"GGUF": "a GGUF file; run it with `niello generate`",
    b"<!DOCTYPE": "a web page",
    b"<!doctype": "a web page",
    b"<html": "a web page",
}
_MOST_NAMED_NODES = 5
_DEEPEST_SUBGRAPH = 30  # Protobuf parses 100 levels of messages, and a subgraph takes three.
_TOO_DEEP = f"subgraphs nest past the limit of {_DEEPEST_SUBGRAPH} levels"


@dataclass(frozen=True)
class DeclaredInput:
    name: str
    dtype: DType
    shape: tuple[int | str, ...]


@dataclass(frozen=True)
class OnnxModel:
    """`files` are the model's file and its external data files."""

    files: list[Path]
    inputs: Sequence[DeclaredInput]
    output_types: Sequence[tuple[DType, int]]  # Element type and rank, as far as they are declared.
    body: Body
    opsets: Opsets
    functions: Mapping[FunctionKey, Function]
    portable: Portable
    is_random: bool
    header: Header

    def redeclared(self, shapes: Mapping[str, tuple[int | str, ...]]) -> OnnxModel:
        """With other shapes for some inputs. An initializer that is among them becomes an input."""
        constants = {name: x for name, x in self.body.constants.items() if name not in shapes}
        inputs = [replace(x, shape=shapes.get(x.name, x.shape)) for x in self.inputs]
        inputs += [
            DeclaredInput(name, x.dtype, shapes[name]) for name, x in self.body.constants.items() if name in shapes
        ]
        return replace(
            self, inputs=inputs, body=replace(self.body, inputs=tuple(x.name for x in inputs), constants=constants)
        )

    def to_graph(self, hints: Mapping[str, int] | None = None) -> Graph:
        return replace(codes.as_bytes(self._converted(hints)), notes=self.header.notes)

    def _converted(self, hints: Mapping[str, int] | None) -> Graph:
        builder = Builder(hints)
        inputs = [builder.input(declared.name, declared.dtype, declared.shape) for declared in self.inputs]
        draws = {spec: builder.input(spec.name, spec.dtype, ()) for spec in (ENTROPY, RUN_NUMBER) if self.is_random}
        try:
            outputs = Scope(builder, self.opsets, self.functions, draws=draws).run(self.body, inputs)
        except ShapeError:
            unseen = [dims.size(name) for name in builder.finish({}).measures if name not in (hints or {})]
            if not unseen:
                raise
            return self._probe(builder, unseen)
        return builder.finish({name: _output(name, item) for name, item in zip(self.body.outputs, outputs)})

    def _probe(self, builder: Builder, unseen: Sequence[Dim]) -> Graph:
        """A graph that only measures, and then fails a guard so that the next one is built with the answers.

        Sizes and axes that arrive as data are guessed until a run shows them, and a wrong guess can make a sound
        model look malformed.
        """
        blanks = {
            name: builder.broadcast(builder.constant(0, dtype), (unseen[0],) * rank)
            for name, (dtype, rank) in zip(self.body.outputs, self.output_types)
        }
        graph = builder.finish(blanks)
        return replace(graph, guards=(*graph.guards, Guard(sum(unseen) + 1, "==", 0)))


def _output(name: str, item: Item) -> Value:
    if not isinstance(item, Value):
        raise UnsupportedError(f"output {name!r}: only tensors are supported, and its type is sequence")
    return item


def read(source: Path | bytes | onnx.ModelProto | Portable) -> OnnxModel:
    if isinstance(source, onnx.ModelProto):
        return _decode(copy.deepcopy(source), {}, None)
    if isinstance(source, Portable):
        return _decode(*_parse(memoryview(source.text), "the saved graph"), None, source.tensors)
    if isinstance(source, bytes):
        return _decode(*_parse(memoryview(source), "the data"), None)
    return _decode(*_parse(_contents(source), str(source)), source.parent.resolve() / source.name)


def _contents(path: Path) -> memoryview:
    if os.path.isdir(path):
        models = ", ".join(sorted(found.name for found in path.glob("*.onnx")))
        raise FormatError(f"{path} is a folder, not a model file" + (f"; it holds {models}" if models else ""))
    try:
        with path.open("rb") as file:
            has_size = os.fstat(file.fileno()).st_size > 0  # Neither a pipe nor an empty file can be mapped.
            return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if has_size else file.read())
    except (FileNotFoundError, NotADirectoryError):
        raise MissingFileError(f"the model file {path} does not exist") from None
    except OSError as error:
        raise FormatError(f"cannot read {path}: {error.strerror}") from None


def _parse(data: memoryview, origin: str) -> tuple[onnx.ModelProto, Mapping[int, memoryview]]:
    if not data:
        raise FormatError(f"{origin} is empty, not an ONNX model")
    for magic, description in _OTHER_FORMATS.items():
        if data[: len(magic)] == magic:
            raise FormatError(f"{origin} is not an ONNX model but {description}")
    try:
        model, raw_data = parse_model(data)
    except (DecodeError, UnicodeDecodeError) as error:
        if "depth" in str(error).lower():
            raise UnsupportedError(f"{origin}: {_TOO_DEEP}") from None
        # Every writer puts the IR version, field 1, first.
        problem = "is truncated or damaged, and cannot be read as" if data[0] == 0x08 else "is not"
        raise FormatError(f"{origin} {problem} an ONNX model") from None
    if not model.HasField("graph"):
        raise FormatError(f"{origin} is truncated or not an ONNX model: it holds no graph")
    return model, raw_data


def _decode(
    model: onnx.ModelProto,
    raw_data: Mapping[int, memoryview],
    path: Path | None,
    detached: Sequence[Array] | None = None,
) -> OnnxModel:
    """Changes `model`."""
    if not model.graph.output:
        raise FormatError("the model has no outputs")
    opsets = read_opsets(model.opset_import)
    if not opsets:
        raise FormatError("the model names no opset; it may be truncated")
    _check_opset(opsets)
    used_functions = _check_operators(model)
    tensors = TensorReader(path.parent if path else None, detached)
    body = read_graph(model.graph, tensors, raw_data)
    functions = {}
    for key, function in used_functions.items():
        with blaming(f"function {function.name}"):
            functions[key] = read_function(function, tensors)
            _check_opset(functions[key].opsets)
    limits.check_inlining(body, functools.partial(_contents_of, functions))
    inputs = _declared_inputs([value for value in model.graph.input if value.name not in body.constants])
    if not all(isinstance(name, str) and name for name in (*body.inputs, *body.outputs)):
        raise FormatError("an input or output of the model has no valid name")
    declared = [value.type.tensor_type for value in model.graph.output]
    output_types = [
        (element_type(tensor.elem_type or onnx.TensorProto.FLOAT), len(tensor.shape.dim)) for tensor in declared
    ]
    weights = tensors.detach()
    portable = Portable("onnx", model.SerializeToString(), weights)
    nodes = _all_nodes([*model.graph.node, *(node for function in used_functions.values() for node in function.node)])
    files = [path, *tensors.files] if path else []
    is_random = any(map(_may_draw, nodes))
    return OnnxModel(files, inputs, output_types, body, opsets, functions, portable, is_random, Header.of(model))


def _may_draw(node: onnx.NodeProto) -> bool:
    return node.op_type in random.TABLE and (node.op_type != "Dropout" or len(node.input) > 2)


def _contents_of(functions: Mapping[FunctionKey, Function], body: Body) -> tuple[int, list[Body]]:
    called = (functions.get((x.domain, x.op_type, x.overload)) for x in body.operations)
    held = (attribute.value for x in body.operations for attribute in x.attributes.values())
    return len(body.operations), [x.body for x in called if x] + [x for x in held if isinstance(x, Body)]


def _check_opset(opsets: Opsets) -> None:
    if not OLDEST_OPSET <= opsets.get("", NEWEST_OPSET) <= NEWEST_OPSET:
        remedy = "onnx.version_converter can update the model" if opsets[""] < OLDEST_OPSET else "try a newer onnx"
        raise UnsupportedError(f"opset {opsets['']} is not supported, only {OLDEST_OPSET} to {NEWEST_OPSET}; {remedy}")


def _all_nodes(nodes: Iterable[onnx.NodeProto], depth: int = 0) -> Iterator[onnx.NodeProto]:
    if depth > _DEEPEST_SUBGRAPH:
        raise UnsupportedError(_TOO_DEEP)
    for node in nodes:
        yield node
        for attribute in node.attribute:
            if attribute.type == onnx.AttributeProto.GRAPH:
                yield from _all_nodes(attribute.g.node, depth + 1)


def _check_operators(model: onnx.ModelProto) -> dict[FunctionKey, onnx.FunctionProto]:
    """Report every unsupported operator at once. Returns those of the model's own functions that it calls."""
    defined = {(domain_name(entry.domain), entry.name, entry.overload): entry for entry in model.functions}
    used: dict[FunctionKey, onnx.FunctionProto] = {}
    missing: dict[str, list[str]] = defaultdict(list)
    pending = [model.graph.node]
    while pending:
        for node in _all_nodes(pending.pop()):
            domain = domain_name(node.domain)
            key = (domain, node.op_type, node.overload)
            if key in defined:
                if key not in used:
                    used[key] = defined[key]
                    pending.append(defined[key].node)
            elif not is_supported(node.op_type, domain):
                name = repr(node.name) if node.name else f"the node that makes {', '.join(map(repr, node.output))}"
                missing[f"{domain}.{node.op_type}" if domain else str(node.op_type)].append(name)
    if missing:
        listed = "; ".join(f"{op_type} ({_some_of(names)})" for op_type, names in sorted(missing.items()))
        raise UnsupportedError(f"the model uses operators that are not supported: {listed}")
    return used


def _some_of(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMED_NODES
    return ", ".join(names[:_MOST_NAMED_NODES]) + (f" and {rest} more" if rest > 0 else "")


def _declared_inputs(values: Sequence[onnx.ValueInfoProto]) -> list[DeclaredInput]:
    taken = {dim.dim_param for value in values for dim in value.type.tensor_type.shape.dim}

    def extent(dim: onnx.TensorShapeProto.Dimension, own_name: str) -> int | str:
        if dim.HasField("dim_value") and dim.dim_value >= 0:
            return dim.dim_value
        name = str(dim.dim_param)
        # Names that begin with "#" are those of sizes measured at run time.
        if name not in ("", "?", "-1", "None") and not name.startswith("#"):
            return name
        while own_name in taken:
            own_name += "_"
        taken.add(own_name)
        return own_name

    inputs = []
    for value in values:
        with blaming(f"input {value.name!r}"):
            if (kind := value.type.WhichOneof("value")) is None:
                raise FormatError("it has no type")
            if kind != "tensor_type":
                raise UnsupportedError(f"only tensors are supported, and its type is {kind.removesuffix('_type')}")
            tensor = value.type.tensor_type
            dtype = element_type(tensor.elem_type)
            if not tensor.HasField("shape"):
                raise UnsupportedError("its rank is not declared; give it a shape, with names for the free sizes")
        stem = str(value.name).lstrip("#")
        shape = tuple(extent(dim, f"{stem}_{axis}") for axis, dim in enumerate(tensor.shape.dim))
        inputs.append(DeclaredInput(value.name, dtype, shape))
    return inputs

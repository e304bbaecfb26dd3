"""Reads StableHLO with jaxlib's MLIR bindings. StableHLO's own pass spells out the `chlo` operations first."""

from __future__ import annotations

import codecs
import functools
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from niello.errors import FormatError, ParseError, UnsupportedError
from niello.ir import dtypes, limits
from niello.stablehlo.program import Block, Operation, Program, Tensor

ELEMENTS = {
    "i1": dtypes.BOOL,
    **{f"i{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"f{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
}
_STRUCTURES = [*(f"{kind}DimensionNumbers" for kind in ("Conv", "Dot", "Gather", "Scatter")), "DotAlgorithm"]
DETACHED = "niello.tensor"  # In a saved model, the attribute of a constant whose value is kept apart.
_BYTECODE = b"ML\xefR"
_DEEPEST_BRACKETS = 200
_NOT_BRACKETS = re.compile(rb'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"?|//.*|->|>=|<=')
_PLACE = re.compile(r'"([^"]*)":(\d+):(\d+)')


@functools.cache
def require_jax() -> Any:
    try:
        import jax
        from jaxlib.mlir.dialects import stablehlo
    except ImportError as error:
        raise UnsupportedError(f"StableHLO needs JAX ({error}); install it with: pip install 'niello[jax]'") from None
    stablehlo.register_stablehlo_passes()
    return jax


def parse(source: str | bytes, detached: Sequence[dtypes.Array] = ()) -> Program:
    return read(parse_module(source), detached)


def parse_module(source: str | bytes) -> Any:
    require_jax()
    from jax.interpreters.mlir import make_ir_context
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import stablehlo

    source = source.encode(errors="replace") if isinstance(source, str) else source
    if not source.startswith(_BYTECODE):
        source = source.removeprefix(codecs.BOM_UTF8)
        _check_brackets(source)
    with make_ir_context() as context:
        try:
            module = ir.Module.parse(source)
            if any(operation.operation.name.startswith("vhlo.") for operation in module.body):
                module = stablehlo.deserialize_portable_artifact(context, source)
        except (ir.MLIRError, ValueError) as error:
            raise ParseError(f"this is not valid StableHLO: {error}") from None
        return module


def _check_brackets(text: bytes) -> None:
    """MLIR's parser recurses, and would overflow the stack."""
    others = bytes(set(range(256)) - set(b"([{<>}])"))
    brackets = _NOT_BRACKETS.sub(b"", text).translate(bytes.maketrans(b"([{<>}])", b"\1\1\1\1\xff\xff\xff\xff"), others)
    if np.frombuffer(brackets, np.int8).cumsum().max(initial=0) > _DEEPEST_BRACKETS:
        raise ParseError(f"this is not StableHLO that can be read: brackets nest past the limit of {_DEEPEST_BRACKETS}")


def spell_out_chlo(module: Any) -> None:
    from jaxlib.mlir import ir, passmanager

    try:
        passmanager.PassManager.parse("builtin.module(func.func(chlo-legalize-to-stablehlo))").run(module.operation)
    except ir.MLIRError as error:
        raise UnsupportedError(f"a chlo operation is not supported: {error}") from None


def read(module: Any, detached: Sequence[dtypes.Array] = ()) -> Program:
    """Changes `module`."""
    from jaxlib.mlir import ir

    with module.context, ir.Location.unknown():
        spell_out_chlo(module)
        defined = [x for x in module.body if x.operation.name == "func.func" and x.regions[0].blocks]
        # Callees come last, and an unsupported type is best blamed on the operation that makes it.
        functions = {x.name.value: _block(x, x.regions[0], {}, detached) for x in reversed(defined)}
        public = [x.name.value for x in defined if x.sym_visibility is None or x.sym_visibility.value == "public"]
    if "main" not in functions and len(public) != 1:
        raise FormatError(f"the module needs a function 'main' or one public function, but has {public or 'none'}")
    return Program(functions, "main" if "main" in functions else public[0])


def _block(owner: Any, region: Any, tensors: dict[Any, Tensor], detached: Sequence[dtypes.Array]) -> Block:
    def define(operation: Any, values: Any) -> tuple[Tensor, ...]:
        return tuple(tensors.setdefault(value, _tensor(operation, value.type)) for value in values)

    if len(region.blocks) != 1:
        raise UnsupportedError(f"{_describe(owner)}: a region with several blocks is not supported")
    (block,) = region.blocks
    arguments, operations = define(owner, block.arguments), []
    *body, terminator = block.operations
    for operation in body:
        results = define(operation, operation.results)
        operations.append(
            Operation(
                operation.operation.name.removeprefix("stablehlo."),
                tuple(tensors[operand] for operand in operation.operands),
                results,
                _attributes(operation, detached),
                tuple(_block(operation, inner, tensors, detached) for inner in operation.regions),
                _describe(operation),
            )
        )
    return Block(arguments, tuple(operations), tuple(tensors[operand] for operand in terminator.operands))


def _describe(operation: Any) -> str:
    place = _PLACE.search(str(operation.location))
    if place is None:
        return str(operation.operation.name)
    file, line, _ = place.groups()
    return f"{operation.operation.name} at {'line ' if file == '-' else file + ':'}{line}"


def _tensor(owner: Any, kind: Any) -> Tensor:
    from jaxlib.mlir import ir

    if not isinstance(kind, ir.RankedTensorType) or str(kind.element_type) not in ELEMENTS:
        raise UnsupportedError(f"{_describe(owner)}: the type {kind} is not supported")
    limits.check_shape([max(extent, 0) for extent in kind.shape])
    return Tensor(ELEMENTS[str(kind.element_type)], tuple(None if extent < 0 else extent for extent in kind.shape))


def _attributes(operation: Any, detached: Sequence[dtypes.Array]) -> dict[str, Any]:
    """A name with a dialect's prefix marks a note, such as a sharding, which by MLIR's rules may be discarded."""
    if DETACHED in operation.attributes and detached:
        return {"value": detached[operation.attributes[DETACHED].value]}
    found: dict[str, Any] = {}
    for name in operation.attributes:
        if "." not in name:
            found.update(_decoded(operation, name, operation.attributes[name]))
    return found


def _decoded(operation: Any, name: str, attribute: Any) -> dict[str, Any]:
    """A structure gives its fields, and what has no plainer form gives its text."""
    from jaxlib.mlir import ir
    from jaxlib.mlir.dialects import stablehlo

    match attribute:
        case ir.DenseI64ArrayAttr() | ir.DenseBoolArrayAttr():
            return {name: tuple(attribute)}
        case ir.DenseElementsAttr():
            return {name: array_of(operation, attribute)}
        case ir.BoolAttr() | ir.IntegerAttr() | ir.FloatAttr() | ir.StringAttr() | ir.FlatSymbolRefAttr():
            return {name: attribute.value}
        case _ if name == "value":
            raise UnsupportedError(f"{_describe(operation)}: only a dense constant is supported")
        case ir.ArrayAttr():
            return {name: tuple(map(str, attribute))}
    for kind in (stablehlo.ComparisonDirectionAttr, stablehlo.ComparisonTypeAttr):
        if kind.isinstance(attribute):
            return {name: kind(attribute).value}
    for kind in (getattr(stablehlo, structure) for structure in _STRUCTURES):
        if kind.isinstance(attribute):
            fields = (field for field, member in vars(kind).items() if isinstance(member, property))
            values = {field: getattr(kind(attribute), field) for field in fields}
            return {field: str(x) if isinstance(x, ir.Type) else x for field, x in values.items()}
    return {name: str(attribute)}


def array_of(owner: Any, attribute: Any) -> dtypes.Array:
    """A splat comes with strides of 0."""
    from jaxlib.mlir import ir

    tensor = _tensor(owner, attribute.type)
    shape, element = tuple(attribute.type.shape), attribute.type.element_type
    if 0 in shape:
        return np.empty(shape, tensor.dtype)
    if attribute.is_splat:
        single = ir.DenseElementsAttr.get_splat(ir.RankedTensorType.get([1], element), attribute.get_splat_value())
        return np.broadcast_to(np.array(single, tensor.dtype).reshape(()), shape)
    return np.array(attribute, tensor.dtype).reshape(shape)

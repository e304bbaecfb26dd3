"""From the `gpu` dialect to SPIR-V that wgpu runs as it was meant."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from mlir import ir
from mlir.dialects import gpu, spirv
from mlir.passmanager import PassManager

from niello.compiler.backends.gpu.kernels.frame import Shaders
from niello.compiler.emit.operations import walk
from niello.errors import UnsupportedError
from niello.runtime.devices.gpu.target import GpuTarget
from niello.runtime.plan import Binary

# With a capability missing here, MLIR would narrow the type without a word. So what a shader needs is checked after.
_ENVIRONMENT = """#spirv.target_env<
    #spirv.vce<v1.3,
        [Shader, Int64, Float64, Int64Atomics, Float16, StorageBuffer16BitAccess,
         GroupNonUniform, GroupNonUniformShuffle],
        [SPV_KHR_storage_buffer_storage_class, SPV_KHR_16bit_storage]>,
    #spirv.resource_limits<>>"""
# convert-gpu-to-spirv leaves the math dialect alone, so that goes first.
_TO_SPIRV = "gpu.module(cse,convert-math-to-spirv),convert-gpu-to-spirv,spirv.module(spirv-lower-abi-attrs)"
_SIGNED = {"SDiv", "SRem", "SMod", "SNegate", "GL.SAbs", "GL.SMin", "GL.SMax", "ShiftRightArithmetic"}
_SIGNED |= {"SConvert", "ConvertSToF", "ConvertFToS"}
_FEATURES = {"i64": "int64", "f64": "float64", "f16": "float16"}


class _Lowered(NamedTuple):
    module: ir.Operation
    features: tuple[str, ...]


def binary(shaders: Shaders, target: GpuTarget) -> Binary:
    lowered = _lowered(shaders, target)
    dispatches = tuple(replace(x, features=lowered[x.shader].features) for x in shaders.dispatches)
    return Binary(tuple(_serialized(x.module) for x in lowered), shaders.config, 0, 0, shaders.scratch, dispatches)


def listing(shaders: Shaders, target: GpuTarget, stage: str) -> str:
    """There is no schedule, and the stages after the payload are all the SPIR-V."""
    if stage == "schedule":
        return ""
    is_early = stage in ("payload", "scheduled")
    return "\n".join(map(str, shaders.modules if is_early else (x.module for x in _lowered(shaders, target))))


def _lowered(shaders: Shaders, target: GpuTarget) -> list[_Lowered]:
    bindings = {dispatch.shader: dispatch.bindings for dispatch in shaders.dispatches}
    return [_lower(module, [writes for _, writes in bindings[k]], target) for k, module in enumerate(shaders.modules)]


def _lower(module: ir.Module, is_written: Sequence[bool], target: GpuTarget) -> _Lowered:
    module.operation.attributes["spirv.target_env"] = ir.Attribute.parse(_ENVIRONMENT)
    module.operation.verify()
    _run(_TO_SPIRV, module)
    operations = walk(_shader_in(module))
    features = tuple(sorted(set(_features(operations))))
    if missing := [feature for feature in features if feature not in target.features]:
        raise UnsupportedError(f"a kernel needs {' and '.join(missing)}, which the GPU {target.name} lacks")
    _hide_special_floats(operations)
    for operation in operations:
        if operation.name == "spirv.GlobalVariable" and "binding" in operation.attributes:
            if not is_written[operation.attributes["binding"].value]:
                operation.attributes["non_writable"] = ir.UnitAttr.get()
        elif operation.name.removeprefix("spirv.") in _SIGNED:
            _keep_sign(operation)
    _run("spirv.module(spirv-update-vce)", module)
    return _Lowered(_shader_in(module), features)


def _shader_in(module: ir.Module) -> ir.Operation:
    return next(op.operation for op in module.body.operations if op.operation.name == "spirv.module")


def _serialized(shader: ir.Operation) -> bytes:
    """The shader lands beside its gpu.module, but the serializer looks inside one."""
    wrapper = ir.Module.parse(f"module attributes {{gpu.container_module}} {{ gpu.module @m [{_ENVIRONMENT}] {{}} }}")
    shader.clone(ir.InsertionPoint(wrapper.body.operations[0].regions[0].blocks[0]))
    _run("gpu-module-to-binary", wrapper)
    return bytes(gpu.ObjectAttr(ir.ArrayAttr(wrapper.body.operations[0].attributes["objects"])[0]).object)


def _run(passes: str, module: ir.Module) -> None:
    PassManager.parse(f"builtin.module({passes})").run(module.operation)


def _features(operations: Sequence[ir.Operation]) -> Iterator[str]:
    for operation in operations:
        if operation.name == "spirv.GlobalVariable" and "Subgroup" in operation.attributes["sym_name"].value:
            yield "subgroups"
        for result in operation.results:
            if feature := _FEATURES.get(str(getattr(result.type, "element_type", result.type))):
                yield feature + " atomics" * operation.name.startswith("spirv.Atomic")


def _hide_special_floats(operations: Sequence[ir.Operation]) -> None:
    """Make infinities, NaN and zeros at run time: wgpu rejects the first two, and drivers fold `x * 0` to 0."""
    zero = next(x for x in operations if x.name == "spirv.Load")
    for operation in operations:
        if operation.name != "spirv.Constant" or not isinstance(kind := operation.result.type, ir.FloatType):
            continue
        value = operation.attributes["value"].value
        if value == 0 or not math.isfinite(value):
            integer = ir.IntegerType.get_signless(kind.width)
            bits = np.array(value, f"f{kind.width // 8}").view(f"i{kind.width // 8}").item()
            with ir.InsertionPoint.after(zero):
                unknown = zero.result if kind.width == 32 else spirv.UConvert(integer, zero.result)
                hidden = spirv.BitwiseOr(unknown, spirv.Constant(integer, ir.IntegerAttr.get(integer, bits)))
                operation.result.replace_all_uses_with(spirv.Bitcast(kind, hidden))
            operation.attributes["value"] = ir.FloatAttr.get(kind, 1)


def _keep_sign(operation: ir.Operation) -> None:
    """Give a signed operation signed types: wgpu reads the sign from the type, and MLIR puts it in the opcode."""

    def signed(kind: ir.Type) -> ir.Type:
        return ir.IntegerType.get_signed(kind.width) if isinstance(kind, ir.IntegerType) else kind

    def cast(value: ir.Value, kind: ir.Type) -> ir.Value:
        return value if value.type == kind else spirv.Bitcast(kind, value)

    with ir.InsertionPoint(operation):
        is_shift = "Shift" in operation.name
        operands = [x if k and is_shift else cast(x, signed(x.type)) for k, x in enumerate(operation.operands)]
        replacement = ir.Operation.create(operation.name, [signed(operation.result.type)], operands)
        operation.result.replace_all_uses_with(cast(replacement.result, operation.result.type))
    operation.erase()

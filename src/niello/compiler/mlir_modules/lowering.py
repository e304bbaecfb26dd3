"""The default pass pipeline for a user's module: to buffers, and from there to the LLVM dialect."""

from __future__ import annotations

import math

from mlir import ir
from mlir.dialects import transform, vector
from mlir.dialects.transform import structured
from mlir.dialects.transform import tensor as tensor_patterns
from mlir.passmanager import PassManager

from niello.compiler.emit import schedules
from niello.compiler.emit.operations import walk
from niello.compiler.emit.registers import Reg, mlir_type
from niello.compiler.mlir_modules.reading import apply_schedule
from niello.ir import scalar
from niello.ir.dtypes import FLOAT32

_BUFFERIZE = """
    func.func(convert-elementwise-to-linalg, lower-vector-mask, canonicalize, cse), eliminate-empty-tensors,
    one-shot-bufferize{bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map},
    canonicalize, cse, scf-forall-to-for"""
# Allocations leave their loops first: on the stack, they would otherwise pile up.
_FREE_BUFFERS = "func.func(buffer-loop-hoisting), buffer-deallocation-pipeline, convert-bufferization-to-memref"
_TO_LOOPS = """
    func.func(convert-linalg-to-loops, lower-vector-multi-reduction, lower-vector-mask,
              convert-vector-to-scf{full-unroll}, memref-expand, expand-strided-metadata, lower-affine,
              arith-expand{include-bf16}, canonicalize, cse)"""
_TO_LLVM = """
    convert-math-to-funcs, convert-complex-to-standard, convert-scf-to-cf,
    convert-vector-to-llvm{vector-contract-lowering=outerproduct reassociate-fp-reductions},
    func.func(convert-vector-to-scf{full-unroll}, lower-affine), convert-scf-to-cf,
    convert-math-to-llvm, convert-math-to-libm, convert-vector-to-llvm, convert-to-llvm, reconcile-unrealized-casts"""
_EXPANDED = {"math.exp": scalar.EXP, "math.log": scalar.LOG, "math.tanh": scalar.TANH, "math.erf": scalar.ERF}


def run_passes(payload: ir.Module, pipeline: str) -> None:
    text = " ".join(pipeline.split())
    PassManager.parse(text if text.startswith("builtin.module(") else f"builtin.module({text})").run(payload.operation)


def decompose(root: ir.Value) -> None:
    """Add to a schedule what spells out the operations that are not structured."""
    handle = transform.any_op_t()
    structured.structured_decompose_interface(handle, schedules.match(root, "linalg.softmax"))
    for name, lower, results in (
        ("linalg.pack", structured.structured_lower_pack, ["tensor.pad", "tensor.expand_shape", "linalg.transpose"]),
        (
            "linalg.unpack",
            structured.structured_lower_unpack,
            ["tensor.empty", "linalg.transpose", "tensor.collapse_shape", "tensor.extract_slice"],
        ),
    ):
        operations = transform.cast(transform.OperationType.get(name), schedules.match(root, name))
        lower(*map(transform.OperationType.get, results), operations)
    with schedules.patterns(schedules.match(root, "func.func")):
        structured.apply_patterns_linalg_decompose_pad()
        tensor_patterns.apply_patterns_tensor_decompose_concat()


def bufferize(payload: ir.Module, expand_math: bool) -> None:
    """Afterwards the function frees all that it allocates, apart from its results."""
    schedule = ir.Module.create()
    with schedules.sequence(schedule) as root:
        decompose(root)
    apply_schedule(schedule, payload)
    if expand_math:
        _expand_math(payload)
    run_passes(payload, _BUFFERIZE)
    # The pass that places these refuses a function that has some already.
    for operation in [x for x in walk(payload) if x.name == "memref.dealloc"]:
        operation.erase()
    run_passes(payload, _FREE_BUFFERS)


def to_llvm_dialect(payload: ir.Module) -> None:
    run_passes(payload, _TO_LOOPS)
    _access_bits_as_vectors(payload)
    run_passes(payload, _TO_LLVM)


def _access_bits_as_vectors(payload: ir.Module) -> None:
    """This build of MLIR aborts on lowering a load or store of less than a byte. A vector of one is the same byte."""
    for operation in [x.opview for x in walk(payload) if x.name in ("memref.load", "memref.store")]:
        element = operation.memref.type.element_type
        if not isinstance(element, ir.IntegerType | ir.FloatType) or element.width >= 8:
            continue
        with ir.InsertionPoint(operation), operation.location:
            single = ir.VectorType.get([], element)
            if operation.results:
                loaded = vector.load(single, operation.memref, operation.indices)
                operation.result.replace_all_uses_with(vector.extract(loaded, [], []))
            else:
                vector.store(vector.broadcast(single, operation.value), operation.memref, operation.indices)
        operation.erase()


def _expand_math(payload: ir.Module) -> None:
    """Use the polynomials of Niello's own kernels, where MLIR would call libm for each lane."""
    for operation in [x for x in walk(payload) if x.name in _EXPANDED]:
        kind, value = operation.result.type, operation.operands[0]
        is_vector = isinstance(kind, ir.VectorType)
        if not isinstance(kind.element_type if is_vector else kind, ir.F32Type):
            continue
        with ir.InsertionPoint(operation), operation.location:
            width = math.prod(kind.shape) if is_vector else 0
            flat = vector.shape_cast(mlir_type(FLOAT32, width), value) if is_vector else value
            result = Reg(flat, FLOAT32, width).call(_EXPANDED[operation.name]).value
            operation.result.replace_all_uses_with(vector.shape_cast(kind, result) if is_vector else result)
        operation.erase()

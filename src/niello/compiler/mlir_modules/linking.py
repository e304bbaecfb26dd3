"""Completes a lowered module: the entry point that Python calls, and what MLIR expects a library to define."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from mlir import ir
from mlir.dialects import arith, func, llvm

from niello.compiler.backends.cpu import codegen
from niello.compiler.emit import control
from niello.compiler.emit.control import Local, branches, each
from niello.compiler.emit.pointers import BYTE, Pointer, pointer_type
from niello.compiler.emit.registers import Reg, constant, mlir_type
from niello.compiler.mlir_modules.compiling import ENTRY_POINT, Parameter
from niello.compiler.mlir_modules.lowering import run_passes
from niello.errors import CompileError
from niello.ir.dtypes import BOOL, FLOAT16, FLOAT32, FLOAT64, INT16, INT32

# A message's address, and then room for any C library's jmp_buf.
_RESCUE, _RESCUE_WORDS = "niello_rescue", 128
# Positions in a memref descriptor. The sizes are followed by the strides.
_ALIGNED, _OFFSET, _SIZES = 1, 2, 3


def add_entry_point(module: ir.Module, name: str, arguments: Sequence[Parameter], results: Sequence[Parameter]) -> bool:
    """Returns whether the module has assertions. They share some memory, so its calls may not overlap."""
    codegen.refuse_unlowered(module)
    symbols = ir.SymbolTable(module.operation)
    # Anything but one scalar comes back through a pointer.
    count = len(arguments) + (len(results) > 1 or any(result.kind != "scalar" for result in results))
    wrapper = f"_mlir_ciface_{name}"
    is_intact = wrapper in symbols and len(symbols[wrapper].regions[0].blocks[0].arguments) == count
    if not is_intact or _result_count(symbols[wrapper]) != len(results):
        raise CompileError(
            f"the schedule and the pipeline must keep the arguments and results of @{name}, and its C interface"
        )
    has_assertions = _is_missing(symbols, "abort") and _is_missing(symbols, "puts")
    with ir.InsertionPoint(module.body):
        if _is_missing(symbols, "memrefCopy"):
            symbols["memrefCopy"].operation.erase()
            _define_copy()
        if has_assertions:
            symbols["abort"].operation.erase()
            symbols["puts"].operation.erase()
            _define_rescue()
        _define_roundings()
        _define_entry_point(symbols[wrapper], has_assertions)
    run_passes(module, "convert-scf-to-cf, convert-to-llvm")
    return has_assertions


def _result_count(wrapper: Any) -> int:
    """Of the function that a C interface calls. Several results are a structure, and so is one descriptor."""
    calls = [x for x in wrapper.regions[0].blocks[0] if x.operation.name == "llvm.call"]
    if not calls or not calls[0].results:
        return 0
    kind = calls[0].result.type
    is_several = isinstance(kind, llvm.StructType) and kind.body[0] != pointer_type()
    return len(kind.body) if is_several else 1


def _is_missing(symbols: ir.SymbolTable, name: str) -> bool:
    return name in symbols and not symbols[name].regions[0].blocks


def _define_entry_point(wrapper: Any, has_assertions: bool) -> None:
    """It takes the address of each argument, and then that of a scalar result, as MLIR's ExecutionEngine does."""
    body = wrapper.regions[0].blocks[0]
    returned = [operand.type for operand in body.operations[-1].operands]
    with control.function(ENTRY_POINT, ["pointer"], returns_word=True) as (packed,):
        failure = Local(0)
        is_first_return = constant(True, BOOL)
        if has_assertions:
            is_first_return = control.call("_setjmp", _rescue() + 1, returns_word=True).to(INT32).equals(0)
        for runs in branches(is_first_return):
            if runs:
                values = [llvm.load(x.type, Pointer.at(packed[k]).value) for k, x in enumerate(body.arguments)]
                result = llvm.call(
                    returned[0] if returned else None, values, [], [], callee=wrapper.sym_name.value, no_inline=True
                )
                if returned:
                    llvm.store(result, Pointer.at(packed[len(values)]).value)
            elif has_assertions:
                failure.set(_rescue()[0])
        control.give(failure.get())


def _rescue() -> Pointer:
    return Pointer(llvm.mlir_addressof(pointer_type(), _RESCUE))


def _define_rescue() -> None:
    """`cf.assert` prints its message and aborts. These two make it return the message from the entry point."""
    words = ir.Type.parse(f"!llvm.array<{_RESCUE_WORDS} x i64>")
    llvm.mlir_global(words, _RESCUE, ir.Attribute.parse("#llvm.linkage<internal>"), alignment=64)
    with control.function("puts", ["pointer"]) as (message,):
        _rescue()[0] = message.address
    with control.function("abort", []):
        control.call("_longjmp", _rescue() + 1, constant(1, INT32))


def _define_roundings() -> None:
    """LLVM calls these where the CPU has no instruction, and the process may lack them."""

    @func.func(mlir_type(FLOAT32), name="__truncsfbf2")
    def to_bfloat16(value: ir.Value) -> ir.Value:
        x = Reg(value, FLOAT32)
        bits = x.bits_as(INT32)
        rounded = x.differs(x).select(bits | 1 << 22, bits + 0x7FFF + (bits >> 16 & 1))
        return arith.bitcast(ir.BF16Type.get(), (rounded >> 16).to(INT16).value)

    @func.func(mlir_type(FLOAT64), name="__truncdfhf2")
    def to_float16(value: ir.Value) -> ir.Value:
        return Reg(value, FLOAT64).to(FLOAT16).value


def _define_copy() -> None:
    """memrefCopy(element bytes, source, destination), each of them the address of a rank and a descriptor."""
    with control.function("memrefCopy", ["word", "pointer", "pointer"]) as (itemsize, *unranked):
        rank, descriptors = unranked[0][0], [Pointer.at(each_one[1]) for each_one in unranked]
        sizes = descriptors[0] + _SIZES
        # The last axes are copied as one run for as long as both sides are dense.
        run, outer, count = Local(1), Local(rank), Local(1)
        for back in each(0, rank):
            axis = rank - 1 - back
            source, destination = (descriptor[_SIZES + rank + axis].equals(run.get()) for descriptor in descriptors)
            for is_dense in branches(outer.get().equals(axis + 1) & source & destination):
                if is_dense:
                    run.set(run.get() * sizes[axis])
                    outer.set(axis)
                else:
                    count.set(count.get() * sizes[axis])
        for number in each(0, count.get()):
            rest, offsets = Local(number), [Local(descriptor[_OFFSET]) for descriptor in descriptors]
            for back in each(0, outer.get()):
                axis = outer.get() - 1 - back
                for offset, descriptor in zip(offsets, descriptors):
                    offset.set(offset.get() + rest.get() % sizes[axis] * descriptor[_SIZES + rank + axis])
                rest.set(rest.get() // sizes[axis])
            start, target = (Pointer.at(x[_ALIGNED], BYTE) + at.get() * itemsize for x, at in zip(descriptors, offsets))
            llvm.intr_memmove(target.value, start.value, (run.get() * itemsize).value, False)

"""Makes vectors and scalars agree on how elements such as i1 and i4 lie in memory.

An array gives each element whole bytes, but LLVM packs a vector's bit to bit. So in the LLVM dialect, which every
schedule and pipeline ends in, memory is made to hold the wider elements, and only registers hold the narrow ones.
"""

from __future__ import annotations

import re
from typing import Any

from mlir import ir
from mlir.dialects import llvm

from niello.compiler.emit.operations import walk

# The position of the operand that is written, or that stands in for the lanes that are not read.
_DATA = {
    "llvm.load": None,
    "llvm.store": 0,
    **{f"llvm.intr.masked.{name}": 0 for name in ("store", "scatter", "compressstore")},
    **{f"llvm.intr.masked.{name}": 2 for name in ("load", "gather", "expandload")},
}
# A vector of several axes has become arrays of vectors, for which the bindings have no class.
_INTEGERS = re.compile(r"^((?:!llvm\.)?(?:array<\d+ x )*(?:vector<[^<>]*x)?i)(\d+)")
_ARRAY = re.compile(r"!llvm\.array<(\d+) x (.*)>")


def widen_in_memory(module: ir.Module) -> None:
    for operation in list(walk(module)):
        if operation.name in _DATA:
            with operation.location:
                _widen_access(operation, _DATA[operation.name])
        elif operation.name in ("llvm.alloca", "llvm.getelementptr"):
            operation.attributes["elem_type"] = ir.TypeAttr.get(_in_memory(operation.attributes["elem_type"].value))


def _in_memory(kind: ir.Type) -> ir.Type:
    text = _INTEGERS.sub(lambda found: f"{found[1]}{max(8, 1 << (int(found[2]) - 1).bit_length())}", str(kind))
    return kind if text == str(kind) else ir.Type.parse(text)


def _widen_access(operation: Any, data: int | None) -> None:
    narrow = (operation.results or operation.operands)[0].type
    if (wide := _in_memory(narrow)) == narrow:
        return
    if data is not None and data < len(operation.operands):
        with ir.InsertionPoint(operation):
            operation.operands[data] = _converted(operation.operands[data], wide)
    if operation.results:
        with ir.InsertionPoint(operation):
            loaded = operation.clone()
            loaded.result.set_type(wide)
            operation.result.replace_all_uses_with(_converted(loaded.result, narrow))
        operation.erase()
        operation = loaded.operation
    if operation.name in ("llvm.load", "llvm.store"):  # Theirs was worked out for the narrow type.
        operation.attributes["alignment"] = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), 1)


def _converted(value: Any, kind: Any) -> Any:
    if (array := _ARRAY.fullmatch(str(kind))) is None:
        is_wider = _in_memory(kind) == kind
        return llvm.zext(kind, value) if is_wider else llvm.trunc(kind, value, llvm.IntegerOverflowFlags.none)
    result = llvm.mlir_poison(kind)
    for k in range(int(array[1])):
        row = _converted(llvm.extractvalue(_row_type(value.type), value, [k]), _row_type(kind))
        result = llvm.insertvalue(result, row, [k])
    return result


def _row_type(array: ir.Type) -> ir.Type:
    return ir.Type.parse(_ARRAY.sub(r"\2", str(array)).replace("array", "!llvm.array", 1))

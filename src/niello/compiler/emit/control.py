"""Functions, loops and branches in generated code, spelled with Python's `for` and `with`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from mlir import ir
from mlir.dialects import llvm, scf

from niello.compiler.emit import machine
from niello.compiler.emit.pointers import Pointer, pointer_type
from niello.compiler.emit.registers import Reg, constant, mlir_type, word
from niello.ir.dtypes import BOOL, INT64, DType, Number

Parameter = Literal["pointer", "word"]


class _StackSlot:
    def __init__(self, dtype: DType, width: int) -> None:
        self._dtype, self._width = dtype, width
        with ir.InsertionPoint.at_block_begin(_enclosing("llvm.func").regions[0].blocks[0]):
            self._address = llvm.alloca(pointer_type(), constant(1).value, mlir_type(dtype, width))

    def get(self) -> Reg:
        return Reg(llvm.load(mlir_type(self._dtype, self._width), self._address), self._dtype, self._width)

    def set(self, value: Reg) -> None:
        llvm.store(value.value, self._address)


class Local:
    """A mutable register. It is a slot of memory here, and LLVM or the GPU's driver puts it back in a register."""

    def __init__(self, initial: Reg | int) -> None:
        start = word(initial)
        self._dtype, self._width = start.dtype, start.width
        self._slot = machine.current().slot(start.dtype) or _StackSlot(start.dtype, start.width)
        self.set(start)

    def get(self) -> Reg:
        return self._slot.get()

    def set(self, value: Reg | Number) -> None:
        register = value if isinstance(value, Reg) else constant(value, self._dtype)
        self._slot.set(register.spread(self._width))


def each(begin: Reg | int, end: Reg | int, step: Reg | int = 1) -> Iterator[Reg]:
    loop = scf.ForOp(word(begin).value, word(end).value, word(step).value)
    with ir.InsertionPoint(loop.body):
        yield Reg(loop.induction_variable, machine.current().word)
        scf.yield_([])


def clear(buffer: Pointer, count: Reg | int, width: int) -> None:
    """Zero `count` elements, rounded up to whole vectors of `width`."""
    for start in each(0, count, width):
        (buffer + start).store(constant(0, buffer.dtype, width))


@contextmanager
def when(condition: Reg) -> Iterator[None]:
    with ir.InsertionPoint(scf.IfOp(condition.value).then_block):
        yield
        scf.yield_([])


def branches(condition: Reg) -> Iterator[bool]:
    """Emits the body twice: for True where `condition` holds, and for False where it does not."""
    choice = scf.IfOp(condition.value, has_else=True)
    for outcome, block in ((True, choice.then_block), (False, choice.else_block)):
        with ir.InsertionPoint(block):
            yield outcome
            scf.yield_([])


@contextmanager
def repeat() -> Iterator[Local]:
    """Runs the body again for as long as it leaves the yielded local true. It starts each round false."""
    again = Local(constant(True, BOOL))
    loop = scf.WhileOp([], [])
    with ir.InsertionPoint(loop.before.blocks.append()):  # In SPIR-V, a loop's header cannot branch.
        scf.condition(again.get().value, [])
    with ir.InsertionPoint(loop.after.blocks.append()):
        again.set(False)
        yield again
        scf.yield_([])


@contextmanager
def function(name: str, parameters: Sequence[Parameter], returns_word: bool = False) -> Iterator[list[Any]]:
    """Yields the arguments. A function that returns a word must end with `give`."""
    types = [pointer_type() if parameter == "pointer" else mlir_type(INT64) for parameter in parameters]
    entry = _declare(name, types, returns_word).regions[0].blocks.append(*types)
    with ir.InsertionPoint(entry):
        yield [Pointer(x) if kind == "pointer" else Reg(x, INT64) for kind, x in zip(parameters, entry.arguments)]
        if not returns_word:
            llvm.return_()


def give(result: Reg) -> None:
    llvm.return_(arg=result.value)


def call(callee: str | Pointer, *arguments: Pointer | Reg | int, returns_word: bool = False) -> Any:
    """Call a function by name or through a pointer. A name that this module lacks is linked from outside."""
    values = [argument.value if isinstance(argument, Pointer) else word(argument).value for argument in arguments]
    result = mlir_type(INT64) if returns_word else None
    if isinstance(callee, Pointer):
        returned = llvm.call(result, [callee.value, *values], [], [])
    else:
        module = _enclosing("builtin.module")
        if callee not in ir.SymbolTable(module):
            with ir.InsertionPoint.at_block_begin(module.regions[0].blocks[0]):
                _declare(callee, [value.type for value in values], returns_word)
        returned = llvm.call(result, values, [], [], callee=callee)
    return Reg(returned, INT64) if returns_word else None


def _declare(name: str, parameters: Sequence[ir.Type], returns_word: bool) -> Any:
    # The bindings have no constructor for this type.
    signature = ir.Type.parse(f"!llvm.func<{'i64' if returns_word else 'void'} ({', '.join(map(str, parameters))})>")
    return llvm.func(name, ir.TypeAttr.get(signature), no_unwind=True)


def _enclosing(name: str) -> ir.Operation:
    operation = ir.InsertionPoint.current.block.owner.operation
    while operation.name != name:
        operation = operation.parent.operation
    return operation

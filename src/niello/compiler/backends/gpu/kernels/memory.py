"""Typed memory in generated code for the GPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np
from mlir import ir
from mlir.dialects import spirv

from niello.compiler.backends.gpu.kernels.pairs import PAIR, UINT32, UINT64
from niello.compiler.emit.control import Local, repeat, when
from niello.compiler.emit.registers import Reg, constant, word
from niello.errors import UnsupportedError
from niello.ir import dtypes, scalar
from niello.ir.dtypes import BOOL, FLOAT16, FLOAT32, DType, Number
from niello.ir.scalar import ScalarOp

Space = Literal["StorageBuffer", "Workgroup", "Function"]

# Memory is declared as integers whatever it holds, since only they have atomics.
WORD, LONG, QUAD, HALF, HALF_QUAD = "i32", "i64", "vector<4xi32>", "f16", "vector<4xf16>"
CELL_BYTES = {HALF: 2, WORD: 4, LONG: 8, PAIR: 8, HALF_QUAD: 8, QUAD: 16}
_RUNS_OF_WORDS = {4: WORD, 8: PAIR, 16: QUAD}

# By kinds of operand. wgpu would run the signed minimum and maximum as unsigned.
_ATOMICS = {
    scalar.ADD: ("iu", "spirv.AtomicIAdd"),
    scalar.MIN: ("u", "spirv.AtomicUMin"),
    scalar.MAX: ("u", "spirv.AtomicUMax"),
    scalar.AND: ("biu", "spirv.AtomicAnd"),
    scalar.OR: ("biu", "spirv.AtomicOr"),
    scalar.XOR: ("biu", "spirv.AtomicXor"),
}
_BITWISE = scalar.AND, scalar.OR, scalar.XOR


def pointer_type(pointee: ir.Type | str, space: Space) -> ir.Type:
    # The bindings have no constructors for SPIR-V's types.
    return ir.Type.parse(f"!spirv.ptr<{pointee}, {space}>")


def carrier(dtype: DType) -> DType:
    """WebGPU has few types narrower than 32 bits, so a wider one holds each in registers and in temporaries."""
    return dtype if dtype.itemsize >= 4 else np.dtype({"f": "f4", "i": "i4"}.get(dtypes.kind(dtype), "u4"))


def has_atomic(op: ScalarOp | None, dtype: DType) -> bool:
    """For elements that may share a word, only the bitwise operations leave the neighbours alone."""
    return op in _ATOMICS and dtype.kind in _ATOMICS[op][0] and (dtype.itemsize >= 4 or op in _BITWISE)


def to_bits(value: Reg) -> Reg:
    """Of its carrier, as an unsigned integer."""
    wide = carrier(value.dtype)
    return value.to(wide).bits_as(UINT64 if wide.itemsize == 8 else UINT32)


def from_bits(bits: Reg, dtype: DType) -> Reg:
    wide = bits.bits_as(carrier(dtype))
    return wide.to(BOOL) if dtype == BOOL else Reg(wide.value, dtype)


def vector_of(values: Sequence[ir.Value]) -> ir.Value:
    kind = ir.VectorType.get([len(values)], values[0].type)
    return spirv.CompositeConstruct(kind, values) if len(values) > 1 else values[0]


def components(value: ir.Value) -> list[ir.Value]:
    if not isinstance(kind := value.type, ir.VectorType):
        return [value]
    return [spirv.CompositeExtract(kind.element_type, value, [k]) for k in range(kind.shape[0])]


@dataclass(frozen=True)
class Cells:
    """An array as SPIR-V declares it."""

    cell: str
    space: Space
    locate: Callable[[bool], tuple[ir.Value, Reg | None]]  # Its variable and its start; told whether it is to write.

    def load(self, index: Reg) -> ir.Value:
        return spirv.Load(ir.Type.parse(self.cell), self._address(index, False))

    def store(self, index: Reg, value: ir.Value) -> None:
        spirv.Store(self._address(index, True), value)

    def atomic(self, name: str, index: Reg, value: Reg) -> Reg:
        """Returns what was there."""
        if self.cell == PAIR:
            raise UnsupportedError("a kernel needs int64 atomics, which the GPU lacks")
        attributes = {
            "memory_scope": ir.Attribute.parse(
                f"#spirv.scope<{'Workgroup' if self.space == 'Workgroup' else 'Device'}>"
            ),
            "semantics": ir.Attribute.parse("#spirv.memory_semantics<None>"),
        }
        operands = [self._address(index, True), value.value]
        return Reg(ir.Operation.create(name, [value.value.type], operands, attributes).result, value.dtype)

    def _address(self, index: Reg, writes: bool) -> ir.Value:
        variable, start = self.locate(writes)
        position = _plus(index, start).value
        # A storage buffer is a structure whose one member is the array.
        member = [spirv.Constant(position.type, ir.IntegerAttr.get(position.type, 0))] * (self.space != "Workgroup")
        return spirv.AccessChain(pointer_type(self.cell, self.space), variable, [*member, position])


class Views(Protocol):
    def __call__(self, cell: str) -> Cells | None:
        """The same memory as other cells, if that can be had."""


@dataclass(frozen=True, eq=False)
class Buffer:
    """A storage buffer or an array in workgroup memory. Offsets count elements.

    In a tensor, narrow elements are packed in words. There is no compare-and-exchange, because wgpu's translator
    aborts on it; `combine` does without.
    """

    cells: Cells
    dtype: DType
    is_packed: bool = False
    views: Views = lambda cell: None
    offset: Reg | None = None

    def __add__(self, offset: Reg | int) -> Buffer:
        return replace(self, offset=_plus(offset, self.offset))

    def __getitem__(self, offset: Reg | int) -> Reg:
        index, shift = self._place(offset)
        return self._decoded(Reg(self.cells.load(index), UINT64 if self._bytes == 8 else UINT32), shift)

    def __setitem__(self, offset: Reg | int, value: Reg | Number) -> None:
        if not self.is_packed:
            self.cells.store(self._place(offset)[0], self._encoded(value).value)
        elif self.dtype == FLOAT16 and (halves := self.views(HALF)):
            wide = self._typed(value).to(FLOAT32)
            halves.store(_plus(offset, self.offset), spirv.FConvert(ir.F16Type.get(), wide.value))
        elif self.dtype == BOOL:
            with when(self._is_other(offset, self._encoded(value))):  # Most of a bitmap stays as it is.
                self._replace_field(offset, value)
        else:
            self._replace_field(offset, value)

    def load_run(self, number: Reg, length: int) -> list[Reg]:
        """The elements from `number * length` on, in one access if the cells allow it."""
        if (cells := self._runs(length)) is None:
            return [self[number * length + k] for k in range(length)]
        words, bits = [Reg(x, UINT32) for x in components(cells.load(number))], 8 * self._bytes
        return [self._decoded(words[k * bits // 32], k * bits % 32) for k in range(length)]

    def store_run(self, number: Reg, values: Sequence[Reg]) -> None:
        if (cells := self._runs(len(values))) is None:
            for k, value in enumerate(values):
                self[number * len(values) + k] = value
            return
        words: list[Reg] = []
        for k, value in enumerate(map(self._encoded, values)):
            shift = 8 * k * self._bytes % 32
            words.append(words.pop() | value << shift if shift else value)
        cells.store(number, vector_of([x.value for x in words]))

    def exchange(self, offset: Reg | int, value: Reg | Number) -> Reg:
        """Atomically. Returns what was there."""
        assert not self.is_packed
        return self._decoded(self.cells.atomic("spirv.AtomicExchange", self._place(offset)[0], self._encoded(value)), 0)

    def fetch(self, op: ScalarOp, offset: Reg | int, value: Reg | Number) -> Reg:
        """Apply an operation for which `has_atomic` holds. Returns what was there."""
        assert has_atomic(op, self.dtype), f"there is no atomic {op} on {self.dtype}"
        (index, shift), operand = self._place(offset), self._encoded(value)
        if self.is_packed:
            operand = ~((operand ^ self._mask) << shift) if op is scalar.AND else operand << shift
        return self._decoded(self.cells.atomic(_ATOMICS[op][1], index, operand), shift)

    def combine(self, offset: Reg | int, value: Reg, function: Callable[[Reg, Reg], Reg], identity: Number) -> None:
        """Fold `value` into an element with any commutative monoid, while other threads do the same.

        A thread takes the element out, leaving the identity, and puts the combination back. If that displaces
        another thread's, it goes round again with that. So the element means nothing until all have finished.
        """
        pending, part = Local(value), self[offset]
        # What leaves a part of the total as it is leaves the whole so. For a minimum, that is most values.
        with when(self._encoded(function(part, value)).differs(self._encoded(part))), repeat() as again:
            displaced = self.exchange(offset, function(self.exchange(offset, identity), pending.get()))
            pending.set(displaced)
            again.set(self._encoded(displaced).differs(self._encoded(identity)))

    @property
    def _bytes(self) -> int:
        return (self.dtype if self.is_packed else carrier(self.dtype)).itemsize

    @property
    def _mask(self) -> int:
        return (1 << 8 * self._bytes) - 1

    def _runs(self, length: int) -> Cells | None:
        cell = _RUNS_OF_WORDS.get(length * self._bytes)
        if cell is None or self._bytes == 8 or self.offset is not None:
            return None
        return self.cells if cell == self.cells.cell else self.views(cell)

    def _place(self, offset: Reg | int) -> tuple[Reg, Reg | int]:
        """An element's cell, and its lowest bit there."""
        position = _plus(offset, self.offset)
        if not self.is_packed:
            return position, 0
        in_a_word = 4 // self._bytes
        return position // in_a_word, (position % in_a_word * (8 * self._bytes)).to(UINT32)

    def _is_other(self, offset: Reg | int, bits: Reg) -> Reg:
        index, shift = self._place(offset)
        return (Reg(self.cells.load(index), UINT32) >> shift & self._mask).differs(bits)

    def _replace_field(self, offset: Reg | int, value: Reg | Number) -> None:
        """Other threads may write the rest of the word meanwhile, or the same value to this element."""
        (index, shift), bits = self._place(offset), self._encoded(value)
        self.cells.atomic("spirv.AtomicAnd", index, ~((bits ^ self._mask) << shift))
        self.cells.atomic("spirv.AtomicOr", index, bits << shift)

    def _typed(self, value: Reg | Number) -> Reg:
        return (value if isinstance(value, Reg) else constant(value, self.dtype)).to(self.dtype)

    def _encoded(self, value: Reg | Number) -> Reg:
        typed = self._typed(value)
        if self.is_packed and self.dtype != BOOL:
            typed = typed.bits_as(np.dtype(f"u{self._bytes}"))
        return to_bits(typed)

    def _decoded(self, bits: Reg, shift: Reg | int) -> Reg:
        if not self.is_packed:
            return from_bits(bits, self.dtype)
        field = Reg((bits >> shift & self._mask).value, np.dtype(f"u{self._bytes}"))
        return field.bits_as(self.dtype) if dtypes.is_float(self.dtype) else field.to(self.dtype)


def _plus(a: Reg | int, b: Reg | None) -> Reg:
    return word(a) if b is None else word(a) + b

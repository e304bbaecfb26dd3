"""A node of a graph, and the interface of the primitive that it applies."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar, Protocol, Self

from niello.ir import dims
from niello.ir.dims import Dim, Expr, Shape, Variable
from niello.ir.dtypes import DType
from niello.ir.terms import Term

Type = tuple[DType, Shape]

MERGED_LABELS = "\x1f"  # Separates the labels of the operations that one node stands for.


class Reader(Protocol):
    """What a primitive may use to say what one of its elements is."""

    def __call__(self, operand: Node, index: Sequence[Dim]) -> Term:
        """An element of an operand."""

    def variables(self, extents: Sequence[Dim]) -> Shape:
        """A new loop variable for each extent, or 0 where the extent is 1."""

    def entries(self, offsets: Node, row: Dim, count: Dim) -> Variable:
        """A new loop variable over the entries of one row of a pattern that has `count` in all."""

    def row_of(self, offsets: Node, entry: Dim) -> Dim:
        """The row that `entries` was given when it made the variable `entry`."""

    def lookup(self, node: Node, positions: Sequence[Term], shape: Shape, body: Callable[[Shape], Term]) -> Term:
        """`body` at an index that arrives as data, and is checked against `shape` on behalf of `node`."""


@dataclass(frozen=True)
class Primitive:
    """An operation with its attributes. A subclass states its type rule, its NumPy reference and its element."""

    # Its traits, which are all that fusion and memory planning know of it.
    repeats: ClassVar[bool] = False  # It reads some elements of its operands more than once.
    branches: ClassVar[bool] = False  # It reads an operand only where a condition on the index holds.
    is_product: ClassVar[bool] = False  # It is heavy, and wants its operands in memory.
    is_gate: ClassVar[bool] = False  # It is a product that may share a kernel with others of its shape.
    has_sections: ClassVar[bool] = False  # It is a product whose readers may join it, a few columns at a time.
    checks_indices: ClassVar[bool] = False  # It can meet an index out of range.
    is_sequential: ClassVar[bool] = False  # One thread takes many of its elements in a row.
    is_unordered: ClassVar[bool] = False  # It is sequential, but its runs of elements may come in any order.
    has_own_loops: ClassVar[bool] = False  # It has no `element`, and needs a solver of its own.
    overwrites: ClassVar[int] = 0  # It updates so many leading operands in place, one for each of its leading results.
    packed_operand: ClassVar[int | None] = (
        None  # If that one is a constant, it was made for this, and is nobody's file.
    )

    @property
    def starts_kernel(self) -> bool:
        """Whether it is always the root of a kernel, as it is no expression in its operands."""
        return self.has_own_loops or self.is_sequential

    @property
    def is_in_memory(self) -> bool:
        """Whether it is in a buffer before any kernel has run."""
        return False

    @property
    def nested(self) -> Sequence[object]:
        """What is printed beneath it."""
        return ()

    def describe(self) -> list[str]:
        """Its name and its attributes as they are printed, less those that the node's type says."""
        shown = {x.name: getattr(self, x.name) for x in fields(self) if x.name not in ("shape", "dtype")}
        attributes = (f"{name}={list(x) if isinstance(x, tuple) else x!r}" for name, x in shown.items())
        return [type(self).__name__.lower(), *(attribute.replace("\n", "; ") for attribute in attributes)]

    def infer(self, *operands: Node) -> Type:
        raise NotImplementedError

    @property
    def reference(self) -> Callable[..., Any]:
        """A method from the operands' arrays to the result's. It runs only when every size is a number."""
        raise NotImplementedError

    def element(self, node: Node, index: Shape, read: Reader) -> Term:
        raise NotImplementedError

    def map_sizes(self, function: Callable[[Dim], Dim]) -> Self:
        """This primitive with `function` applied to each symbolic size among its attributes."""

        def visit(value: Any) -> Any:
            if isinstance(value, tuple):
                return tuple(map(visit, value))
            return function(value) if isinstance(value, Expr) else value

        values = {field.name: getattr(self, field.name) for field in fields(self)}
        symbolic = {name: visit(value) for name, value in values.items() if isinstance(value, tuple | Expr)}
        return replace(self, **symbolic) if symbolic else self


@dataclass(frozen=True)
class Input(Primitive):
    name: str
    dtype: DType
    shape: Shape
    is_in_memory = True

    def infer(self, *_: Node) -> Type:
        return self.dtype, self.shape


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """One tensor. `label` is the user's name for the operation that it came from."""

    op: Primitive
    inputs: tuple[Node, ...]
    dtype: DType
    shape: Shape
    label: str = ""

    __match_args__ = ("op", "inputs")

    @staticmethod
    def of(op: Primitive, *inputs: Node, label: str = "") -> Node:
        return Node(op, inputs, *op.infer(*inputs), label)

    def __repr__(self) -> str:
        return f"<{type(self.op).__name__} {self.dtype}{list(self.shape)}>"

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return dims.product(self.shape)

    @property
    def symbolic_sizes(self) -> list[Dim]:
        """The symbolic sizes in its attributes and its shape."""
        found: list[Dim] = []

        def note(dim: Dim) -> Dim:
            found.append(dim)
            return dim

        self.op.map_sizes(note)
        return found + [dim for dim in self.shape if isinstance(dim, Expr)]

    def with_inputs(self, inputs: Sequence[Node]) -> Node:
        if all(new is old for new, old in zip(inputs, self.inputs)):
            return self
        return Node(self.op, tuple(inputs), self.dtype, self.shape, self.label)

    def map_sizes(self, function: Callable[[Dim], Dim]) -> Node:
        return Node(self.op.map_sizes(function), self.inputs, self.dtype, tuple(map(function, self.shape)), self.label)

"""The kinds of operator. Each has a formula on IR values, and becomes a typed operator once its type is known."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from niello.errors import DataTypeError
from niello.graphblas import dtypes
from niello.graphblas.core.operators.formulas import Formula
from niello.graphblas.dtypes import BOOL, FP64, INT8, INT64, DataType, lookup_dtype
from niello.graphblas.exceptions import DomainMismatch
from niello.ir.builder import Builder, Value
from niello.ir.composites.elementwise import cast
from niello.ir.dtypes import DType, Number, exactly

# For the type of the operands, the type that an operator computes in. It takes no other types.
Domain = Mapping[DataType, DataType]
EVERY_TYPE: Domain = {dtype: dtype for dtype in dtypes.ALL}

T = TypeVar("T", bound="Typed")


class Position(NamedTuple):
    """What a positional operator gives: an index of one operand's entry, plus an offset."""

    operand: int
    axis: int
    offset: int


class AnyOperator:
    """What typed and untyped operators share."""

    opclass: str
    name: str
    make_operand: ClassVar[Callable[[Any], Any]]  # Of a number. Operands build on operators, and fill this in.

    def __call__(self, left: Any, right: Any = None, **options: Any) -> Any:
        """`op(A)`, `op(A, 1)`, `op(1, A)`, `op(A & B)`, `op(A | B)` or `op(A @ B)`, as fits the kind."""
        is_bound = (
            right is not None and hasattr(type(right), "_call") and (right.ndim or not hasattr(type(left), "_call"))
        )
        if is_bound and self.opclass not in ("SelectOp", "IndexUnaryOp"):
            return right.apply(self, left=left, **options)
        if not hasattr(type(left), "_call"):
            left = AnyOperator.make_operand(left)
        return left._call(self, options.pop("thunk", right), **options) if options else left._call(self, right)


class Typed(AnyOperator):
    """An operator for one type, such as `binary.plus[float]`."""

    def __init__(self, parent: Operator[Any], dtype: DataType, dtype2: DataType, return_type: DataType) -> None:
        self.parent, self.name, self.opclass = parent, parent.name, parent.opclass
        self.type, self.type2, self.return_type = dtype, dtype2, return_type
        self.position, self.is_positional = parent.position, parent.is_positional

    def __repr__(self) -> str:
        return f"{self.parent}[{self.type}]"

    def compute(self, x: Value, *others: Value) -> Value:
        """The formula, with the casts before and after it. The last of the `others` is the second operand."""
        second = [cast(y, self.type2.np_type) for y in others[-1:]]
        return cast(self.parent.formula(cast(x, self.type.np_type), *others[:-1], *second), self.return_type.np_type)


class TypedBinary(Typed):
    parent: BinaryOp

    @property
    def monoid(self) -> TypedMonoid | None:
        monoid = self.parent.monoid
        if self.type is BOOL and self.parent.logical_monoid:
            monoid = self.parent.logical_monoid
        return monoid[self.type] if monoid and self.type in monoid and monoid[self.type].type is self.type else None


class TypedMonoid(Typed):
    parent: Monoid

    @property
    def binaryop(self) -> TypedBinary:
        return self.parent.binaryop[self.type]

    @property
    def identity(self) -> Number:
        return exactly(self.parent.identity_of(self.type.np_type), self.type.np_type)

    @property
    def is_idempotent(self) -> bool:
        return self.parent.is_idempotent


class TypedSemiring(Typed):
    parent: Semiring

    @property
    def binaryop(self) -> TypedBinary:
        return self.parent.binaryop[self.type]

    @property
    def monoid(self) -> TypedMonoid:
        return self.parent.monoid[self.return_type]


class Operator(AnyOperator, Generic[T]):
    """An operator for all the types that it takes. `op[dtype]` fixes one."""

    namespace: ClassVar[str]
    arity: ClassVar[int]
    typed_class: type[T]

    def __init__(
        self,
        name: str,
        formula: Formula,
        domain: Domain = EVERY_TYPE,
        *,
        position: Position | None = None,
        reads_values: bool = True,
        narrows: bool = False,
    ) -> None:
        self.name, self.formula, self.position = name, formula, position
        self.opclass = type(self).__name__
        self.reads_values = reads_values and position is None
        self.is_positional = position is not None or (self.arity == 4 and not reads_values)
        self.made_by: tuple[Callable[..., Any], tuple[Any, ...]] | None = (
            None  # The call that unpickles it, if it has no name.
        )
        self._domain = domain
        self._narrows = narrows  # Whether a result of the operands' kind is cast back to their type.
        self._typed: dict[Any, T] = {}

    def __repr__(self) -> str:
        return f"{self.namespace}.{self.name}"

    def __getitem__(self, dtype: Any) -> T:
        try:
            return self._typed[dtype]
        except (KeyError, TypeError):
            pass
        if isinstance(dtype, tuple):
            return self.for_operands(*map(lookup_dtype, dtype))
        given = lookup_dtype(dtype)
        if given not in self._domain:
            raise DomainMismatch(f"{self} does not work with {given}")
        working = self._domain[given]
        if working not in self._typed:
            self._typed[working] = self._specialize(working, working)
        return self._typed.setdefault(dtype, self._typed[working])

    def __contains__(self, dtype: Any) -> bool:
        try:
            self[dtype]
        except DataTypeError:
            return False
        return True

    @property
    def types(self) -> dict[DataType, DataType]:
        """The type of the result, for each type that the operator takes."""
        return {dtype: self[dtype].return_type for dtype in dtypes.ALL if dtype in self}

    def for_operands(self, left: DataType, right: DataType) -> T:
        """The typed operator that operands of these types choose."""
        return self[dtypes.unify(left, right) if self.reads_values else INT64]

    def as_written(self, left: DataType, right: DataType) -> T:
        """A typed operator that casts neither operand."""
        if (left, right) not in self._typed:
            self._typed[left, right] = self._specialize(left, right)
        return self._typed[left, right]

    def _specialize(self, dtype: DataType, dtype2: DataType) -> T:
        return self.typed_class(self, dtype, dtype2, self._result_type(dtype, dtype2))

    def _result_type(self, dtype: DataType, dtype2: DataType) -> DataType:
        builder = Builder()
        operands = {1: [dtype], 2: [dtype, dtype2], 4: [dtype, INT64, INT64, dtype2]}[self.arity]
        try:
            result = self.formula(*(builder.input(f"x{k}", x.np_type, ()) for k, x in enumerate(operands))).dtype
        except DataTypeError as error:
            raise DomainMismatch(f"{self} does not work with {dtype}: {error}") from None
        kinds = {result.kind, dtype.np_type.kind}
        if self._narrows and (kinds <= set("iu") or kinds == {"f"}):
            return dtype
        narrows_to_byte = self._narrows and dtype is BOOL and result.kind == "i" and self[INT8].return_type is INT8
        return INT8 if narrows_to_byte else lookup_dtype(result)


class UnaryOp(Operator[Typed]):
    namespace, arity, typed_class = "unary", 1, Typed


class IndexUnaryOp(Operator[Typed]):
    """Its formula takes the value, the row, the column and a thunk."""

    namespace, arity, typed_class = "indexunary", 4, Typed


class SelectOp(IndexUnaryOp):
    namespace = "select"


class BinaryOp(Operator[TypedBinary]):
    namespace, arity, typed_class = "binary", 2, TypedBinary

    monoid: Monoid | None = None
    logical_monoid: Monoid | None = None  # Takes the place of `monoid` for bools.


class Monoid(Operator[TypedMonoid]):
    namespace, arity, typed_class = "monoid", 2, TypedMonoid

    def __init__(
        self,
        name: str,
        binaryop: BinaryOp,
        identity_of: Callable[[DType], Number],
        domain: Domain = EVERY_TYPE,
        *,
        is_idempotent: bool = False,
    ) -> None:
        super().__init__(name, binaryop.formula, domain)
        self.binaryop, self.identity_of, self.is_idempotent = binaryop, identity_of, is_idempotent

    @property
    def identities(self) -> dict[DataType, Number]:
        return {dtype: self[dtype].identity for dtype in self.types}

    def _result_type(self, dtype: DataType, dtype2: DataType) -> DataType:
        if (result := self.binaryop[dtype].return_type) is not dtype:
            raise DomainMismatch(f"{self} does not work with {dtype}: {self.binaryop} turns it into {result}")
        return dtype


class Semiring(Operator[TypedSemiring]):
    namespace, arity, typed_class = "semiring", 2, TypedSemiring

    def __init__(self, name: str, monoid: Monoid, binaryop: BinaryOp, domain: Domain | None = None) -> None:
        super().__init__(
            name,
            binaryop.formula,
            domain or binaryop._domain,
            position=binaryop.position,
            reads_values=binaryop.reads_values,
        )
        self.monoid, self.binaryop = monoid, binaryop

    def _result_type(self, dtype: DataType, dtype2: DataType) -> DataType:
        try:
            return self.monoid[self.binaryop[dtype].return_type].type
        except DomainMismatch:
            hint = f"; cast to a number with {self}[int], or use semiring.lor_land" if dtype is BOOL else ""
            raise DomainMismatch(f"{self} does not work with {dtype}{hint}") from None


def domain_of(kinds: str) -> Domain:
    """The types of these NumPy kinds."""
    return {dtype: dtype for dtype in dtypes.ALL if dtype.np_type.kind in kinds}


def always(working: DataType) -> Domain:
    return dict.fromkeys(dtypes.ALL, working)


# An integer goes to the narrowest float that holds it, or else to float64.
AS_FLOAT: Domain = {dtype: dtypes.FP32 if np.can_cast(dtype.np_type, np.float32) else FP64 for dtype in dtypes.ALL}

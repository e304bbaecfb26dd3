"""The built-in operators, by name."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import TypeVar

from niello.graphblas.core.operators import formulas
from niello.graphblas.core.operators.formulas import Formula, flipped, in_own_type, on_truths, primitive
from niello.graphblas.core.operators.kinds import (
    AS_FLOAT,
    EVERY_TYPE,
    BinaryOp,
    Domain,
    IndexUnaryOp,
    Monoid,
    Operator,
    Position,
    SelectOp,
    Semiring,
    Typed,
    UnaryOp,
    always,
    domain_of,
)
from niello.graphblas.core.operators.ufuncs import FLOAT_FUNCTIONS, UFUNCS
from niello.graphblas.dtypes import BOOL, INT8, INT16, INT32, INT64, UINT16, UINT32, UINT64
from niello.ir import dtypes, scalar
from niello.ir.builder import Value
from niello.ir.composites import functions, rounding
from niello.ir.composites.elementwise import cast, is_nan, logical_not

Op = TypeVar("Op", bound=Operator[Typed] | BinaryOp)

_INTEGERS, _FLOATS, _NUMBERS = domain_of("iu"), domain_of("f"), domain_of("iuf")
_INDICES = {**always(INT64), INT32: INT32}
_LOGICAL_PRODUCTS = ("first", "second", "pair", "land", "lor", "lxor")
_COMPARISONS: dict[str, Formula] = {
    "eq": Value.equals,
    "ne": Value.differs,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}


def _family(kind: Callable[..., Op], domain: Domain, table: dict[str, Formula], **options: bool) -> dict[str, Op]:
    return {name: kind(name, formula, domain, **options) for name, formula in table.items()}


def _positional(kind: Callable[..., Op], prefix: str, operand: int) -> dict[str, Op]:
    """Whoever applies one of these puts the index in place of the operand's value."""
    formula = formulas.second if operand else formulas.first
    names = {f"{prefix}{'ij'[axis]}{offset or ''}": (axis, offset) for axis in (0, 1) for offset in (0, 1)}
    return {name: kind(name, formula, _INDICES, position=Position(operand, *at)) for name, at in names.items()}


UNARY: dict[str, UnaryOp] = {
    **_family(
        UnaryOp,
        EVERY_TYPE,
        {
            "identity": formulas.first,
            "one": formulas.one,
            "abs": formulas.absolute,
            "ainv": formulas.negative,
            "minv": formulas.reciprocal,
            "lnot": on_truths(logical_not),
        },
    ),
    **_family(
        UnaryOp,
        AS_FLOAT,
        {
            **FLOAT_FUNCTIONS,
            "floor": primitive(scalar.FLOOR),
            "ceil": primitive(scalar.CEIL),
            "round": rounding.round_half_away,
            "trunc": rounding.truncate,
            "signum": functions.sign,
            "erf": primitive(scalar.ERF),
        },
    ),
    **_family(UnaryOp, _FLOATS, {"isnan": is_nan, "isinf": functions.is_infinite, "isfinite": functions.is_finite}),
    **_family(UnaryOp, _INTEGERS, {"bnot": functions.bitwise_not}),
    **_positional(UnaryOp, "position", 0),
}

BINARY: dict[str, BinaryOp] = {
    **_family(
        BinaryOp,
        EVERY_TYPE,
        {
            "first": formulas.first,
            "second": formulas.second,
            "any": formulas.second,
            "plus": formulas.plus,
            "minus": formulas.minus,
            "rminus": flipped(formulas.minus),
            "times": formulas.times,
            "cdiv": formulas.divide,
            "rdiv": flipped(formulas.divide),
            "truediv": formulas.true_divide,
            "rtruediv": flipped(formulas.true_divide),
            "pow": formulas.power,
            "min": formulas.smaller,
            "max": formulas.larger,
            "land": on_truths(operator.and_),
            "lor": on_truths(operator.or_),
            "lxor": on_truths(operator.xor),
            "absfirst": lambda x, _: formulas.absolute(x),
            "abssecond": lambda _, y: formulas.absolute(y),
            **_COMPARISONS,
            **{f"is{name}": in_own_type(compare) for name, compare in _COMPARISONS.items()},
        },
    ),
    **_family(
        BinaryOp,
        EVERY_TYPE,
        {
            "floordiv": UFUNCS["floor_divide"],
            "rfloordiv": flipped(UFUNCS["floor_divide"]),
            "rpow": flipped(UFUNCS["power"]),
        },
        narrows=True,
    ),
    **_family(
        BinaryOp,
        AS_FLOAT,
        {
            "atan2": functions.atan2,
            "hypot": formulas.hypot,
            "copysign": functions.copy_sign,
            "fmod": primitive(scalar.REM),
            "remainder": formulas.nearest_remainder,
            "ldexp": formulas.ldexp,
        },
    ),
    **_family(
        BinaryOp,
        _INTEGERS,
        {
            "band": operator.and_,
            "bor": operator.or_,
            "bxor": operator.xor,
            "bxnor": lambda x, y: functions.bitwise_not(x ^ y),
            "bget": formulas.get_bit,
            "bset": formulas.set_bit,
            "bclr": formulas.clear_bit,
            "bshift": formulas.shift,
        },
    ),
    **_family(BinaryOp, dict.fromkeys(_INTEGERS, INT64), {"binom": formulas.binomial}),
    **_family(BinaryOp, always(BOOL), {"lxnor": Value.equals}),
    **_family(BinaryOp, EVERY_TYPE, {"pair": formulas.one}, reads_values=False),
    **_positional(BinaryOp, "first", 0),
    **_positional(BinaryOp, "second", 1),
}
MOD = BinaryOp("numpy.mod", UFUNCS["remainder"], narrows=True)
# The ufuncs that are monoids: the identity, the kinds of type, and whether they are idempotent.
NUMPY_MONOIDS: dict[str, tuple[Callable[[dtypes.DType], dtypes.Number], str, bool]] = {
    "add": (lambda _: 0, "iuf", False),
    "multiply": (lambda _: 1, "iuf", False),
    **dict.fromkeys(["logaddexp", "logaddexp2"], (dtypes.lowest, "f", False)),
    "hypot": (lambda _: 0, "f", False),
    "gcd": (lambda _: 0, "iu", True),
    **dict.fromkeys(["maximum", "fmax"], (dtypes.lowest, "biuf", True)),
    **dict.fromkeys(["minimum", "fmin"], (dtypes.highest, "biuf", True)),
    "bitwise_and": (lambda dtype: -1 if dtype.kind == "i" else dtypes.highest(dtype), "biu", True),
    "bitwise_or": (lambda _: 0, "biu", True),
    "bitwise_xor": (lambda _: 0, "biu", False),
    "logical_and": (lambda _: True, "b", True),
    "logical_or": (lambda _: False, "b", True),
    "logical_xor": (lambda _: False, "b", False),
    "equal": (lambda _: True, "b", False),
}


def _monoid(name: str, identity: Callable[[dtypes.DType], dtypes.Number] | int, domain: Domain) -> Monoid:
    is_idempotent = name in ("any", "min", "max", "land", "lor", "band", "bor")
    identity_of = identity if callable(identity) else lambda _: identity
    BINARY[name].monoid = monoid = Monoid(name, BINARY[name], identity_of, domain, is_idempotent=is_idempotent)
    return monoid


MONOIDS: dict[str, Monoid] = {
    monoid.name: monoid
    for monoid in [
        _monoid("plus", 0, _NUMBERS),
        _monoid("times", 1, EVERY_TYPE),
        _monoid("min", dtypes.highest, EVERY_TYPE),
        _monoid("max", dtypes.lowest, EVERY_TYPE),
        _monoid("any", 0, EVERY_TYPE),
        _monoid("eq", 1, domain_of("b")),
        *(_monoid(name, 0, always(BOOL)) for name in ("lor", "lxor")),
        *(_monoid(name, 1, always(BOOL)) for name in ("land", "lxnor")),
        *(_monoid(name, 0, domain_of("u")) for name in ("bor", "bxor")),
        *(_monoid(name, dtypes.highest, domain_of("u")) for name in ("band", "bxnor")),
    ]
}
BINARY["plus"].logical_monoid = MONOIDS["lor"]


@functools.cache
def semiring_of(monoid: Monoid, binaryop: BinaryOp) -> Semiring:
    domain: Domain | None = None
    if monoid.name in ("band", "bor", "bxor", "bxnor"):
        domain = {**domain_of("u"), INT8: UINT16, INT16: UINT32, INT32: UINT64, INT64: UINT64}
    elif monoid.name in ("land", "lor", "lxor", "lxnor", "eq") and binaryop.name in _LOGICAL_PRODUCTS:
        domain = always(BOOL)
    return Semiring(f"{monoid.name}_{binaryop.name}".replace(".", "_"), monoid, binaryop, domain)


_BY_POSITION: dict[str, Formula] = {
    "tril": lambda x, i, j, k: j - i <= k,
    "triu": lambda x, i, j, k: j - i >= k,
    "diag": lambda x, i, j, k: (j - i).equals(k),
    "offdiag": lambda x, i, j, k: (j - i).differs(k),
    **dict.fromkeys(["rowle", "indexle"], lambda x, i, j, k: i <= k),
    **dict.fromkeys(["rowgt", "indexgt"], lambda x, i, j, k: i > k),
    "colle": lambda x, i, j, k: j <= k,
    "colgt": lambda x, i, j, k: j > k,
}


def _by_value(compare: Formula) -> Formula:
    return lambda x, i, j, thunk: compare(x, thunk)


def _index(formula: Formula) -> Formula:
    return lambda x, i, j, k: formula(*(cast(index, k.dtype) for index in (i, j)), k)


def _predicates(kind: Callable[..., Op]) -> dict[str, Op]:
    by_value = {f"value{name}": _by_value(compare) for name, compare in _COMPARISONS.items()}
    return _family(kind, always(INT64), _BY_POSITION, reads_values=False) | _family(kind, EVERY_TYPE, by_value)


SELECT: dict[str, SelectOp] = _predicates(SelectOp)
INDEX_UNARY: dict[str, IndexUnaryOp] = _predicates(IndexUnaryOp) | _family(
    IndexUnaryOp,
    _INDICES,
    {
        **dict.fromkeys(["rowindex", "index"], _index(lambda i, j, k: i + k)),
        "colindex": _index(lambda i, j, k: j + k),
        "diagindex": _index(lambda i, j, k: j - i - k),
    },
    reads_values=False,
)

"""Scalar operations: the types that each takes, its meaning in NumPy, and its MLIR instruction where it has one.

An operation with no instruction for a type is expanded into others by `compiler.codegen.expansions`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from niello.errors import DataTypeError
from niello.ir import dtypes
from niello.ir.dtypes import BOOL, Array, DType, Number, is_float

# Kinds of type, in NumPy's letters.
FLOATS, INTEGERS, NUMBERS, BITS, ANY = "f", "iu", "fiu", "biu", "bfiu"

_BY_NAME: dict[str, ScalarOp] = {}


@dataclass(frozen=True, eq=False, repr=False)
class ScalarOp:
    name: str
    kinds: str
    reference: Callable[..., Any]
    mlir: Mapping[str, str] = field(default_factory=dict)  # By kinds of operand.
    cost: int = 1  # Roughly, in instructions.
    compares: bool = False
    identity: Callable[[DType], Number] | None = None  # Only operations that can reduce have one.

    def __post_init__(self) -> None:
        _BY_NAME[self.name] = self

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Callable[[str], ScalarOp], tuple[str]]:
        return named, (self.name,)

    def result_type(self, *operands: DType) -> DType:
        if self is SELECT:
            if operands[0] != BOOL:
                raise DataTypeError(f"a condition must be bool, not {operands[0]}")
            operands = operands[1:]
        if len(set(operands)) > 1:
            raise DataTypeError(f"{self} needs operands of one type, not {' and '.join(map(str, operands))}")
        if dtypes.kind(operands[0]) not in self.kinds:
            raise DataTypeError(f"{self} does not take {operands[0]}")
        return BOOL if self.compares else operands[0]

    def instruction(self, dtype: DType) -> str | None:
        return next((name for kinds, name in self.mlir.items() if dtypes.kind(dtype) in kinds), None)

    def start(self, dtype: DType) -> Number:
        """What a reduction of nothing gives."""
        assert self.identity is not None, f"{self} cannot reduce"
        return self.identity(dtype)


def named(name: str) -> ScalarOp:
    return _BY_NAME[name]


def _remainder(a: Array, b: Array) -> Array:
    return np.asarray(np.fmod(a, b))


def _divide(a: Array, b: Array) -> Array:
    return np.asarray(a / b if is_float(a.dtype) else (a - _remainder(a, b)) // b)


def _power(a: Array, b: Array) -> Array:
    if a.dtype.kind != "i":
        return np.asarray(np.power(a, b))
    reciprocal = np.where(np.abs(a) == 1, np.power(a, b & 1), 0)
    return np.where(b < 0, reciprocal, np.power(a, np.maximum(b, 0)))


def _erf(x: Array) -> Array:
    return np.fromiter(map(math.erf, x.ravel().tolist()), np.float64, x.size).reshape(x.shape)


def _comparison(name: str, reference: Callable[..., Any], **predicates: str) -> ScalarOp:
    mlir = {kinds: f"arith.cmp{'f' if kinds == 'f' else 'i'} {test}" for kinds, test in predicates.items()}
    return ScalarOp(name, ANY, reference, mlir, compares=True)


ADD = ScalarOp("add", NUMBERS, np.add, {"f": "arith.addf", "iu": "arith.addi"}, identity=lambda _: 0)
SUB = ScalarOp("sub", NUMBERS, np.subtract, {"f": "arith.subf", "iu": "arith.subi"})
MUL = ScalarOp("mul", NUMBERS, np.multiply, {"f": "arith.mulf", "iu": "arith.muli"}, identity=lambda _: 1)
# Integer division rounds toward zero, and by zero gives 0. The remainder has the sign of the dividend.
DIV = ScalarOp("div", NUMBERS, _divide, {"f": "arith.divf"}, cost=4)
REM = ScalarOp("rem", NUMBERS, _remainder, {"f": "arith.remf"}, cost=20)
POW = ScalarOp("pow", NUMBERS, _power, {"f": "math.powf"}, cost=100)
NEG = ScalarOp("neg", NUMBERS, np.negative, {"f": "arith.negf"})
ABS = ScalarOp("abs", NUMBERS, np.abs, {"f": "math.absf"})
# NaN wins, wherever it stands.
MAX = ScalarOp("max", ANY, np.maximum, {"i": "arith.maxsi", "bu": "arith.maxui"}, identity=dtypes.lowest)
MIN = ScalarOp("min", ANY, np.minimum, {"i": "arith.minsi", "bu": "arith.minui"}, identity=dtypes.highest)

FLOOR = ScalarOp("floor", FLOATS, np.floor, {"f": "math.floor"})
CEIL = ScalarOp("ceil", FLOATS, np.ceil, {"f": "math.ceil"})
ROUND_EVEN = ScalarOp("round_even", FLOATS, np.rint, {"f": "math.roundeven"})
SQRT = ScalarOp("sqrt", FLOATS, np.sqrt, {"f": "math.sqrt"}, cost=6)
EXP = ScalarOp("exp", FLOATS, np.exp, {"f": "math.exp"}, cost=16)
LOG = ScalarOp("log", FLOATS, np.log, {"f": "math.log"}, cost=24)
TANH = ScalarOp("tanh", FLOATS, np.tanh, {"f": "math.tanh"}, cost=16)
ERF = ScalarOp("erf", FLOATS, _erf, {"f": "math.erf"}, cost=16)
SIN = ScalarOp("sin", FLOATS, np.sin, {"f": "math.sin"}, cost=100)
COS = ScalarOp("cos", FLOATS, np.cos, {"f": "math.cos"}, cost=100)
TAN = ScalarOp("tan", FLOATS, np.tan, {"f": "math.tan"}, cost=100)

EQ = _comparison("eq", np.equal, f="oeq", biu="eq")
NE = _comparison("ne", np.not_equal, f="une", biu="ne")
LT = _comparison("lt", np.less, f="olt", i="slt", bu="ult")
LE = _comparison("le", np.less_equal, f="ole", i="sle", bu="ule")
FMA = ScalarOp("fma", FLOATS, lambda a, b, c: a * b + c, {"f": "math.fma"})
SELECT = ScalarOp("select", ANY, np.where, {ANY: "arith.select"})

AND = ScalarOp("and", BITS, np.bitwise_and, {BITS: "arith.andi"})
OR = ScalarOp("or", BITS, np.bitwise_or, {BITS: "arith.ori"})
XOR = ScalarOp("xor", BITS, np.bitwise_xor, {BITS: "arith.xori"})

# The rest are undefined for some operands, so whoever uses one must know that its own are in range.
SHL = ScalarOp("shl", INTEGERS, np.left_shift, {"iu": "arith.shli"})
SHR = ScalarOp("shr", INTEGERS, np.right_shift, {"i": "arith.shrsi", "u": "arith.shrui"})
RAW_DIV = ScalarOp("raw_div", INTEGERS, _divide, {"i": "arith.divsi", "u": "arith.divui"})

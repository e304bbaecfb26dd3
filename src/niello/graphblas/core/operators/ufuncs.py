"""NumPy's ufuncs on IR values, for operators that users write.

Types promote as in Numba, which python-graphblas compiles such operators with: integers are 64 bits wide in between,
and Python's numbers are int64 and float64.
"""

from __future__ import annotations

import functools
import math
import operator

import numpy as np

from niello.errors import DataTypeError
from niello.graphblas.core.operators import formulas
from niello.graphblas.core.operators.formulas import Formula, primitive, truth
from niello.ir import scalar
from niello.ir.builder import Value
from niello.ir.composites import functions, rounding
from niello.ir.composites.elementwise import cast, is_nan, logical_not, maximum, minimum, where
from niello.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType

UINT64 = np.dtype(np.uint64)


def _common(*operands: Value) -> DType:
    found = functools.reduce(np.promote_types, (x.dtype for x in operands))
    # NumPy takes uint64 with a signed integer to float64, which would lose digits and forbid bit operations.
    if found.kind == "f" and all(x.dtype.kind != "f" for x in operands):
        return INT64 if any(_may_be_negative(x) for x in operands) else UINT64
    return found


def _may_be_negative(x: Value) -> bool:
    return x.dtype.kind == "i" and (x.known is None or bool((x.known < 0).any()))


def _promoted(formula: Formula) -> Formula:
    return lambda *operands: formula(*(cast(x, _common(*operands)) for x in operands))


def _arithmetic(formula: Formula) -> Formula:
    def widened(*operands: Value) -> Value:
        common = _common(*operands)
        wide = {"f": common, "u": UINT64}.get(common.kind, INT64)
        return formula(*(cast(x, wide) for x in operands))

    return widened


def _bitwise(formula: Formula, logical: Formula | None = None) -> Formula:
    def checked(*operands: Value) -> Value:
        common = _common(*operands)
        if common.kind == "f":
            raise DataTypeError(f"bit operations do not take {common}")
        return logical(*operands) if logical and common == BOOL else _arithmetic(formula)(*operands)

    return checked


def _floating(formula: Formula) -> Formula:
    return lambda *operands: formula(
        *(cast(x, FLOAT32 if _common(*operands) == FLOAT32 else FLOAT64) for x in operands)
    )


def _rounding(formula: Formula) -> Formula:
    return lambda x: formula(x) if x.dtype.kind == "f" else x


def _logical(formula: Formula) -> Formula:
    return lambda *operands: formula(*map(truth, operands))


def _power(x: Value, y: Value) -> Value:
    keeps_type = x.dtype.kind == "f" and y.dtype.kind != "f"
    return functions.power(x, y) if keeps_type else _arithmetic(functions.power)(x, y)


def _log_add_exp(x: Value, y: Value, unit: float = 1.0) -> Value:
    gap = where(x.equals(y), 0, abs(x - y))
    return maximum(x, y) + functions.log1p(primitive(scalar.EXP)(-gap * unit)) / unit


def _whole(formula: Formula) -> Formula:
    def checked(*operands: Value) -> Value:
        if (common := _common(*operands)).kind not in "iu":
            raise DataTypeError(f"it takes integers, not {common}")
        return _promoted(formula)(*operands)

    return checked


def _choose(condition: Value, chosen: Value, otherwise: Value) -> Value:
    common = _common(chosen, otherwise)
    return where(truth(condition), cast(chosen, common), cast(otherwise, common))


FLOAT_FUNCTIONS: dict[str, Formula] = {
    **{name: primitive(scalar.named(name)) for name in ("sqrt", "exp", "log", "sin", "cos", "tan", "tanh")},
    **{name: getattr(functions, name) for name in ("log1p", "expm1", "sinh", "cosh")},
    **{name: getattr(functions, name) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")},
    "exp2": formulas.exp2,
    "log2": formulas.logarithm(2),
    "log10": formulas.logarithm(10),
    "cbrt": functions.cube_root,
}

# By the ufunc's name. The last few are no ufuncs, but are traced in the same way.
UFUNCS: dict[str, Formula] = {
    **{f"arc{name[1:]}" if name[0] == "a" else name: _floating(f) for name, f in FLOAT_FUNCTIONS.items()},
    "add": _arithmetic(operator.add),
    "subtract": _arithmetic(operator.sub),
    "multiply": _arithmetic(operator.mul),
    "divide": _floating(operator.truediv),
    "floor_divide": _arithmetic(rounding.floor_divide),
    "remainder": _arithmetic(functions.floored_remainder),
    "fmod": _arithmetic(primitive(scalar.REM)),
    "power": _power,
    "float_power": lambda x, y: functions.power(cast(x, FLOAT64), cast(y, FLOAT64)),
    "negative": _arithmetic(operator.neg),
    "positive": formulas.first,
    "absolute": formulas.absolute,
    "fabs": _floating(abs),
    "sign": _arithmetic(functions.sign),
    "square": _arithmetic(lambda x: x * x),
    "reciprocal": _arithmetic(lambda x: 1 / x),
    "maximum": _promoted(maximum),
    "minimum": _promoted(minimum),
    "fmax": _promoted(formulas.larger),
    "fmin": _promoted(formulas.smaller),
    "floor": _rounding(primitive(scalar.FLOOR)),
    "ceil": _rounding(primitive(scalar.CEIL)),
    "trunc": rounding.truncate,
    "rint": _floating(primitive(scalar.ROUND_EVEN)),
    "degrees": _floating(lambda x: x * (180 / math.pi)),
    "radians": _floating(lambda x: x * (math.pi / 180)),
    "arctan2": _floating(functions.atan2),
    "hypot": _floating(formulas.hypot),
    "copysign": _floating(functions.copy_sign),
    "ldexp": _floating(formulas.ldexp),
    "logaddexp": _floating(_log_add_exp),
    "logaddexp2": _floating(functools.partial(_log_add_exp, unit=math.log(2))),
    "gcd": _whole(formulas.greatest_common_divisor),
    "bitwise_count": _whole(formulas.count_bits),
    "isnan": is_nan,
    "isinf": _floating(functions.is_infinite),
    "isfinite": _floating(functions.is_finite),
    "signbit": _floating(functions.sign_bit),
    "equal": _promoted(Value.equals),
    "not_equal": _promoted(Value.differs),
    "less": _promoted(operator.lt),
    "less_equal": _promoted(operator.le),
    "greater": _promoted(operator.gt),
    "greater_equal": _promoted(operator.ge),
    "logical_and": _logical(operator.and_),
    "logical_or": _logical(operator.or_),
    "logical_xor": _logical(operator.xor),
    "logical_not": _logical(logical_not),
    "bitwise_and": _bitwise(operator.and_, operator.and_),
    "bitwise_or": _bitwise(operator.or_, operator.or_),
    "bitwise_xor": _bitwise(operator.xor, operator.xor),
    "invert": _bitwise(functions.bitwise_not, logical_not),
    "left_shift": _bitwise(functions.shift_left),
    "right_shift": _bitwise(functions.shift_right),
    "erf": _floating(primitive(scalar.ERF)),
    "where": _choose,
}

"""Turns a Python function into a formula.

The function runs at once, on stand-ins that write down what is done to them. So the numbers that it closes over are
fixed when it is registered, and one trace serves all types. Where it branches on a value, it runs once for each
outcome, and the results are joined by selects.
"""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from dataclasses import dataclass
from types import CellType, FunctionType, ModuleType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from niello.graphblas import dtypes
from niello.graphblas.core.operators.ufuncs import UFUNCS
from niello.graphblas.exceptions import UdfParseError
from niello.ir.builder import Value
from niello.ir.composites.elementwise import cast

# Every path is computed for every entry, so a function with more would be slow as well as slow to trace.
MOST_PATHS = 256
MOST_DECISIONS = 64


class _Step(NamedTuple):
    action: str  # "argument", "constant", "cast", or a key of UFUNCS.
    operands: tuple[int, ...] = ()  # Earlier steps.
    detail: Any = None


@dataclass(frozen=True)
class Trace:
    """A formula. Functions that do the same have equal traces."""

    steps: tuple[_Step, ...]
    result: int

    def __call__(self, *arguments: Value) -> Value:
        builder = arguments[0].builder
        values: list[Value] = []
        for action, operands, detail in self.steps:
            if action == "argument":
                values.append(arguments[detail])
            elif action == "constant":
                values.append(builder.constant(np.frombuffer(*detail).reshape(())))
            elif action == "cast":
                values.append(cast(values[operands[0]], detail))
            else:
                values.append(UFUNCS[action](*(values[number] for number in operands)))
        result = values[self.result]
        return result if result.rank else builder.broadcast(result, (1,) * arguments[0].rank)


def trace(function: Callable[..., Any], arity: int) -> Trace:
    if not callable(function):
        raise UdfParseError(f"an operator is made from a function, not from {type(function).__name__}")
    tape = _Tape(_with_stand_ins(function), arity)
    try:
        result = tape.explore({})
    except Exception as error:
        reason = error if isinstance(error, _Untraceable) else f"it raised {type(error).__name__}: {error}"
        raise UdfParseError(
            f"cannot trace {getattr(function, '__name__', function)} into a kernel: {reason}"
        ) from error
    return Trace(tuple(tape.steps), result.number)


class _Untraceable(Exception):
    """Says why."""


class _Undecided(BaseException):
    """Leaves the function at a branch that has no outcome yet. The function's own `except` does not catch it."""


class _Tape:
    def __init__(self, function: Callable[..., Any], arity: int) -> None:
        self.steps: dict[_Step, int] = {}
        self._function = function
        self._arguments = [self.write(_Step("argument", detail=number)) for number in range(arity)]
        self._outcomes: dict[int, bool] = {}
        self._paths = 0

    def write(self, step: _Step) -> Traced:
        return Traced(self, self.steps.setdefault(step, len(self.steps)))

    def apply(self, action: str, *operands: object, detail: object = None) -> Traced:
        return self.write(_Step(action, tuple(self._operand(x).number for x in operands), detail))

    def decide(self, condition: Traced) -> bool:
        if condition.number not in self._outcomes:
            raise _Undecided(condition)
        return self._outcomes[condition.number]

    def explore(self, outcomes: dict[int, bool]) -> Traced:
        """The result over all paths that begin with these outcomes."""
        if len(outcomes) > MOST_DECISIONS or self._paths >= MOST_PATHS:
            raise _Untraceable(
                f"it has more than {MOST_PATHS} paths, or more than {MOST_DECISIONS} branches on one of them; "
                "a loop or recursion that ends on a value has no bound"
            )
        self._outcomes = outcomes
        try:
            result = self._function(*self._arguments)
        except _Undecided as branch:
            (condition,) = branch.args
        else:
            self._paths += 1
            return self._operand(result)
        sides = [self.explore({**outcomes, condition.number: outcome}) for outcome in (True, False)]
        return self.apply("where", condition, *sides)

    def _operand(self, value: object) -> Traced:
        if isinstance(value, Traced):
            return value
        number = np.asarray(value if isinstance(value, int | float | np.generic | np.ndarray) else None)
        if number.ndim or number.dtype.kind not in "biuf":
            raise _Untraceable(f"it returns or computes with {value!r}, which is not one real number")
        return self.write(_Step("constant", detail=(number.tobytes(), number.dtype)))


def _forward(action: str) -> Callable[..., Any]:
    return lambda self, *others: self.tape.apply(action, self, *others)


def _both_ways(action: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _forward(action), lambda self, other: self.tape.apply(action, other, self)


def _to_integer(action: str) -> Callable[..., Any]:
    return lambda self: self.tape.apply(action, self).astype(int)


class Traced:
    """Stands for an argument, or for something computed from one."""

    __slots__ = ("number", "tape")

    def __init__(self, tape: _Tape, number: int) -> None:
        self.tape, self.number = tape, number

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __pow__, __rpow__ = _both_ways("power")
    __and__, __rand__ = _both_ways("bitwise_and")
    __or__, __ror__ = _both_ways("bitwise_or")
    __xor__, __rxor__ = _both_ways("bitwise_xor")
    __lshift__, __rlshift__ = _both_ways("left_shift")
    __rshift__, __rrshift__ = _both_ways("right_shift")
    __lt__, __gt__ = _both_ways("less")
    __le__, __ge__ = _both_ways("less_equal")
    __eq__, __ne__ = _forward("equal"), _forward("not_equal")
    __neg__, __pos__, __abs__, __invert__ = map(_forward, ("negative", "positive", "absolute", "invert"))
    __floor__, __ceil__, __trunc__ = map(_to_integer, ("floor", "ceil", "trunc"))

    def __divmod__(self, other: object) -> tuple[Traced, Traced]:
        return self // other, self % other

    def __round__(self, digits: int | None = None) -> Traced:
        if digits is None:
            return self.tape.apply("rint", self).astype(int)
        rounded: Traced = self.tape.apply("rint", self * 10.0**digits) / 10.0**digits
        return rounded

    def astype(self, dtype: Any) -> Traced:
        return self.tape.apply("cast", self, detail=dtypes.lookup_dtype(dtype).np_type)

    def __bool__(self) -> bool:
        return self.tape.decide(self)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: object, **options: object) -> Traced:
        if ufunc.__name__ not in UFUNCS or method != "__call__" or options:
            raise _Untraceable(f"this use of numpy.{ufunc.__name__} has no formula")
        return self.tape.apply(ufunc.__name__, *operands)

    def __array_function__(self, function: Any, types: object, operands: tuple[Any, ...], options: object) -> Any:
        if function in (np.where, np.clip) and len(operands) == 3 and not options:
            x, low, high = operands
            return self.tape.apply("where", *operands) if function is np.where else np.minimum(np.maximum(x, low), high)
        raise _Untraceable(f"this use of numpy.{function.__name__} has no formula")

    def __float__(self) -> NoReturn:
        raise _Untraceable(
            "it hands an argument to code that needs the number itself; "
            "use Python's operators, NumPy's ufuncs or the usual functions of `math`"
        )

    def __index__(self) -> NoReturn:
        raise _Untraceable("it uses an argument as an index, a key or a count, which must be known ahead")

    __int__, __hash__ = __float__, __index__


def _stand_in(original: Callable[..., Any], symbolic: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: (symbolic if any(isinstance(x, Traced) for x in operands) else original)(*operands)


def _converter(kind: Any) -> Callable[..., Any]:
    return _stand_in(kind, lambda x: x.astype(kind))


def _extreme(original: Callable[..., Any], beats: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    """`min` or `max` without a branch, so that many of them do not multiply the paths."""

    def symbolic(best: Any, *rest: Any) -> Any:
        for x in rest:
            best = np.where(beats(x, best), x, best)
        return best

    return lambda *operands, **options: (original if options else _stand_in(original, symbolic))(*operands, **options)


_MATH_NAMES = "sqrt exp exp2 expm1 log2 log10 log1p cbrt sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh"
_MATH_NAMES += " atan2 hypot copysign fabs fmod ldexp isnan isinf isfinite degrees radians"
_SYMBOLIC_MATH: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _MATH_NAMES.split()},
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    "pow": np.float_power,
    "erf": _forward("erf"),
}
# These insist on real numbers, so the function gets others in their place. By identity, as any global is looked up.
_STAND_INS: dict[int, Callable[..., Any]] = {
    **{id(getattr(math, name)): _stand_in(getattr(math, name), f) for name, f in _SYMBOLIC_MATH.items()},
    **{id(kind): _converter(kind) for kind in (bool, int, float, *(dtype.np_type.type for dtype in dtypes.ALL))},
    id(min): _extreme(min, lambda x, best: x < best),
    id(max): _extreme(max, lambda x, best: x > best),
}


class _Module:
    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return _replaced(getattr(self._module, name))


def _replaced(value: Any) -> Any:
    return _Module(value) if value is math or value is np else _STAND_INS.get(id(value), value)


def _with_stand_ins(function: Callable[..., Any]) -> Any:
    """A copy of the function in which the names that it uses lead to stand-ins."""
    if not isinstance(function, FunctionType):
        return _replaced(function)
    names = dict(function.__globals__)
    for name in function.__code__.co_names:
        if name in names or hasattr(builtins, name):
            names[name] = _replaced(names[name] if name in names else getattr(builtins, name))
    cells = tuple(CellType(_replaced(cell.cell_contents)) for cell in function.__closure__ or ())
    copy = FunctionType(function.__code__, names, function.__name__, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy

"""Watches the Python variables that a function can reach.

A step is called only twice, so one that goes by a counter of its own could do in a later round what no recording shows.
"""

from __future__ import annotations

import dis
import functools
import io
import itertools
import random
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from niello.graphblas.core.operand import Operand
from niello.graphblas.core.operators.kinds import AnyOperator

_DEEPEST, _MOST_ITEMS, _MOST_VARIABLES = 3, 64, 256
_UNSET = object()


class Variable(NamedTuple):
    name: str
    home: CellType | dict[str, Any]
    code: CodeType  # That names it.

    @property
    def value(self) -> Any:
        if isinstance(self.home, dict):
            return self.home.get(self.name, _UNSET)
        try:
            return self.home.cell_contents
        except ValueError:
            return _UNSET


class Watch:
    def __init__(self, function: Callable[..., Any]) -> None:
        self._variables = list(itertools.islice(_reached(function, set()), _MOST_VARIABLES))
        self._at_first = [variable.value for variable in self._variables]

    def look(self) -> list[object]:
        return [_outline(variable.value, _DEEPEST) for variable in self._variables]

    def changed_since(self, earlier: list[object]) -> str | None:
        """The name of one that has. A tally does not count, as the function never goes by it."""
        changed = (x for x, before, now in zip(self._variables, earlier, self.look()) if before != now)
        return next((variable.name for variable in changed if not _only_tallies(variable.code, variable.name)), None)

    def rebind(self) -> None:
        """Give each name that held a Scalar, Vector or Matrix the one that it had at first."""
        for variable, value in zip(self._variables, self._at_first):
            if isinstance(value, Operand) and isinstance(variable.home, dict):
                variable.home[variable.name] = value
            elif isinstance(value, Operand) and isinstance(variable.home, CellType):
                variable.home.cell_contents = value


def _reached(function: Any, seen: set[int]) -> Iterator[Variable]:
    given, named = list[Any](), dict[str, Any]()
    while not isinstance(function, FunctionType):
        if isinstance(function, functools.partial):
            function, given, named = function.func, [*function.args, *given], function.keywords | named
        elif isinstance(function, MethodType):
            function, given = function.__func__, [function.__self__, *given]
        elif isinstance(call := getattr(type(function), "__call__", None), FunctionType):  # noqa: B004
            function, given = call, [function, *given]
        else:
            return
    if id(function) in seen:
        return
    seen.add(id(function))
    code, parameters = function.__code__, function.__code__.co_varnames[: function.__code__.co_argcount]
    defaults = dict(zip(reversed(parameters), reversed(function.__defaults__ or ()))) | (function.__kwdefaults__ or {})
    arguments = defaults | dict(zip(parameters, given)) | named
    variables = [Variable(name, cell, code) for name, cell in zip(code.co_freevars, function.__closure__ or ())]
    variables += [Variable(name, function.__globals__, code) for name in _names(code) if name in function.__globals__]
    for variable in [*variables, *(Variable(name, arguments, code) for name in arguments)]:
        yield variable
        if isinstance(helper := variable.value, FunctionType | MethodType | functools.partial) and not _is_ours(helper):
            yield from _reached(helper, seen)


def _is_ours(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).startswith("niello.graphblas")


def _with_inner(code: CodeType) -> list[CodeType]:
    return [code, *(inner for x in code.co_consts if isinstance(x, CodeType) for inner in _with_inner(x))]


@functools.lru_cache(maxsize=256)
def _names(code: CodeType) -> list[str]:
    instructions = (x for each in _with_inner(code) for x in dis.get_instructions(each))
    return list(dict.fromkeys(x.argval for x in instructions if x.opname.endswith(("_GLOBAL", "_NAME"))))


def _outline(value: Any, depth: int) -> object:
    """Something that is equal to the same of a value that has not changed."""
    if isinstance(value, Operand | AnyOperator | ModuleType | FunctionType | type | io.IOBase) or not depth:
        return id(value)
    if isinstance(value, int | float | complex | str | bytes | np.generic):
        return repr(value)
    if isinstance(value, np.ndarray):
        return value.flat[: _MOST_ITEMS**2].tobytes()
    if isinstance(value, random.Random | np.random.Generator):
        return value.getstate() if isinstance(value, random.Random) else repr(value.bit_generator.state)
    if isinstance(value, Iterator):
        return object()  # There is no telling how far it has come.
    if isinstance(value, Mapping | list | tuple | set | deque):
        items = value.values() if isinstance(value, Mapping) else value
        return len(value), [_outline(item, depth - 1) for item in itertools.islice(items, _MOST_ITEMS)]
    return id(value), _outline(getattr(value, "__dict__", ()), depth)


def _only_tallies(code: CodeType, name: str) -> bool:
    """Whether it reads the variable only to add to it, as in `calls += 1` or `calls.append(x)`."""
    for each in _with_inner(code):
        for _, group in itertools.groupby(dis.get_instructions(each), lambda x: x.positions and x.positions.lineno):
            line = [x for x in group if x.opname not in ("RESUME", "PUSH_NULL")]
            adds = any(x.opname == "BINARY_OP" and x.argrepr == "+=" for x in line)
            for place, x in enumerate(line):
                is_read = "LOAD" in x.opname and name in (x.argval if isinstance(x.argval, tuple) else (x.argval,))
                is_appended = [y.argval for y in line[place + 1 : place + 2]] == ["append"]
                if is_read and x.opname != "LOAD_CONST" and not (is_appended or (adds and not place)):
                    return False
    return True

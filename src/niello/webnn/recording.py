"""How an operator is declared, and the record of its calls from which a graph can be built again.

A graph with named dimensions rests on guesses, such as that two names which meet are equal. When a dispatch breaks
one, the recorded calls are repeated on a builder that knows that dispatch's sizes.
"""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar, cast

from niello.errors import ArgumentError, DataTypeError, NielloError, ShapeError
from niello.ir import dims
from niello.ir.builder import Builder, Value
from niello.ir.dims import Dim, Shape
from niello.webnn import arguments, descriptors, limits
from niello.webnn.limits import Limit
from niello.webnn.operand import MLOperand, Step, named_operands

Method = TypeVar("Method", bound=Callable[..., Any])
Formula = TypeVar("Formula")
P = ParamSpec("P")


class Recorder:
    """What the operators need of a builder."""

    _ir: Builder
    _named_sizes: dict[str, Dim]  # By the strings that `MLOperand.shape` shows.

    def _check_open(self) -> None:
        raise NotImplementedError

    def _own(self, name: str, operand: object) -> Value:
        if not isinstance(operand, MLOperand):
            raise ArgumentError(f"{name} must be an MLOperand, not {type(operand).__name__}")
        if operand._value.builder is not self._ir:
            raise ArgumentError(f"{name} comes from another builder")
        return operand._value

    def _sizes(self, name: str, sizes: Any, length: int | None = None) -> Shape:
        """Positive numbers, or dimensions of this builder's operands."""

        def size(entry: Any) -> Dim:
            if not isinstance(entry, str):
                return arguments.whole(f"each of {name}", entry, least=1)
            if entry not in self._named_sizes:
                raise ShapeError(f"{name} has {entry!r}, which is no dimension of an operand")
            return self._named_sizes[entry]

        return tuple(map(size, arguments.items(name, sizes, length)))

    def _admit(self, value: Value) -> None:
        descriptors.check_size(value.shape, value.dtype)
        self._named_sizes.update((str(extent), extent) for extent in value.shape if isinstance(extent, dims.Expr))


def operator(usual: Limit, **special: Limit) -> Callable[[Method], Method]:
    """Declare a method as an operator. `usual` holds for its result and each operand that `special` does not name.

    The method is called with operands that are this builder's and within their limits.
    """

    def declare(method: Method) -> Method:
        name, signature = method.__name__, inspect.signature(method)
        parameters = {key: each for key, each in signature.parameters.items() if "MLOperand" in str(each.annotation)}
        results = {} if any(key.startswith("output") for key in special) else {"output": usual}
        allowed = limits.OPERATORS[name] = dict.fromkeys(parameters, usual) | results | special

        @functools.wraps(method)
        def call(self: Recorder, /, *args: Any, **kwargs: Any) -> Any:
            self._check_open()
            label, given = kwargs.get("label", ""), dict[str, Any]()
            try:
                given = _bind(signature, args, kwargs)
                _check_operands(self, given, parameters, allowed)
                if not isinstance(label, str):
                    raise ArgumentError(f"a label must be a string, not {label!r}")
                with self._ir.labelled(label or name):
                    result = method(self, **given)
                made = result if isinstance(result, list) else [result]
                for operand in made:
                    self._admit(operand._value)
            except NielloError as error:
                raise type(error)(_complaint(name, label, given, error)) from None
            step = Step(name, given)
            for position, operand in enumerate(made):
                operand._step, operand._position = step, position
            return result

        return cast(Method, call)

    return declare


class Family(Generic[Formula, P]):
    """Operators that share a signature and a body: those of `template`, whose first parameter is how they differ."""

    def __init__(self, template: Callable[Concatenate[Formula, P], MLOperand]) -> None:
        self._template = template

    def __call__(self, usual: Limit, formula: Formula, doc: str, **special: Limit) -> Callable[P, MLOperand]:
        """One of them, to be assigned to its name in a class. The limits are as for `operator`."""
        method: Any = functools.partial(self._template, formula)

        class Unnamed:
            def __set_name__(self, owner: type, name: str) -> None:
                method.__name__, method.__qualname__, method.__doc__ = name, f"{owner.__name__}.{name}", doc
                method.__module__ = owner.__module__
                setattr(owner, name, operator(usual, **special)(method))

        return cast(Callable[P, MLOperand], Unnamed())


def value_of(operand: MLOperand | None) -> Value | None:
    return None if operand is None else operand._value


def shaped(name: str, operand: MLOperand, shape: Iterable[Dim]) -> Value:
    """The value of an operand that must have this shape."""
    value, wanted = operand._value, tuple(shape)
    return value.builder.conform(value, wanted, f"{name} must have shape {list(wanted)}, not {list(value.shape)}")


def shaped_if_given(name: str, operand: MLOperand | None, shape: Iterable[Dim]) -> Value | None:
    return None if operand is None else shaped(name, operand, shape)


def history(outputs: Iterable[MLOperand]) -> tuple[set[MLOperand], list[Step]]:
    """The inputs and constants that `outputs` depend on, and the calls between them in their order."""
    sources: set[MLOperand] = set()
    steps: set[Step] = set()
    pending = list(outputs)
    while pending:
        operand = pending.pop()
        if operand._step is None:
            sources.add(operand)
        elif operand._step not in steps:
            steps.add(operand._step)
            pending += operand._step.operands
    return sources, sorted(steps, key=lambda step: step.number)


def repeat(
    steps: Iterable[Step], builder: Recorder, sources: Mapping[MLOperand, MLOperand]
) -> Callable[[MLOperand], MLOperand]:
    """Make the calls again on `builder`, starting from its own `sources`. Returns the way from old operands to new."""
    results: dict[Step, list[MLOperand]] = {}

    def translate(argument: Any) -> Any:
        if isinstance(argument, MLOperand):
            return sources[argument] if argument._step is None else results[argument._step][argument._position]
        return tuple(map(translate, argument)) if isinstance(argument, tuple) else argument

    for step in steps:
        result = getattr(builder, step.name)(**{key: translate(each) for key, each in step.arguments.items()})
        results[step] = result if isinstance(result, list) else [result]
    return translate


def _bind(signature: inspect.Signature, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments by name. Lists are copied, since the caller may change them before the call is repeated."""
    try:
        _, *given = signature.bind(None, *args, **kwargs).arguments.items()
    except TypeError as error:
        raise ArgumentError(str(error)) from None
    return {key: tuple(each) if arguments.is_list(each) else each for key, each in given}


def _check_operands(
    builder: Recorder,
    given: Mapping[str, Any],
    parameters: Mapping[str, inspect.Parameter],
    allowed: Mapping[str, Limit],
) -> None:
    first_of_types: dict[tuple[str, ...], tuple[str, Value]] = {}
    for name, parameter in parameters.items():
        argument, limit = given.get(name), allowed[name]
        if argument is None and parameter.default is None:
            continue
        for operand in arguments.items(name, argument) if "Sequence" in parameter.annotation else [argument]:
            value = builder._own(name, operand)
            limit.check(name, value)
            first_name, first = first_of_types.setdefault(limit.data_types, (name, value))
            if value.dtype != first.dtype:
                raise DataTypeError(f"{first_name} is {first.dtype}, so {name} cannot be {value.dtype}")


def _complaint(name: str, label: object, given: Mapping[str, Any], error: Exception) -> str:
    shown = itertools.islice(named_operands(given), 10)
    operands = ", ".join(f"{key} {operand.data_type}{list(operand._value.shape)}" for key, operand in shown)
    return (f"{name} [{label}]" if label else name) + f": {error}" + (f" (given {operands})" if operands else "")

"""RNN, GRU and LSTM."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from niello.errors import FormatError, UnsupportedError
from niello.ir.builder import Value
from niello.ir.composites import activations, elementwise, shapes
from niello.ir.composites.recurrent import Activation, Cell, Gru, Lstm, Rnn, run_layer
from niello.onnx.onnx_call import OnnxCall, Table

_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
# Each activation, with the defaults of the alpha and beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "affine": (activations.linear, (1.0, 0.0)),
    "elu": (activations.elu, (1.0,)),
    "hardsigmoid": (activations.hard_sigmoid, (0.2, 0.5)),
    "leakyrelu": (elementwise.leaky_relu, (0.01,)),
    "relu": (elementwise.relu, ()),
    "scaledtanh": (lambda x, alpha, beta: alpha * activations.tanh(beta * x), (1.0, 1.0)),
    "sigmoid": (elementwise.sigmoid, ()),
    "softplus": (activations.softplus, ()),
    "softsign": (activations.softsign, ()),
    "tanh": (activations.tanh, ()),
    "thresholdedrelu": (activations.thresholded_relu, (1.0,)),
}

TABLE = Table(RNN=lambda call: _run(call, [Rnn(*parts) for parts in _directions(call, ["tanh"])]))


@TABLE.converts("GRU")
def gru(call: OnnxCall) -> list[Value]:
    reset_after = bool(call.get("linear_before_reset"))
    return _run(call, [Gru(*parts, reset_after) for parts in _directions(call, ["sigmoid", "tanh"])])


@TABLE.converts("LSTM")
def lstm(call: OnnxCall) -> list[Value]:
    directions = zip(_directions(call, ["sigmoid", "tanh", "tanh"]), _by_direction(call, 7, 2))
    coupled = bool(call.get("input_forget"))
    return _run(call, [Lstm(*parts, peepholes, couples_gates=coupled) for parts, peepholes in directions])


def _by_direction(call: OnnxCall, position: int, rank: int) -> Sequence[Value | None]:
    count = len(call.choice("direction", _BACKWARD))
    return (
        [None] * count if call.optional(position) is None else shapes.unstack(call.ranked(position, rank, rank), count)
    )


def _directions(
    call: OnnxCall, usual: list[str]
) -> list[tuple[Value, Value, Value | None, Value | None, list[Activation]]]:
    """The fields that all cells have, for each direction."""
    count = len(call.choice("direction", _BACKWARD))
    weights, recurrent = (shapes.unstack(call.ranked(position, 3, 3), count) for position in (1, 2))
    hidden = call[2].shape[2]
    call.builder.require(call.get("hidden_size", hidden), "==", hidden, f"hidden_size must be {hidden}, as in R")
    functions = _activations(call, usual, count)
    found = []
    for number, biases in enumerate(_by_direction(call, 3, 2)):
        halves = [None, None] if biases is None else shapes.split(biases, 0, [biases.shape[0] // 2] * 2)
        own = functions[number * len(usual) : (number + 1) * len(usual)]
        found.append((weights[number], recurrent[number], halves[0], halves[1], own))
    return found


def _activations(call: OnnxCall, usual: list[str], directions: int) -> list[Activation]:
    names = call.get("activations") or usual * directions
    if len(names) < len(usual) * directions:
        raise FormatError(f"it needs {len(usual) * directions} activations, but names {len(names)}")
    given = [iter(call.get(name, ())) for name in ("activation_alpha", "activation_beta")]
    functions: list[Activation] = []
    for number, name in enumerate(names):
        if name.lower() not in _ACTIVATIONS:
            raise UnsupportedError(f"the activation {name!r} is not supported")
        function, defaults = _ACTIVATIONS[name.lower()]
        parameters = [next(values, default) for values, default in zip(given, defaults)]
        # The clip is for gates. An LSTM's third activation is for its state.
        limit = call.get("clip") if number % len(usual) < 2 else None
        functions.append(functools.partial(_activate, function, parameters, limit))
    return functions


def _activate(function: Callable[..., Value], parameters: list[float], limit: float | None, x: Value) -> Value:
    return function(x if limit is None else elementwise.clamp(x, -limit, limit), *parameters)


def _run(call: OnnxCall, cells: Sequence[Cell]) -> list[Value]:
    order = [1, 0, 2] if call.get("layout") else [0, 1, 2]
    x = shapes.transpose(call.ranked(0, 3, 3), order)
    given = [call.optional(5 + number) for number in range(cells[0].state_count)]
    initial = [None if state is None else shapes.transpose(state, order) for state in given]
    sequence, final = run_layer(cells, call.choice("direction", _BACKWARD), x, initial, call.optional(4))
    sequence = shapes.move_axis(sequence, 2, 0) if call.get("layout") else sequence
    return [sequence, *(shapes.transpose(state, order) for state in final)]

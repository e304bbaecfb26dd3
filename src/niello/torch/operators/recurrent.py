"""`nn.RNN`, `nn.GRU` and `nn.LSTM`. Each layer is one loop for each direction."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from niello.errors import UnsupportedError
from niello.ir.builder import Value
from niello.ir.composites import shapes
from niello.ir.composites.activations import tanh
from niello.ir.composites.elementwise import relu, sigmoid
from niello.ir.composites.products import matmul
from niello.ir.composites.recurrent import Cell, Gru, Lstm, Rnn, States, run_layer
from niello.ir.dims import Dim
from niello.torch.aten_call import AtenCall, Table


@dataclass(frozen=True)
class _ProjectedLstm(Lstm):
    """Its output, which is also its first state, is narrower than its cell state."""

    projection: Value = field(kw_only=True)

    @property
    def hidden_size(self) -> Dim:
        return self.projection.shape[1]

    def checked(self, states: States, batch: Dim) -> States:
        wanted = [(batch, width) for width in self.projection.shape]
        return tuple(
            x.builder.conform(x, shape, f"a state of {list(x.shape)} must be {list(shape)}")
            for x, shape in zip(states, wanted)
        )

    def step(self, projected: Value, states: States) -> States:
        hidden, cell = super().step(projected, states)
        return matmul(hidden, shapes.transpose(self.projection, [1, 0])), cell


def _lstm(weight: Value, recurrent: Value, bias: Value | None, recurrent_bias: Value | None, *rest: Value) -> Cell:
    parts = weight, recurrent, bias, recurrent_bias, [sigmoid, tanh, tanh]
    return _ProjectedLstm(*parts, layout="ifgo", projection=rest[0]) if rest else Lstm(*parts, layout="ifgo")


def _layers(
    make_cell: Callable[..., Cell], call: AtenCall, x: Value, initial: Value | list[Value], parameters: list[Value]
) -> list[Value]:
    """Initial and final states are [layers * directions, batch, width]."""
    layers, backward = call.get("num_layers"), [False, True] if call.get("bidirectional") else [False]
    dropout, is_training = call.get("dropout"), call.get("train")
    if is_training and layers > 1 and dropout != 0:
        raise UnsupportedError("dropout is not supported")
    order, directions = [1, 0, 2] if call.get("batch_first") else [0, 1, 2], len(backward)
    cells = [make_cell(*own) for own in _by_cell(call, parameters, layers * directions)]
    states = [
        shapes.split(call.promoted(state), 0, [directions] * layers)
        for state in ([initial] if isinstance(initial, Value) else initial)
    ]
    x, finals = shapes.transpose(call.promoted(x), order), []
    for layer, starts in enumerate(zip(*states)):
        sequence, final = run_layer(cells[layer * directions : (layer + 1) * directions], backward, x, starts)
        steps, _, batch, width = sequence.shape
        x = shapes.reshape(shapes.move_axis(sequence, 1, 2), [steps, batch, directions * width])
        finals.append(final)
    return [shapes.transpose(x, order), *(shapes.concat(parts, 0) for parts in zip(*finals))]


def _by_cell(call: AtenCall, parameters: Sequence[Value], count: int) -> list[list[Value | None]]:
    """Each cell's two weights, its two biases, and its projection if it has one."""
    each, missing = len(parameters) // count, [] if call.get("has_biases") else [None, None]
    given = list(map(call.promoted, parameters))
    return [[*given[k : k + 2], *missing, *given[k + 2 : k + each]] for k in range(0, len(given), each)]


_CELLS: dict[str, Callable[..., Cell]] = {
    "rnn_tanh": functools.partial(Rnn, activations=[tanh]),
    "rnn_relu": functools.partial(Rnn, activations=[relu]),
    "gru": functools.partial(Gru, activations=[sigmoid, tanh], layout="rzn"),
    "lstm": _lstm,
}

TABLE = Table({f"{name}.input": functools.partial(_layers, make_cell) for name, make_cell in _CELLS.items()})

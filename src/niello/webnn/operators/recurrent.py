"""GRU and LSTM.

With `gates` 3 or 4, a weight is [gates * hidden_size, input_size], a recurrent weight [gates * hidden_size,
hidden_size], a bias [gates * hidden_size] and a state [batch, hidden_size]. Those of a whole sequence have a leading
axis for the directions.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, get_args

from niello.ir.builder import Value
from niello.ir.composites import recurrent, shapes
from niello.ir.composites.activations import tanh
from niello.ir.composites.elementwise import cast, relu, sigmoid
from niello.ir.composites.recurrent import Cell
from niello.ir.dims import Dim
from niello.ir.dtypes import FLOAT32
from niello.webnn import arguments
from niello.webnn.limits import FLOATS
from niello.webnn.operand import MLOperand
from niello.webnn.recording import Recorder, operator, shaped

Activation = Literal["relu", "sigmoid", "tanh"]
Direction = Literal["forward", "backward", "both"]
GruLayout = Literal["zrn", "rzn"]
LstmLayout = Literal["iofg", "ifgo"]
Operands = dict[str, MLOperand | None]

_ACTIVATIONS: dict[str, recurrent.Activation] = {"relu": relu, "sigmoid": sigmoid, "tanh": tanh}
_IS_BACKWARD = {"forward": [False], "backward": [True], "both": [False, True]}
_RANK_1, _RANK_2, _RANK_3, _RANK_4 = map(FLOATS.of_rank, range(1, 5))


class RecurrentOperators(Recorder):
    @operator(_RANK_3, bias=_RANK_2, recurrent_bias=_RANK_2, output0=_RANK_3, output1=_RANK_4)
    def gru(
        self,
        input: MLOperand,
        weight: MLOperand,
        recurrent_weight: MLOperand,
        steps: int,
        hidden_size: int,
        *,
        bias: MLOperand | None = None,
        recurrent_bias: MLOperand | None = None,
        initial_hidden_state: MLOperand | None = None,
        reset_after: bool = True,
        return_sequence: bool = False,
        direction: Direction = "forward",
        layout: GruLayout = "zrn",
        activations: Sequence[Activation] = ("sigmoid", "tanh"),
        label: str = "",
    ) -> list[MLOperand]:
        """Run `gru_cell` over an input of [steps, batch, input_size].

        Returns the last hidden state and, if asked, those of all steps as [steps, directions, batch, hidden_size].
        """
        layer = _Layer(input, hidden_size, 3, _directions(direction))
        cells = layer.cells(_gru(reset_after, layout, activations), weight, recurrent_weight, bias, recurrent_bias)
        return layer.run(cells, steps, {"initial_hidden_state": initial_hidden_state}, return_sequence)

    @operator(_RANK_2, bias=_RANK_1, recurrent_bias=_RANK_1)
    def gru_cell(
        self,
        input: MLOperand,
        weight: MLOperand,
        recurrent_weight: MLOperand,
        hidden_state: MLOperand,
        hidden_size: int,
        *,
        bias: MLOperand | None = None,
        recurrent_bias: MLOperand | None = None,
        reset_after: bool = True,
        layout: GruLayout = "zrn",
        activations: Sequence[Activation] = ("sigmoid", "tanh"),
        label: str = "",
    ) -> MLOperand:
        """The next hidden state, for an input of [batch, input_size].

        `layout` orders the update (z), reset (r) and new (n) gates. The first activation is for z and r.
        """
        layer = _Layer(input, hidden_size, 3)
        (cell,) = layer.cells(_gru(reset_after, layout, activations), weight, recurrent_weight, bias, recurrent_bias)
        return layer.step(cell, {"hidden_state": hidden_state})[0]

    @operator(
        _RANK_3,
        bias=_RANK_2,
        recurrent_bias=_RANK_2,
        peephole_weight=_RANK_2,
        output0=_RANK_3,
        output1=_RANK_3,
        output2=_RANK_4,
    )
    def lstm(
        self,
        input: MLOperand,
        weight: MLOperand,
        recurrent_weight: MLOperand,
        steps: int,
        hidden_size: int,
        *,
        bias: MLOperand | None = None,
        recurrent_bias: MLOperand | None = None,
        peephole_weight: MLOperand | None = None,
        initial_hidden_state: MLOperand | None = None,
        initial_cell_state: MLOperand | None = None,
        return_sequence: bool = False,
        direction: Direction = "forward",
        layout: LstmLayout = "iofg",
        activations: Sequence[Activation] = ("sigmoid", "tanh", "tanh"),
        label: str = "",
    ) -> list[MLOperand]:
        """Run `lstm_cell` over an input of [steps, batch, input_size].

        Returns the last hidden and cell states and, if asked, the hidden states of all steps as [steps, directions,
        batch, hidden_size].
        """
        layer = _Layer(input, hidden_size, 4, _directions(direction))
        cells = layer.cells(_lstm(layout, activations), weight, recurrent_weight, bias, recurrent_bias, peephole_weight)
        initial = {"initial_hidden_state": initial_hidden_state, "initial_cell_state": initial_cell_state}
        return layer.run(cells, steps, initial, return_sequence)

    @operator(_RANK_2, bias=_RANK_1, recurrent_bias=_RANK_1, peephole_weight=_RANK_1, output0=_RANK_2, output1=_RANK_2)
    def lstm_cell(
        self,
        input: MLOperand,
        weight: MLOperand,
        recurrent_weight: MLOperand,
        hidden_state: MLOperand,
        cell_state: MLOperand,
        hidden_size: int,
        *,
        bias: MLOperand | None = None,
        recurrent_bias: MLOperand | None = None,
        peephole_weight: MLOperand | None = None,
        layout: LstmLayout = "iofg",
        activations: Sequence[Activation] = ("sigmoid", "tanh", "tanh"),
        label: str = "",
    ) -> list[MLOperand]:
        """The next hidden and cell states, for an input of [batch, input_size].

        `layout` orders the input (i), output (o), forget (f) and cell (g) gates; `peephole_weight` is always i, o, f.
        The activations are for i, o and f, for g, and for the cell state on its way out.
        """
        layer = _Layer(input, hidden_size, 4)
        (cell,) = layer.cells(
            _lstm(layout, activations), weight, recurrent_weight, bias, recurrent_bias, peephole_weight
        )
        return layer.step(cell, {"hidden_state": hidden_state, "cell_state": cell_state})


def _gru(reset_after: bool, layout: str, activations: Sequence[str]) -> Callable[..., Cell]:
    layout = arguments.choice("layout", layout, get_args(GruLayout))
    return partial(recurrent.Gru, activations=_activations(activations, 2), reset_after=reset_after, layout=layout)


def _lstm(layout: str, activations: Sequence[str]) -> Callable[..., Cell]:
    layout = arguments.choice("layout", layout, get_args(LstmLayout))
    return partial(recurrent.Lstm, activations=_activations(activations, 3), layout=layout, peeps_at_new_state=False)


def _directions(direction: str) -> list[bool]:
    return _IS_BACKWARD[arguments.choice("direction", direction, _IS_BACKWARD)]


def _activations(names: Sequence[str], count: int) -> list[recurrent.Activation]:
    chosen = arguments.items("activations", names, count)
    return [_ACTIVATIONS[arguments.choice("each of activations", name, _ACTIVATIONS)] for name in chosen]


class _Layer:
    """Checks the operands' shapes, and works in float32 whatever their type. A lone cell has no directions."""

    def __init__(self, input: MLOperand, hidden_size: int, gates: int, is_backward: Sequence[bool] = ()) -> None:
        self._input = input._value
        self._hidden_size = arguments.whole("hidden_size", hidden_size, least=1)
        self._rows = gates * self._hidden_size
        self._is_backward = is_backward
        self._leading = [len(is_backward)] if is_backward else []

    def cells(
        self,
        make: Callable[..., Cell],
        weight: MLOperand,
        recurrent_weight: MLOperand,
        bias: MLOperand | None,
        recurrent_bias: MLOperand | None,
        peephole_weight: MLOperand | None = None,
    ) -> list[Cell]:
        """One for each direction."""
        parts = [
            self._by_direction("weight", weight, self._rows, self._input.shape[-1]),
            self._by_direction("recurrent_weight", recurrent_weight, self._rows, self._hidden_size),
            self._by_direction("bias", bias, self._rows),
            self._by_direction("recurrent_bias", recurrent_bias, self._rows),
            self._by_direction("peephole_weight", peephole_weight, 3 * self._hidden_size),
        ]
        return [
            make(*rest) if peepholes is None else make(*rest, peepholes=peepholes) for *rest, peepholes in zip(*parts)
        ]

    def step(self, cell: Cell, states: dict[str, MLOperand]) -> list[MLOperand]:
        return self._results(cell(cast(self._input, FLOAT32), tuple(self._state(*each) for each in states.items())))

    def run(self, cells: Sequence[Cell], steps: int, initial: Operands, return_sequence: bool) -> list[MLOperand]:
        steps, x = arguments.whole("steps", steps, least=1), self._input
        x = x.builder.conform(x, (steps, *x.shape[1:]), f"the input has {x.shape[0]} steps, not {steps}")
        starts = [None if state is None else self._state(name, state) for name, state in initial.items()]
        sequence, finals = recurrent.run_layer(cells, self._is_backward, cast(x, FLOAT32), starts)
        return self._results([*finals, sequence] if return_sequence else finals)

    def _state(self, name: str, operand: MLOperand) -> Value:
        return self._fitted(name, operand, self._input.shape[-2], self._hidden_size)

    def _fitted(self, name: str, operand: MLOperand, *shape: Dim) -> Value:
        return cast(shaped(name, operand, [*self._leading, *shape]), FLOAT32)

    def _by_direction(self, name: str, operand: MLOperand | None, *shape: Dim) -> Sequence[Value | None]:
        if operand is None:
            return [None] * max(self._leading, default=1)
        value = self._fitted(name, operand, *shape)
        return shapes.unstack(value, *self._leading) if self._leading else [value]

    def _results(self, values: Sequence[Value]) -> list[MLOperand]:
        return [MLOperand(cast(value, self._input.dtype)) for value in values]

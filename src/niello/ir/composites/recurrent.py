"""Recurrent cells, and the loop that runs one over a sequence."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from niello.ir.builder import Value
from niello.ir.composites import loops, shapes
from niello.ir.composites.elementwise import cast, where
from niello.ir.composites.products import matmul
from niello.ir.dims import Dim
from niello.ir.dtypes import INT64

Activation = Callable[[Value], Value]
States = tuple[Value, ...]  # Each is [batch, hidden]. The first is the cell's output.


@dataclass(frozen=True)
class Cell:
    """`weight` is [gates * hidden, inputs], `recurrent_weight` is [gates * hidden, hidden], biases [gates * hidden]."""

    weight: Value
    recurrent_weight: Value
    bias: Value | None
    recurrent_bias: Value | None
    activations: Sequence[Activation]

    gate_count: ClassVar[int] = 1
    state_count: ClassVar[int] = 1

    @property
    def hidden_size(self) -> Dim:
        return self.recurrent_weight.shape[1]

    def __call__(self, x: Value, states: States) -> States:
        """One step on an input of [batch, inputs]."""
        return self.step(self.project(x), self.checked(states, x.shape[0]))

    def project(self, x: Value) -> Value:
        """The input's share of the gates. It does not depend on the states, so all steps can share one product."""
        return _affine(x, self.weight, self.bias)

    def step(self, projected: Value, states: States) -> States:
        raise NotImplementedError

    def checked(self, states: States, batch: Dim) -> States:
        builder, rows = self.weight.builder, self.gate_count * self.hidden_size
        for weight in (self.weight, self.recurrent_weight):
            builder.require(weight.shape[0], "==", rows, f"a weight of {list(weight.shape)} must have {rows} rows")
        shape = (batch, self.hidden_size)
        return tuple(builder.conform(x, shape, f"a state of {list(x.shape)} must be {list(shape)}") for x in states)

    def _by_gate(self, stacked: Value, layout: str, axis: int) -> dict[str, Value]:
        return dict(zip(layout, shapes.split(stacked, axis, [self.hidden_size] * len(layout))))


@dataclass(frozen=True)
class Rnn(Cell):
    def step(self, projected: Value, states: States) -> States:
        return (self.activations[0](projected + _affine(states[0], self.recurrent_weight, self.recurrent_bias)),)


@dataclass(frozen=True)
class Gru(Cell):
    """`layout` orders the update (z), reset (r) and new (n) gates. The first two share an activation."""

    reset_after: bool = True
    layout: str = "zrn"

    gate_count = 3

    def step(self, projected: Value, states: States) -> States:
        (hidden,), (gate, activate) = states, self.activations
        fed = self._by_gate(projected, self.layout, 1)
        if self.reset_after:
            kept = self._by_gate(_affine(hidden, self.recurrent_weight, self.recurrent_bias), self.layout, 1)
            update, reset = (gate(fed[name] + kept[name]) for name in "zr")
            new = activate(fed["n"] + reset * kept["n"])
        else:
            weights = self._by_gate(self.recurrent_weight, self.layout, 0)
            biases = {} if self.recurrent_bias is None else self._by_gate(self.recurrent_bias, self.layout, 0)
            update, reset = (gate(fed[name] + _affine(hidden, weights[name], biases.get(name))) for name in "zr")
            new = activate(fed["n"] + _affine(reset * hidden, weights["n"], biases.get("n")))
        return ((1 - update) * new + update * hidden,)


@dataclass(frozen=True)
class Lstm(Cell):
    """`layout` orders the input (i), output (o), forget (f) and cell (g) gates; `peepholes` are always "iof".

    The activations are for the first three gates, for the cell gate, and for the cell state on its way out.
    """

    peepholes: Value | None = None
    layout: str = "iofg"
    couples_gates: bool = False  # Whether it forgets just as much as it takes in.
    peeps_at_new_state: bool = True  # What the output gate's peephole sees: ONNX says the new state, WebNN the old.

    gate_count = 4
    state_count = 2

    def step(self, projected: Value, states: States) -> States:
        (hidden, cell), (gate, activate, activate_state) = states, self.activations
        total = self._by_gate(projected + _affine(hidden, self.recurrent_weight, self.recurrent_bias), self.layout, 1)
        peepholes = {} if self.peepholes is None else self._by_gate(self.peepholes, "iof", 0)

        def opening(name: str, seen: Value) -> Value:
            return gate(total[name] + peepholes[name] * seen if peepholes else total[name])

        taken = opening("i", cell)
        new = (1 - taken if self.couples_gates else opening("f", cell)) * cell + taken * activate(total["g"])
        return opening("o", new if self.peeps_at_new_state else cell) * activate_state(new), new


def run_layer(
    cells: Sequence[Cell],
    backward: Sequence[bool],
    x: Value,
    initial: Sequence[Value | None],
    lengths: Value | None = None,
) -> tuple[Value, list[Value]]:
    """Run one cell for each direction over `x`, which is [steps, batch, inputs].

    Initial states are [directions, batch, hidden], and zero where absent. Returns the outputs as [steps, directions,
    batch, hidden], and the final states. Steps beyond a row's length give zeros and leave its states alone.
    """
    zeros = x.builder.broadcast(x.builder.constant(0, x.dtype), (len(cells), x.shape[1], cells[0].hidden_size))
    starts = zip(*(shapes.unstack(zeros if state is None else state, len(cells)) for state in initial))
    runs = [_run(cell, x, states, is_backward, lengths) for cell, states, is_backward in zip(cells, starts, backward)]
    sequences, *finals = zip(*runs)
    return shapes.concat(sequences, 1), [shapes.stack(states, 0) for states in finals]


def _run(cell: Cell, x: Value, states: States, backward: bool, lengths: Value | None) -> list[Value]:
    """The outputs as [steps, 1, batch, hidden], and then the final states."""
    builder, (steps, batch) = x.builder, x.shape[:2]
    states, projected = cell.checked(states, batch), cell.project(x)
    limits = None if lengths is None else shapes.reshape(cast(lengths, INT64), [batch, 1])

    def step(index: Value, current: list[Value]) -> loops.Round:
        time = builder.sizes(steps - 1) - index if backward else index
        new = cell.step(loops.row_of(projected, time), tuple(current))
        output = new[0] if limits is None else where(limits > time, new[0], 0)
        kept = new if limits is None else [where(limits > time, *pair) for pair in zip(new, current)]
        return loops.Round(kept, [shapes.unsqueeze(output, [0])])

    loop = loops.Loop(builder, step, [(states[0].dtype, (1, *states[0].shape))])
    *finals, sequence = loop.times(steps, states)
    return [shapes.reverse(sequence, [0]) if backward else sequence, *finals]


def _affine(x: Value, weight: Value, bias: Value | None) -> Value:
    product = matmul(x, shapes.transpose(weight, [1, 0]))
    if bias is None:
        return product
    problem = f"a bias of {list(bias.shape)} does not fit a weight of {list(weight.shape)}"
    return product + x.builder.conform(bias, weight.shape[:1], problem)

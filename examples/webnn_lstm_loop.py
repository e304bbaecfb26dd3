"""A stateful loop: one LSTM step, dispatched again and again on the states that it has just written."""

import sys

import numpy as np

import niello
from niello.webnn import MLContext, MLGraph, MLGraphBuilder, MLTensor, ml

STEPS, INPUTS, HIDDEN = 50, 8, 32


def build_step(context: MLContext, weight: np.ndarray, recurrent_weight: np.ndarray) -> MLGraph:
    builder = MLGraphBuilder(context)
    x = builder.input("x", data_type="float32", shape=[1, INPUTS])
    hidden = builder.input("hidden", data_type="float32", shape=[1, HIDDEN])
    cell = builder.input("cell", data_type="float32", shape=[1, HIDDEN])
    weights = builder.constant(weight), builder.constant(recurrent_weight)
    hidden, cell = builder.lstm_cell(x, *weights, hidden, cell, HIDDEN)
    return builder.build({"hidden": hidden, "cell": cell}, label="step")


def zero_states(context: MLContext) -> dict[str, MLTensor]:
    return {name: context.create_tensor("float32", [1, HIDDEN], readable=True) for name in ("hidden", "cell")}


def with_numpy(sequence: np.ndarray, weight: np.ndarray, recurrent_weight: np.ndarray) -> np.ndarray:
    hidden = cell = np.zeros((1, HIDDEN))
    for x in sequence:
        *gates, candidate = np.split(x @ weight.T + hidden @ recurrent_weight.T, 4, axis=1)
        taken, shown, kept = 1 / (1 + np.exp(-np.array(gates)))
        cell = kept * cell + taken * np.tanh(candidate)
        hidden = shown * np.tanh(cell)
    return hidden


def main(device: str = "cpu") -> None:
    rng = np.random.default_rng(0)
    sequence = rng.standard_normal((STEPS, 1, INPUTS), np.float32)
    weights = [0.2 * rng.standard_normal((4 * HIDDEN, size), np.float32) for size in (INPUTS, HIDDEN)]

    with ml.create_context(device_type=device) as context, niello.trace() as trace:
        step = build_step(context, *weights)
        x = context.create_tensor(data_type="float32", shape=[1, INPUTS], writable=True)
        # A dispatch may not write a tensor that it reads, so two sets of states take turns.
        states, next_states = zero_states(context), zero_states(context)
        for item in sequence:
            context.write_tensor(x, item)
            context.dispatch(step, {"x": x, **states}, next_states)
            states, next_states = next_states, states
        hidden = context.read_tensor(states["hidden"])

    np.testing.assert_allclose(hidden, with_numpy(sequence, *weights), atol=1e-5)
    print(f"{STEPS} steps in {trace.submissions} submission; the hidden state begins {hidden[0, :3]}")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""RNN, GRU and LSTM, which are loops."""

import numpy as np
import pytest
from onnx_models import assert_close, floats, model_of, node, session_of

import niello

FEATURES = 5
LAYERS = {
    "RNN": ("RNN", 1, {}),
    "GRU": ("GRU", 3, {}),
    "GRU that resets late": ("GRU", 3, {"linear_before_reset": 1}),
    "LSTM": ("LSTM", 4, {}),
}


def layer(name, hidden, direction="forward", steps="steps", has_lengths=False, feeds_weights=False):
    """The model, and a function from the number of steps and the batch to feeds."""
    (op_type, gates, options), count = LAYERS[name], 1 + (direction == "bidirectional")
    rows, states = gates * hidden, ["h", "c"][: 1 + (op_type == "LSTM")]
    weights = {"w": floats(count, rows, FEATURES) / 3, "r": floats(count, rows, hidden) / hidden}
    weights["b"] = floats(count, 2 * rows)
    inputs = {"x": (np.float32, [steps, "batch", FEATURES]), **({"n": (np.int32, ["batch"])} if has_lengths else {})}
    inputs |= dict.fromkeys(states, (np.float32, [count, "batch", hidden])) | (weights if feeds_weights else {})
    names = f"x w r b {'n' if has_lengths else '_'} {' '.join(states)}", " ".join(["y", *(f"last_{x}" for x in states)])
    recurrent = node(op_type, *names, hidden_size=hidden, direction=direction, **options)

    def feeds(steps, batch):
        every = {"x": floats(steps, batch, FEATURES), "n": np.int32(steps - np.arange(batch) * 2 % steps), **weights}
        every |= {name: floats(count, batch, hidden, seed=k) for k, name in enumerate(states)}
        return {name: every[name] for name in inputs}

    return model_of([recurrent], inputs, None if feeds_weights else weights), feeds


def check(device, model, feeds):
    loaded, session = niello.load(model, device=device), session_of(model)
    loaded.run(feeds(2, 2))
    for steps, batch in [(7, 3), (1, 1), (300, 1), (4, 17)]:
        with niello.trace() as trace:
            results = loaded.run(feeds(steps, batch))
        for actual, expected in zip(results.values(), session.run(None, feeds(steps, batch)), strict=True):
            assert_close(actual, expected)
        assert not trace.compiled
        assert len(trace.launches) < 40


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("name", LAYERS)
def test_a_new_length_compiles_nothing(name, device):
    check(device, *layer(name, 33, "bidirectional", has_lengths=True))


@pytest.mark.parametrize(("hidden", "direction"), [(1, "reverse"), (64, "forward")])
@pytest.mark.parametrize("name", LAYERS)
def test_the_weights_may_be_fed(name, hidden, direction):
    check("cpu", *layer(name, hidden, direction, feeds_weights=True))


def test_a_fixed_length_does_not_change_the_size_of_the_plan():
    short, long = (niello.load(layer("LSTM", 16, steps=steps)[0]) for steps in (10, 10_000))
    assert len(short.signatures) == len(long.signatures)


@pytest.mark.parametrize("name", LAYERS)
def test_the_products_with_the_input_are_done_once(name):
    model, feeds = layer(name, 48)
    with niello.trace() as trace:
        niello.load(model).run(feeds(50, 2))
    assert [launch.runs for launch in trace.launches if launch.solver == "matmul"] == [1]
    assert {launch.runs for launch in trace.launches if launch.solver == "gates"} == {50}

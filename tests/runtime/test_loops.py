"""How loops run: in one native call that Ctrl-C can end, and with a trace that stays small."""

import textwrap
import threading

import numpy as np
import pytest
from onnx_models import graph_of, model_of, node
from processes import run_script

import niello

INDEX, FLAG, NUMBER = (np.int64, []), (bool, []), (np.float64, [])


def counting():
    nodes = [node("Add", "s x", "next"), node("Identity", "going", "again")]
    body = graph_of(nodes, {"i": INDEX, "going": FLAG, "s": NUMBER}, outputs="again next")
    return model_of([node("Loop", "rounds _ x", body=body)], {"rounds": INDEX, "x": NUMBER})


def sized_by_data():
    """Each round makes a tensor as long as its own element of `lengths`, and gives 1 over that."""
    nodes = [
        node("Gather", "lengths i", "length"),
        node("Unsqueeze", "length first", "shape"),
        node("ConstantOfShape", "shape", "zeros"),
        node("CumSum", "zeros axis", "stored"),
        node("Softmax", "stored", "shares"),
        node("ReduceMax", "shares", "share", keepdims=0),
        node("Identity", "going", "again"),
    ]
    body = graph_of(nodes, {"i": INDEX, "going": FLAG}, outputs="again share")
    return model_of(
        [node("Loop", "rounds _", body=body)],
        {"rounds": INDEX, "lengths": (np.int64, ["n"])},
        {"first": [0], "axis": 0},
    )


@pytest.mark.parametrize(("device", "rounds"), [("cpu", 1_000_000), ("gpu", 50), ("reference", 50)])
def test_a_trace_has_one_launch_for_all_the_runs_of_a_step(device, rounds):
    model = niello.load(counting(), device=device)
    with niello.trace() as trace:
        assert model.run({"rounds": rounds, "x": 1.0})["y"] == rounds + 1
    assert len(trace.launches) < 12 and max(launch.runs for launch in trace.launches) == rounds
    assert device != "cpu" or trace.submissions <= 3


def test_sizes_inside_a_loop_need_no_turn_in_python():
    model, lengths = niello.load(sized_by_data()), np.random.default_rng(0).integers(1, np.arange(2, 20_000, 7))
    with niello.trace() as trace:
        shares = model.run({"rounds": len(lengths), "lengths": lengths})["y"]
    np.testing.assert_allclose(shares, 1 / lengths, rtol=1e-5)
    assert trace.submissions <= 3


@pytest.mark.parametrize(
    ("lengths", "error"), [([3, -4], niello.ShapeError), ([3, 2**62], MemoryError), ([3], IndexError)]
)
def test_a_round_that_fails_leaves_the_model_usable(lengths, error):
    model = niello.load(sized_by_data())
    with pytest.raises(error):
        model.run({"rounds": 2, "lengths": lengths})
    assert model.run({"rounds": 2, "lengths": [2, 4]})["y"].tolist() == [0.5, 0.25]


def test_rounds_that_no_one_plan_suits_are_refused():
    nodes = [node("Add", "s x", "next"), node("Less", "i last", "again")]
    body = graph_of(nodes, {"i": INDEX, "going": FLAG, "s": (np.float64, ["m"])}, outputs="again next")
    model = model_of(
        [node("Loop", "_ on one", body=body)], {"x": np.ones(3), "last": INDEX}, {"on": True, "one": [1.0]}
    )
    with pytest.raises(niello.UnsupportedError, match="cannot run with the sizes"):
        niello.load(model).run({"x": np.ones(3), "last": 2})


@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_ends_an_endless_loop_while_other_callers_get_their_turns(tmp_path, threads):
    (path := tmp_path / "model.onnx").write_bytes(counting().SerializeToString())
    script = f"""
        import os, signal, sys, threading, time, niello
        model = niello.load(sys.argv[1], threads={threads})
        short = lambda: print(model.run({{"rounds": 9, "x": 1.0}})["y"])
        short()
        threading.Timer(0.2, lambda: (short(), os.kill(os.getpid(), signal.SIGINT))).start()
        try:
            model.run({{"rounds": 2**62, "x": 1.0}})
        except KeyboardInterrupt:
            short()
    """
    assert run_script(textwrap.dedent(script), path).split() == ["10.0"] * 3


def test_callers_may_share_a_loop():
    model, totals = niello.load(counting(), threads=1), {}

    def call(x):
        totals[x] = [float(model.run({"rounds": 100_000, "x": float(x)})["y"]) for _ in range(5)]

    threads = [threading.Thread(target=call, args=(x,)) for x in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert totals == {x: [100_001.0 * x] * 5 for x in range(4)}

"""Branches, loops and sequences."""

import numpy as np
import pytest
from onnx_models import assert_matches_onnxruntime, declare, floats, graph_of, model_of, node, on_each_device

import niello

ROWS = (np.float32, ["n", 3])
INDEX, FLAG = (np.int64, []), (bool, [])


def body_of(nodes, state, outputs):
    return graph_of(nodes, {"i": INDEX, "going": FLAG, **state}, outputs=outputs)


def either_way(x):
    return [{"x": x, "flag": np.array(flag)} for flag in (True, False, True)]


@on_each_device
@pytest.mark.parametrize("other", [node("Abs", "x", "b"), node("Concat", "x x", "b", axis=0)], ids=["alike", "longer"])
def test_an_if_on_data_follows_each_input(device, other):
    branch = node("If", "flag", then_branch=graph_of([node("Neg", "x", "a")]), else_branch=graph_of([other]))
    model = model_of([branch], {"x": ROWS, "flag": FLAG})
    assert_matches_onnxruntime(model, device, *either_way(floats(2, 3)), *either_way(floats(5, 3)))


def test_a_branch_that_is_not_taken_need_not_fit_the_sizes():
    squeezed = graph_of([node("Squeeze", "x zero", "a")])
    summed = graph_of([node("ReduceSum", "x zero", "b", keepdims=0)])
    branch = node("If", "flag", then_branch=squeezed, else_branch=summed)
    model = model_of([branch], {"x": ROWS, "flag": FLAG}, {"zero": [0]})
    assert_matches_onnxruntime(model, "reference", *either_way(floats(1, 3)), either_way(floats(4, 3))[1])


@on_each_device
@pytest.mark.parametrize("limit", ["most", "_"])
def test_a_loop_stops_on_a_condition_and_stacks_its_rounds(device, limit):
    nodes = [node("Add", "s s", "next"), node("Less", "next bound", "again"), node("Mul", "x next", "row")]
    body = body_of(nodes, {"s": (np.float32, [])}, "again next row")
    inputs = {"x": ROWS, "most": INDEX, "bound": (np.float32, [])}
    model = model_of([node("Loop", f"{limit} on one", "y rows", body=body)], inputs, {"on": True, "one": np.float32(1)})
    cases = [(2, 3, 100), (1, 50, 100), (4, 9, 0)]
    feeds = [{"x": floats(n, 3), "most": np.array(most), "bound": np.array(top, np.float32)} for n, most, top in cases]
    assert_matches_onnxruntime(model, device, *feeds)


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("rounds", [1, 2, 7, 8, 100])
def test_a_loop_that_stops_on_a_condition_runs_its_body_once_a_round(device, rounds):
    nodes = [node("Cos", "s", "next", name="work"), node("Less", "i last", "again"), node("Identity", "s", "row")]
    loop = node("Loop", "_ on x", "y rows", body=body_of(nodes, {"s": ROWS}, "again next row"))
    model = model_of([loop], {"x": ROWS, "last": INDEX}, {"on": True})
    with niello.trace() as trace:
        assert_matches_onnxruntime(model, device, {"x": floats(2, 3), "last": np.array(rounds - 1)})
    assert sum(launch.runs for launch in trace.launches if any("work" in op for op in launch.ops)) == rounds


@on_each_device
def test_a_loop_may_not_run_at_all(device):
    body = body_of([node("Add", "s x", "next"), node("Identity", "going", "again")], {"s": ROWS}, "again next")
    model = model_of([node("Loop", "most on x", body=body)], {"x": ROWS, "most": INDEX, "on": FLAG})
    cases = [(0, True), (3, False), (3, True), (-2, True)]
    feeds = [{"x": floats(2, 3), "most": np.array(most), "on": np.array(on)} for most, on in cases]
    assert_matches_onnxruntime(model, device, *feeds)


@on_each_device
def test_a_scan_takes_any_length_without_compiling(device):
    nodes = [node("Add", "s row", "next"), node("Neg", "next", "out")]
    body = graph_of(nodes, {"s": floats(3), "row": floats(3)}, outputs="next out")
    options = {"num_scan_inputs": 1, "scan_input_directions": [1], "scan_output_axes": [1]}
    model = model_of([node("Scan", "start x", "y z", body=body, **options)], {"x": ROWS}, {"start": floats(3)})
    assert_matches_onnxruntime(model, device, {"x": floats(4, 3)}, {"x": floats(1, 3)})
    loaded = niello.load(model, device=device)
    loaded.run({"x": floats(2, 3)})
    with niello.trace() as trace:
        assert loaded.run({"x": floats(2000, 3)})["z"].shape == (3, 2000)
    assert not trace.compiled


def test_loops_and_branches_nest():
    twice, less = graph_of([node("Add", "t t", "a")]), graph_of([node("Sub", "t x", "b")])
    choice = [node("Less", "j one", "early"), node("If", "early", "u", then_branch=twice, else_branch=less)]
    inner = graph_of([*choice, node("Identity", "on", "more")], {"j": INDEX, "on": FLAG, "t": ROWS}, outputs="more u")
    nodes = [node("Loop", "i _ s", "next", body=inner), node("Identity", "going", "again"), node("Neg", "next", "row")]
    outer = body_of(nodes, {"s": ROWS}, "again next row")
    model = model_of([node("Loop", "four _ x", "y z", body=outer)], {"x": ROWS}, {"one": 1, "four": 4})
    assert_matches_onnxruntime(model, "cpu", {"x": floats(2, 3)})


def growing(condition):
    nodes = [node("Concat", "s x", "next", axis=0), condition]
    body = body_of(nodes, {"s": (np.float32, ["m", 3])}, "again next")
    return model_of([node("Loop", "most _ x", body=body)], {"x": floats(2, 3), "most": INDEX}, {"four": 4})


@on_each_device
@pytest.mark.parametrize("condition", [node("Identity", "going", "again"), node("Less", "i four", "again")])
def test_a_loops_state_may_grow(device, condition):
    feeds = [{"x": floats(2, 3), "most": np.array(most)} for most in (3, 0, 1, 500)]
    assert_matches_onnxruntime(growing(condition), device, *feeds)


@on_each_device
@pytest.mark.parametrize("declared", [ROWS, floats(2, 3)], ids=["free", "fixed"])
def test_the_length_of_a_growing_state_may_steer_its_loop(device, declared):
    early, late = graph_of([node("Neg", "x", "a")]), graph_of([node("Add", "x x", "b")])
    nodes = [node("Size", "s", "n"), node("Less", "n half", "is_early"), node("Less", "n all", "again")]
    nodes += [
        node("If", "is_early", "new", then_branch=early, else_branch=late),
        node("Concat", "s new", "next", axis=0),
    ]
    loop = node("Loop", "most on x", body=body_of(nodes, {"s": (np.float32, ["m", 3])}, "again next"))
    model = model_of([loop], {"x": declared}, {"half": 20, "all": 40, "most": 1000, "on": True})
    assert_matches_onnxruntime(model, device, *({"x": floats(n, 3)} for n in ((2, 1, 50) if declared is ROWS else [2])))


@on_each_device
@pytest.mark.parametrize(("outputs", "lengths"), [("a b", [2, 5]), ("a b rows", [2])])
def test_states_whose_sizes_have_other_names_may_swap(device, outputs, lengths):
    nodes = [node("Less", "i two", "again"), node("Neg", "t", "next_s"), node("Identity", "s", "next_t")]
    results = "again next_s next_t" + " row" * ("rows" in outputs)
    inputs = {"s": ROWS, "t": (np.float32, ["m", 3])}
    loop = node("Loop", "_ on x w", outputs, body=body_of([*nodes, node("Abs", "s", "row")], inputs, results))
    model = model_of([loop], dict(zip("xw", inputs.values())), {"two": 2, "on": True})
    assert_matches_onnxruntime(model, device, *({"x": floats(2, 3), "w": floats(m, 3, seed=1)} for m in lengths))


@on_each_device
def test_a_loop_collects_a_list_of_tensors(device):
    steps = [node("SequenceAt", "parts i", "part"), node("Neg", "part", "negated")]
    steps += [node("SequenceInsert", "list negated zero", "longer"), node("Identity", "going", "again")]
    body = body_of(steps, {}, "again longer")
    body.input.add(name="list").type.sequence_type.elem_type.tensor_type.elem_type = 1
    nodes = [
        node("SplitToSequence", "x", "parts", keepdims=0),
        node("SequenceLength", "parts", "count"),
        node("SequenceEmpty", "", "empty"),
        node("Loop", "count _ empty", "all", body=body),
        node("ConcatFromSequence", "all", axis=-1, new_axis=1),
    ]
    model = model_of(nodes, {"x": ROWS}, {"zero": 0})
    assert_matches_onnxruntime(model, device, {"x": floats(3, 3)}, {"x": floats(2, 3)})


def test_sequences_are_split_mapped_and_erased():
    body = graph_of([node("Mul", "a b", "c")], {"a": ROWS, "b": floats(3)})
    body.output[0].CopyFrom(declare("c", ROWS))
    nodes = [
        node("SplitToSequence", "x two", "parts"),
        node("SequenceErase", "parts back", "fewer"),
        node("SequenceMap", "fewer w", "scaled", body=body),
        node("ConcatFromSequence", "scaled", axis=0),
    ]
    model = model_of(nodes, {"x": floats(7, 3)}, {"two": 2, "back": -3, "w": floats(3)})
    assert_matches_onnxruntime(model, "reference", {"x": floats(7, 3)})


@pytest.mark.parametrize(
    ("last", "error", "words"),
    [
        (node("Identity", "list"), niello.UnsupportedError, "output 'y'"),
        (node("Neg", "list"), TypeError, "where a tensor is needed"),
        (node("SequenceLength", "x"), TypeError, "cannot be a tensor"),
        (node("SequenceAt", "list two"), niello.ShapeError, "position 2 is out of range"),
    ],
)
def test_a_misused_sequence_is_reported(last, error, words):
    with pytest.raises(error, match=words):
        niello.load(model_of([node("SequenceConstruct", "x x", "list"), last], {"x": ROWS}, {"two": 2}))

"""Random numbers, and the operators that sort."""

import pickle

import numpy as np
import pytest
from onnx_models import (
    assert_close,
    assert_matches_onnxruntime,
    check_operator,
    compute,
    floats,
    graph_of,
    model_of,
    node,
    on_each_device,
    one_operator,
    run,
)
from scipy import stats

import niello

MANY = {"x": np.zeros((100, 200), np.float32)}


@pytest.mark.parametrize(
    ("op_type", "attributes", "distribution"),
    [
        ("RandomUniformLike", {"low": -1.0, "high": 3.0}, stats.uniform(-1, 4)),
        ("RandomNormalLike", {"mean": 2.0, "scale": 0.5}, stats.norm(2, 0.5)),
    ],
)
def test_random_numbers_follow_their_distribution_and_their_seed(op_type, attributes, distribution):
    drawn = compute("cpu", op_type, MANY, seed=1.0, **attributes)
    assert stats.kstest(drawn.ravel(), distribution.cdf).pvalue > 0.001
    assert_close(drawn, compute("reference", op_type, MANY, seed=1.0, **attributes))
    other = compute("reference", op_type, MANY, seed=2.0, **attributes)
    assert abs(np.corrcoef(drawn.ravel(), other.ravel())[0, 1]) < 0.03


@on_each_device
def test_each_node_and_each_round_draws_its_own_numbers(device):
    nodes = [node("RandomUniform", "", name, shape=[5], dtype=11) for name in "ab"] + [node("Identity", "on", "again")]
    body = graph_of(nodes, {"i": np.array(0), "on": np.array(True)}, outputs="again a b")
    model = model_of([node("Loop", "rounds _", "y z", body=body)], {"rounds": np.array(4)})
    assert np.unique(run(model, {"rounds": np.array(4)}, device)).size == 40


@on_each_device
def test_each_run_draws_anew_and_a_seed_repeats_them_after_loading(device):
    nodes = [node("RandomNormalLike", "x", "free"), node("RandomNormalLike", "x", "seeded", seed=3.0)]
    model = niello.load(model_of(nodes, MANY, outputs="free seeded"), device=device)
    assert [info.name for info in model.inputs] == ["x"]
    twin = pickle.loads(pickle.dumps(model))
    first, second, *again = (each.run(MANY) for each in (model, model, twin, twin))
    for name, later in [("free", second), ("free", again[0]), ("seeded", second)]:
        assert abs(np.corrcoef(first[name].ravel(), later[name].ravel())[0, 1]) < 0.05
    for earlier, later in zip((first, second), again):
        assert_close(later["seeded"], earlier["seeded"], 0, 0)


def test_choices_follow_their_chances():
    chances = np.array([[0.1, 0.0, 0.6, 0.3]], np.float32)
    heads = compute("reference", "Bernoulli", {"x": chances.repeat(20000, 0)}, seed=0.0)
    np.testing.assert_allclose(heads.mean(0), chances[0], atol=0.015)
    picks = compute("reference", "Multinomial", {"x": np.log(chances + 1e-30)}, sample_size=20000, seed=0.0)
    np.testing.assert_allclose(np.bincount(picks[0]) / 20000, chances[0], atol=0.015)


def test_dropout_in_training_scales_what_it_keeps():
    feeds = {"x": floats(100, 200), "ratio": np.array(0.75, np.float32), "training": np.array(True)}
    y, kept = run(one_operator("Dropout", feeds, outputs="y kept", seed=0), feeds, "cpu")
    assert kept.mean() == pytest.approx(0.25, abs=0.015)
    assert_close(y, feeds["x"] * kept * 4)


@on_each_device
def test_top_k_takes_its_count_as_data(device):
    model = one_operator("TopK", {"x": (np.float32, ["n", "m"]), "k": (np.int64, [1])}, outputs="y at", largest=0)
    feeds = [{"x": floats(3, m).round(), "k": np.array([k])} for m, k in [(9, 4), (40, 40), (5, 1)]]
    assert_matches_onnxruntime(model, device, *feeds)


@pytest.mark.parametrize("options", [{"sorted": 0}, {"axis": 0}, {"axis": 0, "sorted": 0}])
def test_unique(options):
    check_operator("reference", "Unique", {"x": floats(40, 2).round()}, outputs="y first inverse counts", **options)


@on_each_device
def test_non_max_suppression_of_many_boxes(device):
    feeds = {"boxes": floats(2, 60, 4), "scores": floats(2, 3, 60)}
    limits = {"most": [2**63 - 1], "overlap": np.float32([0.2]), "lowest": np.float32([-0.5])}
    check_operator(device, "NonMaxSuppression", feeds, limits)

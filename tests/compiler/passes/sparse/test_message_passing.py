"""Gather, map and scatter-reduce by an index, spelled in ONNX, against plain NumPy."""

import numpy as np
import onnx.parser
import pytest

import niello

HEADER = '<ir_version: 9, opset_import: ["" : 18]>'
INPUTS = "float[n, f] x, int64[2, e] edges, float[e] w"
EDGES = """
    source = Gather(edges, zero)
    target = Gather(edges, one)
    column = Unsqueeze(target, last)
    shape = Shape(x)
    blank = ConstantOfShape(shape)
    weights = Unsqueeze(w, last)
    features = Gather(x, source)
"""


def load(body, features="f", device="cpu"):
    constants = "<int64 zero = {0}, int64 one = {1}, int64[1] last = {-1}>"
    text = f"{HEADER} g ({INPUTS}) => (float[n, f] y) {constants} {{ {EDGES} {body} }}"
    return niello.load(onnx.parser.parse_model(text.replace(", f]", f", {features}]")), device=device)


def weighted(reduction):
    return f"""
        messages = Mul(features, weights)
        reduced = ScatterND<reduction = "{reduction}">(blank, column, messages)
        y = Relu(reduced)
    """


def feeds_for(rng, n, e, f):
    edges = rng.integers(0, n, (2, e))
    return {"x": rng.standard_normal((n, f), np.float32), "edges": edges, "w": rng.random(e, np.float32)}


def expected(feeds, ufunc=np.add):
    result, (source, target) = np.zeros_like(feeds["x"]), feeds["edges"]
    ufunc.at(result, target, feeds["x"][source] * feeds["w"][:, None])
    return np.maximum(result, 0)


@pytest.mark.parametrize(("reduction", "ufunc", "features"), [("add", np.add, "f"), ("max", np.maximum, 70)])
def test_messages_are_reduced_without_being_stored(rng, reduction, ufunc, features):
    model = load(weighted(reduction), features)
    for n, e, f in [(50, 400, 70), (3000, 20000, 70), (5, 0, 70), (1, 1, 70), *[(9, 30, 3)] * (features == "f")]:
        feeds = feeds_for(rng, n, e, f)
        np.testing.assert_allclose(model.run(feeds)["y"], expected(feeds, ufunc), rtol=1e-5, atol=1e-5)
    wide = [kernel for kernel in model.explain().kernels if f", {features}]" in kernel.output]
    assert [(kernel.solver, kernel.output) for kernel in wide] == [("spmm_pull", f"float32[n, {features}]")]


@pytest.mark.parametrize(("reduction", "ufunc", "width"), [("add", np.add, 2), ("max", np.maximum, 3)])
def test_a_narrowing_product_moves_before_a_sum_but_not_before_a_maximum(rng, reduction, ufunc, width):
    text = f"""{HEADER} g (float[n, 3] x, int64[2, e] edges, float[e] w) => (float[n, 2] y)
        <int64 zero = {{0}}, int64 one = {{1}}, int64[1] last = {{-1}}, float[3, 2] matrix = {{1, -2, 3, 4, -5, 6}}> {{
        {EDGES} {weighted(reduction).replace("Relu(reduced)", "MatMul(reduced, matrix)")} }}"""
    model, feeds = niello.load(onnx.parser.parse_model(text)), feeds_for(rng, 30, 100, 3)
    reduced, (source, target) = np.zeros_like(feeds["x"]), feeds["edges"]
    ufunc.at(reduced, target, feeds["x"][source] * feeds["w"][:, None])
    np.testing.assert_allclose(model.run(feeds)["y"], reduced @ [[1, -2], [3, 4], [-5, 6]], rtol=1e-5, atol=1e-5)
    assert [x.output for x in model.explain().kernels if x.solver == "spmm_pull"] == [f"float32[n, {width}]"]


@pytest.mark.parametrize("features", [0, 3])
def test_heads_of_narrow_or_no_features(rng, features):
    text = f"""{HEADER} g (float[n, 4, {features}] x, int64[e] source, int64[e, 1] target, float[e, 4, 1] w)
        => (float[n, 4, {features}] y) {{
        features = Gather(x, source)
        messages = Mul(features, w)
        y = ScatterND<reduction = "add">(x, target, messages) }}"""
    x, w = rng.random((5, 4, features), np.float32), rng.random((9, 4, 1), np.float32)
    source, target = rng.integers(0, 5, (2, 9))
    feeds = {"x": x, "source": source, "target": target[:, None], "w": w}
    actual, wanted = niello.load(onnx.parser.parse_model(text)).run(feeds)["y"], x.copy()
    np.add.at(wanted, target, x[source] * w)
    np.testing.assert_allclose(actual, wanted, rtol=1e-5, strict=True)


def test_a_pattern_is_kept_while_the_edges_are_the_same_and_never_served_stale(rng):
    model, feeds = load(weighted("add")), feeds_for(rng, 40, 300, 8)

    def solvers():
        with niello.trace() as trace:
            np.testing.assert_allclose(model.run(feeds)["y"], expected(feeds), rtol=1e-5, atol=1e-5)
        return {launch.solver for launch in trace.launches}

    assert "pattern" in solvers()
    feeds["x"] += 1
    feeds["w"] *= 2
    feeds["edges"] = feeds["edges"].copy()
    assert solvers() == {"spmm_pull"}
    for row in (0, 1):
        feeds["edges"][row, 17] = (feeds["edges"][row, 17] + 1) % 40
        assert "pattern" in solvers()
    feeds["x"] = np.concatenate([feeds["x"], feeds["x"]])
    assert "pattern" in solvers()
    assert "spmm_pull" in str(model.explain(feeds))


@pytest.mark.parametrize("row", [0, 1])
@pytest.mark.parametrize("index", [40, -41, 2**32 + 1])
def test_an_index_out_of_range_raises_every_time(rng, row, index):
    model, feeds = load(weighted("add")), feeds_for(rng, 40, 300, 8)
    model.run(feeds)
    feeds["edges"][row, 5] = index
    for _ in range(2):
        with pytest.raises(IndexError, match=f"index {index} is out of range"):
            model.run(feeds)


def test_attention_along_edges_matches_the_reference(rng):
    body = """
        queries = Gather(x, target)
        products = Mul(features, queries)
        scores = ReduceMean(products, last)
        top = Slice(blank, start, last_one, last_one)
        largest = ScatterND<reduction = "max">(top, column, scores)
        shift = Gather(largest, target)
        shifted = Sub(scores, shift)
        exponentials = Exp(shifted)
        totals = ScatterND<reduction = "add">(top, column, exponentials)
        divisors = Gather(totals, target)
        shares = Div(exponentials, divisors)
        messages = Mul(features, shares)
        y = ScatterND<reduction = "add">(blank, column, messages)
    """
    body = "start = Constant<value_ints = [0]>() last_one = Constant<value_ints = [1]>()" + body
    feeds, model = feeds_for(rng, 200, 3000, 20), load(body)
    np.testing.assert_allclose(model.run(feeds)["y"], load(body, device="reference").run(feeds)["y"], atol=1e-5)
    assert not any("[e, f]" in kernel.output for kernel in model.explain().kernels)


def test_layers_that_each_drop_self_loops_share_one_pattern(rng):
    def layer(k, x):
        return f"""
            is_loop{k} = Equal(source, target)
            keep{k} = Not(is_loop{k})
            source{k} = Compress(source, keep{k})
            column{k} = Compress<axis = 0>(column, keep{k})
            messages{k} = Gather({x}, source{k})
            h{k} = ScatterND<reduction = "add">(blank, column{k}, messages{k})
        """

    feeds = feeds_for(rng, 20, 200, 8)
    source, target = feeds["edges"]
    adjacency = np.zeros((20, 20))
    np.add.at(adjacency, (target, source), source != target)
    model = load(layer(1, "x") + layer(2, "h1") + "y = Identity(h2)")
    for sorts in (1, 0):
        with niello.trace() as trace:
            np.testing.assert_allclose(model.run(feeds)["y"], adjacency @ adjacency @ feeds["x"], rtol=1e-4, atol=1e-4)
        assert [launch.solver for launch in trace.launches].count("pattern") == sorts

"""Control flow and sorting as any front end builds them, with the free sizes that StableHLO from JAX lacks."""

from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import niello
from niello.ir import scalar
from niello.ir.builder import Builder
from niello.ir.composites import control, indexing, reductions, shapes, sorting
from niello.ir.composites.elementwise import cast
from niello.runtime import devices

DEVICES = ["cpu", "gpu", "reference"]


class Built:
    def __init__(self, build, path=None):
        self.build, self.path, self.reads = build, path, 0

    def read(self, hints):
        self.reads += 1
        builder = Builder(hints)
        return builder.finish(self.build(builder)), [self.path] if self.path else []


def model_of(build, device="cpu"):
    return niello.Model(Built(build), devices.create(device))


def total(x):
    return shapes.reshape(reductions.reduce(x, scalar.ADD, range(x.rank)), ())


def collatz(builder):
    """Steps all elements until each has reached 1, and counts the odd ones that it meets."""
    start = builder.input("x", "int64", ["n"])

    def unfinished(x):
        return total(x - 1) > 0

    def step(state):
        x, count = state
        is_odd = (x & 1).equals(1) & (x > 1)
        odd = builder.sizes(indexing.nonzero(is_odd).shape[1])
        (count,) = control.if_else(odd > 0, lambda: [count + odd], lambda: [count])
        x = builder.map(scalar.SELECT, is_odd, 3 * x + 1, builder.map(scalar.MAX, x / 2, 1))
        return unfinished(x), [x, count]

    x, count = control.while_loop(unfinished(start), [start, builder.constant(0, "int64")], step)
    return {"ones": x, "odd": count}


@pytest.mark.parametrize("device", DEVICES)
def test_loop_with_a_branch_and_a_measured_size_inside(device):
    model = model_of(collatz, device)
    for values, odd in [([6], 2), ([1, 1], 0), ([7, 3, 4], 7), ([], 0)]:
        x = np.array(values, np.int64)
        result = model.run({"x": x})
        assert (result["ones"].tolist(), result["odd"], x.tolist()) == ([1] * len(values), odd, values)


def test_plan_with_regions_comes_back_from_the_cache(empty_cache):
    source = Built(collatz, Path(np.__file__))
    for _ in range(2):
        assert niello.Model(source, devices.create("cpu")).run({"x": np.array([7, 3, 4])})["odd"] == 7
    assert source.reads == 1


def test_regions_are_printed_and_explained():
    explanation = model_of(collatz).explain({"x": np.array([6])})
    assert "while(" in explanation.ir("graph")
    assert "  %" in explanation.ir("optimized").partition("switch(")[2]
    assert all(kernel.seconds is not None for kernel in explanation.kernels)


@pytest.mark.parametrize("device", DEVICES)
def test_branch_that_is_not_taken_meets_no_fault(device):
    def build(builder):
        x, at = builder.input("x", "float32", ["n"]), builder.input("at", "int64", [])
        branches = [lambda: [indexing.take(x, at, 0)], lambda: [total(x)]]
        return {"y": control.switch(cast(at >= builder.sizes(x.shape[0]), "int32") * 7, branches)[0]}

    model, x = model_of(build, device), np.array([1, 2, 4], np.float32)
    assert [model.run({"x": x, "at": at})["y"] for at in (1, 3)] == [2, 7]


def test_branches_must_agree():
    def build(builder):
        x = builder.input("x", "float32", [2])
        return {"y": control.if_else(total(x) > 0, lambda: [x], lambda: [total(x)])[0]}

    with pytest.raises(niello.ShapeError, match=r"the branches must agree.*float32\[2\]"):
        model_of(build)


@pytest.mark.parametrize("device", DEVICES)
def test_sort_is_stable_with_any_length(device, rng):
    def build(builder):
        major, minor = builder.input("major", "int8", ["n", 3]), builder.input("minor", "float32", ["n", 3])
        order = sorting.argsort([major, sorting.descending(minor)], 0)
        return {"order": order, "sorted": sorting.reorder(minor, order, 0)}

    model = model_of(build, device)
    for length in (0, 1, 2, 3, 64, 1001):
        major = rng.integers(-2, 2, (length, 3), np.int8)
        minor = rng.choice(np.array([np.nan, -np.inf, -0.0, 0, 1, 2], np.float32), (length, 3))
        result = model.run({"major": major, "minor": minor})
        for column in range(3):
            keys = [(a, np.isnan(b), 0 if np.isnan(b) else -b) for a, b in zip(major[:, column], minor[:, column])]
            assert result["order"][:, column].tolist() == sorted(range(length), key=keys.__getitem__)
        np.testing.assert_array_equal(result["sorted"], np.take_along_axis(minor, result["order"], 0))


@pytest.mark.parametrize("largest", [0, 1])
def test_the_top_few_are_those_of_a_stable_sort(largest):
    header = (
        '<ir_version: 10, opset_import: ["" : 21]> g (float[m, n] x, int64[1] k) => (float[m, j] y, int64[m, j] at)'
    )
    model = niello.load(onnx.parser.parse_model(f"{header} {{ y, at = TopK<largest={largest}>(x, k) }}"))
    rising, rng = np.arange(500), np.random.default_rng(0)
    x = np.float32([rising, -rising, rising // 7, rng.integers(0, 9, 500), rng.standard_normal(500), 0 * rising])
    x[3, ::5] = np.nan
    order = np.argsort(-x if largest else x, stable=True)
    for count in (0, 1, 2, 37, 249, 251, 499, 500):
        np.testing.assert_array_equal(model.run({"x": x, "k": np.array([count])})["at"], order[:, :count])

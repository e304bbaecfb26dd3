"""Arithmetic on free sizes folds into expressions only while they stay small."""

import numpy as np
import pytest
from onnx_models import assert_matches_onnxruntime, floats, model_of, node

import niello

LONG = np.arange(-1, 999)
SIZE = [node("Shape", "x", "n")]
SQUARES = [node("Add", "n one", "s0"), *(node("Mul", f"s{k} s{k}", f"s{k + 1}") for k in range(30))]
CASES = {
    "Gather": [node("Gather", "x long")],
    "GatherElements": [node("GatherElements", "x long")],
    "GatherND": [node("Unsqueeze", "long one", "rows"), node("GatherND", "x rows")],
    "ScatterElements": [node("ScatterElements", "x long updates", reduction="add")],
    "Min": [*SIZE, node("Min", "long n")],
    "Mod": [*SIZE, node("Mod", "long n")],
    "Expand": [*SIZE, node("Shape", "long", "count"), node("Expand", "n count")],
    "Concat": [*SIZE, node("Concat", "long n", axis=0)],
    "sum of maxima": [
        *SIZE,
        node("Max", "short n", "each"),
        node("ReduceSum", "each", "sum"),
        node("Less", "sum long"),
    ],
    "product": [*SIZE, node("Sub", "n short", "each"), node("Mod", "each three", "rests"), node("ReduceProd", "rests")],
    "squares": [*SIZE, *SQUARES],
}
CONSTANTS = {"long": LONG, "short": np.arange(16), "updates": floats(1000), "one": [1], "three": [3]}


@pytest.mark.parametrize("name", CASES)
def test_kernels_stay_small(name):
    model = model_of(CASES[name], {"x": (np.float32, ["n"])}, CONSTANTS)
    assert_matches_onnxruntime(model, "cpu", {"x": floats(999)}, {"x": floats(1234)})
    assert sum(len(str(signature)) for signature in niello.load(model).signatures) < 10_000


def test_slice_of_many_joined_slices():
    """Its size is a sum of minima, each of which doubles the cases of a proof."""
    ends = {f"end{k}": [k] for k in range(2, 26)}
    nodes = [node("Slice", f"x zero {end}", f"to.{end}") for end in ends]
    nodes += [node("Concat", " ".join(f"to.{end}" for end in ends), "all", axis=0), node("Slice", "all zero end9")]
    model = model_of(nodes, {"x": (np.float32, ["n"])}, ends | {"zero": [0]})
    assert_matches_onnxruntime(model, "reference", {"x": floats(1)}, {"x": floats(30)})

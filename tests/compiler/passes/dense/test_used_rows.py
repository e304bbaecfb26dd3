import numpy as np
import pytest
from onnx_models import assert_matches_onnxruntime, floats, model_of, node

import niello
from niello.ir.primitives import Contract

LAYER = [
    node("MatMul", "x w", "p"),
    node("Add", "p x", "sum"),
    node("LayerNormalization", "sum scale", "n"),
    node("MatMul", "n w", "q"),
    node("Add", "q n", "z"),
]


def model_with(nodes, index, outputs=None):
    constants = {"w": floats(8, 8), "scale": floats(8), "index": np.array(index), "other": np.array(1)}
    return model_of([*LAYER, *nodes], {"x": (np.float32, ["batch", "length", 8])}, constants, outputs)


def rows_of_products(proto):
    nodes = [node for signature in niello.load(proto).signatures for node in signature.nodes]
    return [str(node.shape[0]) for node in nodes if isinstance(node.op, Contract)]


@pytest.mark.parametrize("index", [0, -1])
def test_only_the_token_that_is_used_is_computed(index):
    proto = model_with([node("Gather", "z index", axis=1)], index)
    assert rows_of_products(proto) == ["n0", "n0"]
    assert_matches_onnxruntime(proto, "cpu", {"x": floats(3, 7, 8)}, {"x": floats(1, 1, 8)})
    with pytest.raises(IndexError):
        niello.load(proto).run({"x": floats(3, 0, 8)})


@pytest.mark.parametrize(
    ("nodes", "outputs"),
    [
        ([node("Gather", "z index", axis=1)], "y n"),
        ([node("Gather", "z index", axis=1), node("Gather", "z other", "second", axis=1)], "y second"),
        ([node("Softmax", "z", "s", axis=1), node("Gather", "s index", axis=1)], "y"),
        ([node("Gather", "z index", axis=0)], "y"),
        ([node("Gather", "z index", axis=2)], "y"),
    ],
    ids=["an output on the way", "two tokens", "a reduction across tokens", "one batch", "one feature"],
)
def test_whatever_else_is_needed_is_still_computed(nodes, outputs):
    assert_matches_onnxruntime(model_with(nodes, 0, outputs), "cpu", {"x": floats(3, 7, 8)})

"""Builds small ONNX models, and compares what Niello makes of them with ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

import niello

on_each_device = pytest.mark.parametrize("device", ["cpu", "reference"])


def node(op_type, inputs, outputs="y", **attributes):
    """Names are separated by spaces, and `_` is an optional one that is left out."""
    inputs, outputs = ([name.strip("_") for name in names.split()] for names in (inputs, outputs))
    return helper.make_node(op_type, inputs, outputs, **attributes)


def declare(name, like):
    """`like` is an array, or a pair of a type and a shape in which free sizes are strings."""
    dtype, shape = like if isinstance(like, tuple) else (like.dtype, like.shape)
    return helper.make_tensor_value_info(name, code(dtype), shape)


def code(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def graph_of(nodes, inputs=None, constants=None, outputs=None):
    """The outputs are those of the last node, unless they are named."""
    names = outputs.split() if outputs else [name for name in nodes[-1].output if name]
    return helper.make_graph(
        nodes,
        "test",
        [declare(name, like) for name, like in (inputs or {}).items()],
        [onnx.ValueInfoProto(name=name) for name in names],
        [numpy_helper.from_array(np.asarray(values), name) for name, values in (constants or {}).items()],
    )


def model_of(nodes, inputs, constants=None, outputs=None, opset=19):
    graph = graph_of(nodes, inputs, constants, outputs)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def one_operator(op_type, feeds, constants=None, *, inputs=None, outputs="y", opset=19, **attributes):
    """Its inputs are the feeds and then the constants, unless `inputs` orders them."""
    inputs = inputs or " ".join([*feeds, *(constants or {})])
    return model_of([node(op_type, inputs, outputs, **attributes)], feeds, constants, opset=opset)


def run(model, feeds, device):
    return list(niello.load(model, device=device).run(feeds).values())


def compute(device, op_type, feeds, constants=None, **options):
    """The first result of one operator."""
    return run(one_operator(op_type, feeds, constants, **options), feeds, device)[0]


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def run_onnxruntime(model, feeds):
    return session_of(model).run(None, feeds)


def assert_close(actual, expected, rtol=1e-5, atol=1e-5):
    """Shapes and types must be equal, and so must all values but floats of 16 bits or more."""
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    if expected.dtype.itemsize == 1:
        np.testing.assert_array_equal(actual.astype(np.float32), expected.astype(np.float32))
    elif expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol, atol)
    elif expected.dtype.name == "bfloat16":
        np.testing.assert_allclose(actual.astype(np.float32), expected.astype(np.float32), rtol, atol)
    else:
        np.testing.assert_array_equal(actual, expected)


def assert_matches_onnxruntime(model, device, *feed_sets):
    loaded = niello.load(model, device=device)
    for feeds in feed_sets:
        for actual, expected in zip(loaded.run(feeds).values(), run_onnxruntime(model, feeds), strict=True):
            assert_close(actual, expected)


def check_operator(device, op_type, feeds, constants=None, **options):
    assert_matches_onnxruntime(one_operator(op_type, feeds, constants, **options), device, feeds)


def floats(*shape, dtype=np.float32, seed=0):
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape), dtype)

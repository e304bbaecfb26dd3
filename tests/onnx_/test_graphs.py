"""How a graph is put together: order, inputs and outputs, branches and functions."""

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_models import (
    assert_close,
    assert_matches_onnxruntime,
    declare,
    floats,
    graph_of,
    model_of,
    node,
    on_each_device,
    run,
)

import niello

X = floats(2, 3)


def with_functions(model, *functions):
    model.opset_import.append(helper.make_opsetid("local", 1))
    model.functions.extend(functions)
    return model


def function(name, inputs, nodes, **options):
    opsets = [helper.make_opsetid("", 19), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, inputs.split(), nodes[-1].output, nodes, opsets, **options)


def referring(caller, name, to):
    caller.attribute.add(name=name, ref_attr_name=to, type=onnx.AttributeProto.FLOAT)
    return caller


def test_nodes_may_come_in_any_order():
    branch = graph_of([node("Neg", "b", "inner")])
    nodes = [node("If", "flag", then_branch=branch, else_branch=branch), node("Add", "a x", "b"), node("Abs", "x", "a")]
    assert_close(run(model_of(nodes, {"x": X}, {"flag": True}, "y"), {"x": X}, "reference")[0], -(abs(X) + X))


@on_each_device
def test_outputs_may_be_inputs_constants_or_the_same_value(device):
    model = model_of([node("Neg", "x"), node("Identity", "y", "again")], {"x": X}, {"w": floats(4)}, "again w x y")
    loaded = niello.load(model, device=device)
    for _ in range(2):
        outputs = loaded.run({"x": X})
        assert list(outputs) == ["again", "w", "x", "y"]
        for result, expected in zip(outputs.values(), [-X, floats(4), floats(2, 3), -X]):
            assert_close(result, expected)
            result[...] = 0


def test_an_initializer_that_is_also_an_input_is_a_constant():
    model = model_of([node("Add", "x w")], {"x": X}, {"w": X})
    model.graph.input.append(declare("w", X))
    loaded = niello.load(model, device="reference")
    assert [spec.name for spec in loaded.inputs] == ["x"]
    assert_close(loaded.run({"x": X})["y"], X + X)


@on_each_device
def test_an_if_on_a_size_follows_each_input(device):
    squeezed, kept = graph_of([node("Squeeze", "x one", "squeezed")]), graph_of([node("Neg", "x", "kept")])
    nodes = [
        node("Shape", "x", "columns", start=1),
        node("Equal", "columns one", "is_single"),
        node("If", "is_single", then_branch=squeezed, else_branch=kept),
    ]
    model = model_of(nodes, {"x": (np.float32, ["n", "m"])}, {"one": [1]})
    assert_matches_onnxruntime(model, device, {"x": X}, {"x": floats(4, 1)}, {"x": floats(1, 5)})


@on_each_device
def test_a_models_own_functions_are_inlined(device):
    default = [helper.make_attribute("slope", 0.25)]
    leak = function("Leak", "a", [referring(node("LeakyRelu", "a", "b"), "alpha", "slope")], attribute_protos=default)
    inner_call = referring(node("Leak", "a", "b", domain="local"), "slope", "first")
    twice = function("Twice", "a low", [inner_call, node("Clip", "b low", "c")], attributes=["first"])
    nodes = [node("Twice", "x", "p", domain="local", first=0.5), node("Twice", "x low", "q", domain="local")]
    model = with_functions(model_of(nodes, {"x": X}, {"low": np.float32(-0.1)}, "p q"), leak, twice)
    p, q = run(model, {"x": X}, device)
    assert_close(p, np.where(X < 0, X / 2, X))
    assert_close(q, np.maximum(np.where(X < 0, X / 4, X), np.float32(-0.1)))


def test_a_function_may_not_call_itself():
    endless = function("Endless", "a", [node("Endless", "a", "b", domain="local")])
    with pytest.raises(niello.FormatError, match="calls itself"):
        niello.load(with_functions(model_of([node("Endless", "x", domain="local")], {"x": X}), endless))


def test_an_input_needs_a_rank():
    with pytest.raises(niello.UnsupportedError, match="input 'x': its rank"):
        niello.load(model_of([node("Neg", "x")], {"x": (np.float32, None)}))

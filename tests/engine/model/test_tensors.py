"""Tensors that stay on the device between runs."""

import copy
import pickle

import numpy as np
import pytest
from onnx_models import assert_close, floats, model_of, node

import niello

each_device = pytest.mark.parametrize("device", ["cpu", "gpu", "reference"])
F32 = np.float32


def appending(axis=1, device="cpu"):
    old, new = (["a", length] if axis else [length, "b"] for length in "pn")
    nodes = [node("Concat", "past new", "present", axis=axis), node("ReduceSum", "present", "total", keepdims=0)]
    return niello.load(model_of(nodes, {"past": (F32, old), "new": (F32, new)}, outputs="present total"), device=device)


def append(model, tensor, new):
    return model.run({"past": tensor, "new": new}, into={"present": tensor})


@each_device
@pytest.mark.parametrize("array", [floats(), floats(0, 3), floats(4, 3).T, np.arange(3, dtype=">i2"), np.eye(2) > 0])
def test_a_tensor_is_a_copy_of_its_array(device, array):
    source = array.copy("K")
    tensor = niello.Tensor(source, device)
    source[...] = tensor.numpy()[...] = 0
    assert (tensor.shape, tensor.dtype.name) == (array.shape, array.dtype.name)
    np.testing.assert_array_equal(np.asarray(tensor), array)


@each_device
def test_a_result_stays_on_the_device_for_another_model(device):
    negate, double = (
        niello.load(model_of([x], {"x": (F32, ["n"])}), device=device) for x in (node("Neg", "x"), node("Add", "x x"))
    )
    between, x = niello.Tensor(floats(0), device), floats(7)
    assert negate.run({"x": x}, into={"y": between})["y"] is between
    assert_close(double.run({"x": between})["y"], -2 * x)
    assert_close(between.numpy(), -x)


@each_device
def test_appends_along_changing_axes_and_reads_between_them(device):
    expected, models = floats(2, 0), [appending(axis, device) for axis in (0, 1)]
    tensor = niello.Tensor(expected, device)
    for turn, (axis, count) in enumerate([(1, 3), (1, 0), (1, 1), (0, 2), (1, 40), (0, 1), (0, 50)]):
        new = floats(*[count if k == axis else extent for k, extent in enumerate(expected.shape)], seed=turn)
        expected = np.concatenate([expected, new], axis)
        assert_close(models[axis].run({"past": tensor, "new": new})["present"], expected)
        assert_close(append(models[axis], tensor, new)["total"], expected.sum(), atol=1e-3)
        assert_close(tensor.numpy(), expected)


def test_appends_move_the_buffer_only_when_it_doubles():
    model, tensor, buffers = appending(), niello.Tensor(floats(2, 0)), {}
    for _ in range(1000):
        append(model, tensor, floats(2, 1))
        buffers[id(tensor._contents.buffer)] = tensor._contents.buffer
    assert tensor.shape == (2, 1000) and len(buffers) <= 8


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_a_copy_goes_its_own_way(duplicate):
    model, first = appending(), niello.Tensor(np.ones((1, 1), F32))
    append(model, first, F32([[2]]))
    second = duplicate(first)
    append(model, first, F32([[3]]))
    append(model, second, F32([[4]]))
    assert [first.numpy().tolist(), second.numpy().tolist()] == [[[1, 2, 3]], [[1, 2, 4]]]


@each_device
def test_a_run_that_fails_appends_nothing(device):
    nodes = [node("Concat", "past new", "present", axis=0), node("Gather", "present at", "picked")]
    inputs = {"past": (F32, ["p"]), "new": (F32, ["n"]), "at": (np.int64, [])}
    model, tensor = (
        niello.load(model_of(nodes, inputs, outputs="present picked"), device=device),
        niello.Tensor(F32([1]), device),
    )
    with pytest.raises(IndexError, match="index 2 is out of range for an axis of size 2"):
        model.run({"past": tensor, "new": F32([5]), "at": 2}, into={"present": tensor})
    assert model.run({"past": tensor, "new": F32([7]), "at": 1}, into={"present": tensor})["picked"] == 7
    assert tensor.numpy().tolist() == [1, 7]


def test_an_update_is_applied_once_when_a_later_size_needs_another_plan():
    nodes = [
        node("ScatterElements", "counts at one", "more", reduction="add"),
        node("NonZero", "more", "places"),
        node("Add", "places other", "y"),  # It broadcasts only while there is one place.
    ]
    inputs = {"counts": (np.int64, [4]), "at": (np.int64, [1]), "other": (np.int64, [1, 3])}
    model, counts = niello.load(model_of(nodes, inputs, {"one": [1]}, "more y")), niello.Tensor(np.zeros(4, np.int64))
    results = model.run({"counts": counts, "at": [2], "other": [[0, 10, 20]]}, into={"more": counts})
    assert (counts.numpy().tolist(), results["y"].tolist()) == ([0, 0, 1, 0], [[2, 12, 22]])


def test_saved_copied_and_tuned_models_update_in_place(tmp_path, empty_cache):
    (model := appending()).save(tmp_path / "m.niello")
    tensor, one = niello.Tensor(floats(1, 0)), np.ones((1, 1), F32)
    append(model, tensor, one)
    model.tune({"past": tensor, "new": one}, seconds=0)
    for other in (model, copy.deepcopy(model), niello.load(tmp_path / "m.niello")):
        total = append(other, tensor, one)["total"]
    assert (total, tensor.shape) == (4, (1, 4))


@pytest.mark.parametrize(
    ("into", "words"),
    [
        (lambda x: [x], "must map output names"),
        (lambda x: {"presnt": x}, "there is no output 'presnt'.*'present'"),
        (lambda x: {"present": x.numpy()}, "niello.Tensor, but not a ndarray"),
        (lambda x: {"present": niello.Tensor([1])}, "is float32, but its tensor is int64"),
        (lambda x: {"present": x, "total": x}, "cannot go into one tensor"),
    ],
)
def test_a_bad_destination_is_refused_and_changes_nothing(into, words):
    tensor = niello.Tensor(floats(2, 3))
    with pytest.raises(niello.NielloError, match=words):
        appending().run({"past": tensor, "new": floats(2, 1)}, into=into(tensor))
    assert_close(tensor.numpy(), floats(2, 3))


def test_a_tensor_of_another_device_is_read_but_not_written(gpu):
    model, tensor = appending(), niello.Tensor(floats(2, 3), "gpu")
    assert model.run({"past": tensor, "new": floats(2, 1)})["present"].shape == (2, 4)
    with pytest.raises(niello.NielloError, match="on another device"):
        append(model, tensor, floats(2, 1))
    with pytest.raises(niello.NielloError, match="cannot be pickled"):
        pickle.dumps(tensor)

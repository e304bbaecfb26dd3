"""How a plan reaches the queue: bindings, waves, long work, and buffers that are larger than a binding."""

import numpy as np
import pytest
from onnx_models import assert_close, assert_matches_onnxruntime, floats, model_of, node, run_onnxruntime

import niello
from niello.runtime.devices.gpu import adapter
from niello.webnn import MLGraphBuilder, ml

pytestmark = pytest.mark.usefixtures("gpu")


@pytest.fixture
def calls(monkeypatch):
    """The names of some calls into wgpu, in order."""
    from wgpu.backends import wgpu_native

    def watch(kind, name):
        method = getattr(kind, name)
        monkeypatch.setattr(kind, name, lambda *args, **options: (names.append(name), method(*args, **options))[1])

    names = []
    watch(wgpu_native.GPUDevice, "create_bind_group")
    watch(wgpu_native.GPUCommandEncoder, "begin_compute_pass")
    watch(wgpu_native.GPUComputePassEncoder, "dispatch_workgroups")
    watch(wgpu_native.GPUQueue, "submit")
    return names


def test_other_sizes_use_the_same_bind_groups_and_a_run_is_one_submission(calls):
    model = niello.load(model_of([node("Neg", "x")], {"x": (np.float32, ["n"])}), device="gpu")
    model.run({"x": floats(9)})
    calls.clear()
    assert_close(model.run({"x": floats(11)})["y"], -floats(11))
    assert calls == ["begin_compute_pass", "dispatch_workgroups", "submit"]


def test_dispatches_at_different_sizes_wait_together():
    builder = MLGraphBuilder(context := ml.create_context(device_type="gpu"))
    graph = builder.build({"y": builder.neg(builder.input("x", data_type="float32", shape=["n"]))})
    pairs = [[context.create_tensor("float32", [n], readable=True, writable=True) for _ in "xy"] for n in (300, 2, 300)]
    for x, y in pairs:
        context.write_tensor(x, floats(*x.shape))
        context.dispatch(graph, {"x": x}, {"y": y})
    for x, y in pairs:
        assert_close(context.read_tensor(y), -floats(*x.shape))


def test_independent_branches_share_their_passes(calls):
    """wgpu puts no barrier between dispatches whose buffers are new to their pass."""
    nodes = [node("CumSum", "x zero", "a"), node("CumSum", "a one", "b"), node("CumSum", "x one", "c")]
    nodes += [node("CumSum", "c zero", "d"), node("Mul", "b d")]
    proto = model_of(nodes, feeds := {"x": floats(5, 6)}, {"zero": np.int64(0), "one": np.int64(1)})
    model = niello.load(proto, device="gpu")
    calls.clear()
    assert_close(model.run(feeds)["y"], run_onnxruntime(proto, feeds)[0], 1e-4, 1e-4)
    assert "".join(name[0] for name in calls if name != "create_bind_group") == "bddbddds"


@pytest.mark.parametrize("is_timed", [False, True])
def test_long_work_is_cut_into_several_submissions(is_timed, calls, monkeypatch):
    proto = model_of(
        [node("Softmax", "x", "s"), node("CumSum", "s zero")], feeds := {"x": floats(700, 20)}, {"zero": 0}
    )
    model, (expected,) = niello.load(proto, device="gpu"), run_onnxruntime(proto, feeds)
    monkeypatch.setattr(adapter.connect(), "most_work", 100_000)
    for _ in range(2):
        calls.clear()
        if is_timed:
            assert all(kernel.seconds > 0 for kernel in model.explain(feeds).kernels)
        assert_close(model.run(feeds)["y"], expected, 1e-4, 1e-4)
        assert calls.count("submit") > 4


def test_tensors_larger_than_a_binding(limit, rng):
    """Loads, stores and atomics of each width, in operands and in temporaries."""
    limit(buffer_bytes=8192)
    nodes = [node("Add", "x x", "twice"), node("Less", "twice limit", "low"), node("MatMul", "twice w", "product")]
    nodes += [node("Transpose", "low", "turned"), node("ScatterElements", "counts at at", "sums", reduction="max")]
    nodes += [node("ScatterElements", "counts at at", "last")]
    inputs = {"x": (np.float32, ["n", 36]), "counts": (np.int32, ["m"]), "at": (np.int32, ["k"])}
    proto = model_of(nodes, inputs, {"limit": np.float32(0.5), "w": floats(36, 20)}, "turned product sums last")
    feeds = {"x": floats(230, 36), "counts": np.zeros(5000, "i4"), "at": rng.integers(0, 5000, 3000, "i4")}
    assert_matches_onnxruntime(proto, "gpu", feeds, {name: x[:1] * 0 for name, x in feeds.items()})


def test_too_many_windows_are_refused(limit):
    limit(buffer_bytes=1024, bindings=8)
    with pytest.raises(niello.DeviceError, match=r"a buffer of 8,000 bytes, and needs 17 bindings"):
        niello.load(model_of([node("Neg", "x")], feeds := {"x": floats(2000)}), device="gpu").run(feeds)

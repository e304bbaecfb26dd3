import gc
import pickle
import threading

import numpy as np
import pytest
from onnx_models import assert_close, floats, model_of, node
from processes import python, run_script

import niello
from niello.runtime import devices
from niello.runtime.devices.gpu import adapter
from niello.webnn import MLGraphBuilder, ml

pytestmark = pytest.mark.usefixtures("gpu")

RELU = model_of([node("Relu", "x")], {"x": (np.float32, ["n"])})
PRELUDE = """
import os, warnings, numpy as np, onnx.parser, niello
warnings.filterwarnings("ignore", ".* software adapter")
text = '<ir_version: 9, opset_import: ["" : 20]> g (float[n] x) => (float[n] y) { y = Relu(x) }'
load, feeds = lambda: niello.load(onnx.parser.parse_model(text), device="gpu"), {"x": np.float32([-1, 2])}
"""


def relu_graph(context):
    builder = MLGraphBuilder(context)
    y = builder.relu(builder.input("x", data_type="float32", shape=[3]))
    return builder.build({"y": y}), y


def test_an_index_out_of_range_is_reported_and_the_model_still_works():
    nodes = [node("Neg", "ids", "back"), node("Gather", "table back")]
    nodes[1].name = "lookup"
    model = niello.load(model_of(nodes, {"ids": (np.int64, ["n"])}, {"table": floats(5, 3)}), device="gpu")
    with pytest.raises(IndexError, match=f"lookup: index {2**40} is out of range for an axis of size 5"):
        model.run({"ids": np.array([0, -(2**40), -1])})
    assert_close(model.run({"ids": np.array([-4, 1])})["y"], floats(5, 3)[[4, -1]])


def test_dispatches_in_a_row_are_one_submission_and_stay_on_the_device(monkeypatch):
    with ml.create_context(device_type="gpu") as context:
        graph, _ = relu_graph(context)
        a, b = (context.create_tensor("float32", [3], readable=True, writable=True) for _ in range(2))
        context.write_tensor(a, np.float32([-1, 2, 3]))
        queue, submissions = adapter.connect().queue, []
        submit = queue.submit
        monkeypatch.setattr(queue, "submit", lambda commands: (submissions.append(1), submit(commands)))
        for source, destination in [(a, b), (b, a)] * 10:
            context.dispatch(graph, {"x": source}, {"y": destination})
        assert context.read_tensor(a).tolist() == [0, 2, 3]
        assert len(submissions) == 2  # The other is the read.


def test_a_second_run_makes_no_buffer_pipeline_or_bind_group(monkeypatch):
    model, feeds = niello.load(RELU, device="gpu"), {"x": floats(1000)}
    gc.collect()
    model.run(feeds)
    for name in ("create_buffer", "create_compute_pipeline", "create_bind_group"):
        monkeypatch.setattr(adapter.connect().device, name, lambda name=name, **_: pytest.fail(name))
    assert_close(model.run(feeds)["y"], np.maximum(feeds["x"], 0))


def test_a_buffer_that_dies_in_a_cycle_can_be_used_again():
    device, x = devices.create("gpu"), floats(12345)
    cycle = [device.upload(x)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    assert_close(device.download(device.upload(-x)), -x)


def test_threads_share_a_model():
    model, wrong = niello.load(RELU, device="gpu"), []

    def work(seed):
        for size in range(1, 30):
            x = floats(size, seed=seed)
            wrong.extend([seed] * (not np.array_equal(model.run({"x": x})["y"], np.maximum(x, 0))))

    threads = [threading.Thread(target=work, args=[seed]) for seed in range(3)]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert not wrong


def test_a_saved_model_moves_between_devices(tmp_path):
    model, feeds = niello.load(RELU, device="gpu"), {"x": floats(7)}
    model.save(path := tmp_path / "model.niello")
    for copy in (niello.load(path, device="gpu"), niello.load(path), pickle.loads(pickle.dumps(model))):
        assert_close(copy.run(feeds)["y"], np.maximum(feeds["x"], 0))


def test_it_is_explained_and_tuned(empty_cache, tmp_path):
    feeds = {"x": floats(64, 300)}
    model = niello.load(model_of([node("Softmax", "x")], feeds), device="gpu")
    expected, explanation = model.run(feeds)["y"], model.explain(feeds)
    assert explanation.kernels[0].solver == "gpu_row_reduction" and explanation.kernels[0].seconds > 0
    assert "gpu.barrier" in explanation.ir("payload") and "spirv.ControlBarrier" in explanation.ir("asm")
    explanation.save_html(tmp_path / "page.html")
    assert model.tune(feeds, seconds=1).kernels[0].candidates > 0
    assert_close(model.run(feeds)["y"], expected)


def test_a_lost_device_is_an_error_and_a_new_one_can_be_opened():
    script = """
from niello.runtime.devices.gpu import adapter
from niello.webnn import ml
model, context = load(), ml.create_context(device_type="gpu")
model.run(feeds)
adapter.connect().device.destroy()
for _ in range(2):
    try:
        model.run(feeds)
    except niello.DeviceError as error:
        print("was lost" in str(error))
print("was lost" in context.lost.result(0).message, load().run(feeds)["y"].tolist())
"""
    process = python("-c", PRELUDE + script)
    assert (process.returncode, process.stdout) == (0, "True\nTrue\nTrue [0.0, 2.0]\n"), process.stderr


def test_a_device_that_is_lost_after_any_step_of_a_run():
    script = """
import itertools, wgpu.backends.wgpu_native._api as api
from niello.runtime.devices.gpu import adapter

def losing(step):
    def wrapped(*arguments, **options):
        result = step(*arguments, **options)
        if next(countdown) == 0:
            adapter.connect().device.destroy()
        return result
    return wrapped

# Not between a map and the wait for it: unlike a real loss, `destroy` stops the thread that ends that wait.
steps = {api.GPUCommandEncoder: ["finish"], api.GPUQueue: ["submit"], api.GPUPromise: ["sync_wait"]}
for kind, names in steps.items():
    for name in names:
        setattr(kind, name, losing(getattr(kind, name)))
for turn in itertools.count():
    countdown = itertools.repeat(1)
    model = load()
    countdown = itertools.count(turn, -1)
    try:
        print(turn > 2, model.run(feeds)["y"].tolist())
        break
    except niello.DeviceError as error:
        assert "was lost" in str(error), error
"""
    process = python("-c", PRELUDE + script)
    assert (process.returncode, process.stdout) == (0, "True [0.0, 2.0]\n"), process.stderr


def test_a_device_that_is_lost_while_dispatches_wait():
    script = """
from niello.runtime.devices.gpu import adapter
from niello.webnn import MLGraphBuilder, ml
builder = MLGraphBuilder(context := ml.create_context(device_type="gpu"))
graph = builder.build({"y": builder.relu(builder.input("x", data_type="float32", shape=[3]))})
x, y = (context.create_tensor("float32", [3], readable=True) for _ in range(2))
for is_lost in (False, True):
    context.dispatch(graph, {"x": x}, {"y": y})
    if is_lost:
        adapter.connect().device.destroy()
    try:
        context.read_tensor(y)
    except niello.DeviceError as error:
        print("was lost" in str(error))
"""
    process = python("-c", PRELUDE + script)
    assert (process.returncode, process.stdout) == (0, "True\n"), process.stderr


def test_a_forked_child_gets_an_error_and_exits():
    script = """
model = load()
model.run(feeds)
if not os.fork():
    for attempt in (lambda: model.run(feeds), load):
        try:
            attempt()
        except niello.DeviceError as error:
            print("spawn" in str(error))
    raise SystemExit
print(os.wait()[1], model.run(feeds)["y"].tolist())
"""
    assert run_script(PRELUDE + script) == "True\nTrue\n0 [0.0, 2.0]"


def fake_adapter(name, kind, backend="Vulkan"):
    info = {"device": name, "adapter_type": kind, "backend_type": backend}
    return type("Adapter", (), {"info": info, "features": set(), "limits": adapter.connect().limits})()


def test_real_hardware_is_preferred_unless_another_is_named():
    soft, small, large = map(fake_adapter, ["llvmpipe", "Intel", "Radeon"], ["CPU", "IntegratedGPU", "DiscreteGPU"])
    assert adapter.choose([soft, small, large], None) is large
    assert adapter.choose([soft, small, large], "intel") is small
    with pytest.raises(niello.DeviceError, match=r"NIELLO_GPU='nvidia'.*'Radeon on Vulkan'"):
        adapter.choose([large], "nvidia")
    with pytest.raises(niello.DeviceError, match="there is no GPU"):
        adapter.choose([fake_adapter("Radeon", "DiscreteGPU", "OpenGL")], None)


def test_a_software_adapter_is_announced(gpu, monkeypatch, recwarn):
    monkeypatch.setattr(adapter, "_connection", None)
    devices.create("gpu")
    assert any("is a software adapter" in str(warning.message) for warning in recwarn) == gpu.is_software


def test_the_command_line(gpu, tmp_path):
    (path := tmp_path / "relu.onnx").write_bytes(RELU.SerializeToString())
    process = python("-m", "niello", "run", path, "--device", "gpu", "--verify")
    assert process.returncode == 0 and "verified" in process.stdout, process.stderr
    assert ("software adapter" in process.stderr) == gpu.is_software


def test_features_can_be_left_unused(gpu, monkeypatch):
    (found,) = (x for x in adapter._adapters() if adapter.describe(x).name == gpu.name)
    monkeypatch.setenv("NIELLO_GPU_WITHOUT", "subgroups, int64")
    assert set(adapter.describe(found).features) <= {"float16"}
    monkeypatch.setenv("NIELLO_GPU_WITHOUT", "warps")
    with pytest.raises(niello.NielloError, match=r"'warps'; the features are subgroups"):
        adapter.describe(found)


def test_webnn_reports_the_limits_of_a_lesser_gpu(limit):
    limit(features=(), tensor_bytes=2**28)
    limits = ml.create_context(device_type="gpu").op_support_limits()
    assert "int64" in limits.gather.indices.data_types and limits.max_tensor_byte_length == 2**28
    assert "int32" not in limits.quantize_linear.zero_point.data_types

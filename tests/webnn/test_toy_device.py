"""A device from outside the package, whose buffers the host cannot read."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import pytest
from onnx import TensorProto, helper

import niello
from niello.webnn import InvalidStateError, MLGraph, MLGraphBuilder, ml


@dataclass(frozen=True)
class ToyProgram:
    stage: object
    constants: tuple
    sizes: dict | None = None

    def bind(self, sizes):
        return replace(self, sizes=sizes)


class ToyDevice:
    """Buffers are handles. It trips over any operator that is labelled "trap"."""

    target = None

    def __init__(self):
        self.memory, self.downloads, self.before_submit = [], 0, lambda: None

    def allocate(self, shape, dtype):
        return self.upload(np.full(shape, 77, dtype))

    def upload(self, array):
        self.memory.append(array.copy())
        return len(self.memory) - 1

    def write(self, buffer, array):
        self.memory[buffer][...] = array

    def download(self, buffer):
        self.downloads += 1
        return self.memory[buffer].copy()

    def load(self, stage, constants):
        return ToyProgram(stage, constants)

    def submit(self, jobs, seconds):
        self.before_submit()
        for program, buffers in jobs:
            for step in program.stage.steps:
                if "trap" in step.ops:
                    raise OSError("the toy broke")
                arrays = [
                    program.constants[place.number] if place.kind == "constant" else self.memory[buffers[place.number]]
                    for place in step.operands
                ]
                count = len(step.kernel.signature.inputs)
                run = step.kernel.run([program.sizes[name] for name in step.sizes], arrays[:count], arrays[count:])
                if seconds is not None:
                    seconds.append(run.seconds)


@pytest.fixture
def toy(monkeypatch):
    registry = niello.runtime.devices
    monkeypatch.setattr(registry, "_FACTORIES", dict(registry._FACTORIES))  # Other tests list the devices.
    device = ToyDevice()
    niello.register_device("toy", lambda threads: device)
    return device


@pytest.fixture
def context(toy):
    return ml.create_context(device_type="toy")


def adder(context, label=""):
    builder = MLGraphBuilder(context)
    y = builder.add(builder.input("x", "int32", ["n"]), builder.constant(np.int32([1, 2])), label=label)
    return builder.build({"y": y}, label=label)


def tensors(context, count):
    return [context.create_tensor("int32", [2], readable=True, writable=True) for _ in range(count)]


def test_graphs_chain_on_it_with_no_copy_to_the_host(toy, context):
    first, second, (a, b, c) = adder(context), adder(context), tensors(context, 3)
    with niello.trace() as trace:
        context.dispatch(first, {"x": a}, {"y": b})
        context.dispatch(second, {"x": b}, {"y": c})
        assert context.read_tensor(c).tolist() == [2, 4]
    assert (toy.downloads, trace.submissions) == (1, 1)
    assert context.compute(first, {"x": [5]})["y"].tolist() == [6, 7]
    assert type(first) is type(adder(ml.create_context())) is MLGraph


def test_onnx_models_run_on_it(toy):
    x, y = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, [2])] for name in "xy")
    model = helper.make_model(helper.make_graph([helper.make_node("Neg", ["x"], ["y"])], "negate", x, y))
    assert niello.load(model, device="toy").run({"x": [1, 2]})["y"].tolist() == [-1, -2]
    assert toy.downloads == 1


@pytest.mark.parametrize(("name", "factory"), [("cpu", ToyDevice), ("", ToyDevice), ("toy", None)])
def test_bad_registrations(name, factory):
    with pytest.raises(ValueError, match="device"):
        niello.register_device(name, factory)


def test_a_failure_surfaces_at_the_next_read_and_names_its_graph(context):
    good, trap, (a, b, c, d, bystander) = adder(context, "good"), adder(context, "trap"), tensors(context, 5)
    context.dispatch(good, {"x": a}, {"y": b})
    context.dispatch(trap, {"x": b}, {"y": c})
    with pytest.raises(niello.DeviceError, match=r"dispatch of graph \[trap\] failed.*the toy broke") as caught:
        context.read_tensor(bystander)
    assert isinstance(caught.value.__cause__, OSError)
    assert context.read_tensor(bystander).tolist() == [0, 0]

    context.dispatch(good, {"x": c}, {"y": d})
    for spoiled in (c, d):
        with pytest.raises(niello.DeviceError, match="trap"):
            context.read_tensor(spoiled)

    context.write_tensor(c, [5, 5])
    context.dispatch(good, {"x": c}, {"y": d})
    assert context.read_tensor(d).tolist() == [6, 7]


def test_a_failure_in_a_full_queue_waits_for_a_read(context):
    trap, (a, b) = adder(context, "trap"), tensors(context, 2)
    for _ in range(600):
        context.dispatch(trap, {"x": a}, {"y": b})
    with pytest.raises(niello.DeviceError, match="trap"):
        context.read_tensor(a)


def test_an_interrupted_submission_leaves_no_stale_result(toy, context):
    graph, (a, b) = adder(context), tensors(context, 2)

    def interrupt():
        raise KeyboardInterrupt

    toy.before_submit = interrupt
    context.dispatch(graph, {"x": a}, {"y": b})
    with pytest.raises(KeyboardInterrupt):
        context.read_tensor(b)
    with pytest.raises(niello.DeviceError, match=r"graph \(x\) -> \(y\)"):
        context.read_tensor(b)


def test_a_read_that_is_pending_when_its_context_is_destroyed(toy, context):
    graph, (a, b), running = adder(context), tensors(context, 2), threading.Event()

    def wait_for_destruction():
        running.set()
        with pytest.raises(InvalidStateError):
            while True:
                MLGraphBuilder(context)

    toy.before_submit = wait_for_destruction
    context.dispatch(graph, {"x": a}, {"y": b})
    with ThreadPoolExecutor(1) as pool:
        read = pool.submit(context.read_tensor, b)
        running.wait(30)
        context.destroy()
        assert isinstance(read.exception(), InvalidStateError)

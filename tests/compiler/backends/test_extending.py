"""A back end and a primitive, each added from outside the package."""

import numpy as np
import onnx
import pytest
import scipy.signal
from onnx_models import assert_close, floats, model_of, node, run_onnxruntime
from toy_backend import ToyBackend, ToyDevice, ToySolver
from toy_primitive import Decay, DecaySolver

import niello
from niello.compiler import backends, pipeline
from niello.compiler.backends.cpu.backend import BACKEND as CPU
from niello.ir.builder import Builder
from niello.runtime import devices
from niello.runtime.executable import Executable


@pytest.fixture
def toy(monkeypatch):
    monkeypatch.setattr(devices, "_FACTORIES", dict(devices._FACTORIES))
    monkeypatch.setattr(backends, "_backends", dict(backends._backends))
    niello.register_device("toy", lambda threads: ToyDevice())
    backends.register(ToyBackend(ToySolver()))


def test_a_back_end_compiles_and_runs_a_model(toy, tmp_path, empty_cache):
    nodes = [node("Mul", "x w", "a"), node("Add", "a x", "b"), node("Relu", "b")]
    proto, feeds = model_of(nodes, {"x": (np.float32, ["n", 5])}, {"w": floats(1, 5)}), {"x": floats(7, 5)}
    onnx.save(proto, path := tmp_path / "model.onnx")
    for compiled in (1, 0):
        with niello.trace() as trace:
            model = niello.load(path, device="toy")
            assert_close(model.run(feeds)["y"], run_onnxruntime(proto, feeds)[0])
        assert (trace.compiled, [launch.solver for launch in trace.launches]) == (compiled, ["postfix"])
    assert "max 2" in model.explain().ir("asm")


def test_what_its_solvers_do_not_take_is_refused(toy):
    with pytest.raises(niello.UnsupportedError, match="the toy device has no kernel"):
        niello.load(model_of([node("Softmax", "x")], {"x": floats(3, 5)}), device="toy")


def test_a_primitive_with_a_kernel_of_its_own_needs_no_pass_to_know_it(monkeypatch):
    monkeypatch.setattr(CPU, "solvers", [*CPU.solvers, DecaySolver()])
    builder, device, x, rate = Builder(), devices.create("cpu"), floats(100), np.float32([0.25])
    decayed = abs(builder.input("x", "float32", ["n"])).then(Decay(), builder.input("rate", "float32", [1]) * 2)
    plan = pipeline.compile_graph(builder.finish({"y": decayed + 1}), device.target)
    assert [step.kernel.solver for step in plan.steps] == ["decay", "elementwise"]
    actual = Executable(plan, device).bind({"n": 100}).compute([x, rate])["y"]
    assert_close(actual, np.float32(scipy.signal.lfilter([1], [1, -0.5], np.abs(x)) + 1))

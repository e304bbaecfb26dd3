"""The interfaces of ONNX Runtime's session and of ONNX's back ends."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx_models import assert_close, declare, floats, model_of, node

import niello
from niello.onnx import InferenceSession, backend

FEEDS = {"x": floats(2, 3), "k": np.array([1, 2, 3])}
MODEL = model_of([node("Neg", "x"), node("Abs", "k", "a/b")], FEEDS | {"x": (np.float32, ["n", 3])}, outputs="y a/b")
MODEL.graph.output[0].CopyFrom(declare("y", (np.float32, ["n", 3])))


def test_a_session_answers_as_onnxruntimes_does():
    arguments = MODEL.SerializeToString(), onnxruntime.SessionOptions(), ["CPUExecutionProvider"]
    ours, theirs = InferenceSession(*arguments), onnxruntime.InferenceSession(*arguments)
    for mine, other in zip(ours.get_inputs() + ours.get_outputs(), theirs.get_inputs() + theirs.get_outputs()):
        assert (mine.name, mine.type, mine.shape) == (other.name, other.type, other.shape)
    for names in (None, [], ["a/b"], ["a/b", "y"]):
        for actual, expected in zip(ours.run(names, FEEDS), theirs.run(names, FEEDS), strict=True):
            assert_close(actual, expected)


def test_a_session_names_what_it_lacks():
    with pytest.raises(ValueError, match="no output 'z'"):
        InferenceSession(MODEL, device="reference").run(["z"], FEEDS)
    with pytest.raises(ValueError, match="CUDAExecutionProvider"):
        InferenceSession(MODEL, providers=["CUDAExecutionProvider"])


def test_a_warm_session_does_not_import_onnx(tmp_path):
    onnx.save(MODEL, path := tmp_path / "model.onnx")
    InferenceSession(path)
    program = "import sys, niello.onnx; niello.onnx.InferenceSession(sys.argv[1]); assert 'onnx' not in sys.modules"
    subprocess.run([sys.executable, "-c", program, path], check=True)


def test_the_back_end_takes_inputs_by_name_or_position():
    for outputs in (backend.run_model(MODEL, FEEDS), backend.prepare(MODEL).run(list(FEEDS.values()))):
        assert_close(outputs[0], -FEEDS["x"])
        assert_close(outputs["a/b"], FEEDS["k"])
    with pytest.raises(ValueError, match="1 are given"):
        backend.run_model(MODEL, FEEDS["x"])


def test_the_back_end_has_only_the_cpu():
    assert backend.supports_device("CPU")
    assert not backend.supports_device("CUDA")
    with pytest.raises(niello.DeviceError, match="CUDA"):
        backend.prepare(MODEL, "CUDA")

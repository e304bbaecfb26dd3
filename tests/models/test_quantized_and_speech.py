"""Published models, on the benchmark's inputs."""

import numpy as np
import pytest

import niello
from benchmarks.onnx_models import ROWS
from niello.cli import peers


@pytest.fixture
def results(unavailable):
    def compute(name):
        try:
            path = ROWS[name].path()
        except FileNotFoundError as error:
            unavailable(str(error))
        model = niello.load(path)
        return [ROWS[name].work(model, run) for run in (model.run, peers.load_onnxruntime(path, 1))]

    return compute


def test_quantized_minilm(results):
    ours, theirs = (x / np.linalg.norm(x, axis=-1, keepdims=True) for x in results("minilm-int8"))
    assert (ours * theirs).sum(-1).min() >= 0.98


def test_a_piper_voice(results):
    np.testing.assert_allclose(*results("piper"), rtol=0, atol=2e-3, strict=True)


def test_the_encoder_of_whisper(results):
    ours, theirs = results("whisper-encoder")
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * np.abs(theirs).max(), strict=True)

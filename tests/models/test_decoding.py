"""A small GPT-2, as PyTorch exports it, with its key-value cache on the device."""

import warnings

import numpy as np
import pytest
from onnx_models import assert_close

import niello
from benchmarks.exports import export_decoder
from niello.cli import peers


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    import torch
    import transformers

    torch.manual_seed(0)
    module = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_embd=48, n_layer=2, n_head=3, vocab_size=101))
    with warnings.catch_warnings(action="ignore"):  # PyTorch's, about tracing.
        export_decoder(module, path := tmp_path_factory.mktemp("decoder") / "model.onnx")
    return path


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_a_step_writes_only_the_new_keys_and_values(path, device):
    model, peer = niello.load(path, device=device), peers.load_onnxruntime(path, 1)
    (ids, *pasts), (logits, *presents) = ([info.name for info in side] for side in (model.inputs, model.outputs))
    arrays = [np.zeros((1, 3, 0, 16), np.float32) for _ in pasts]
    cache = [niello.Tensor(array, device) for array in arrays]
    for step, count in enumerate([5, 1, 1, 9, 1, 30, 1]):
        tokens = np.random.default_rng(step).integers(0, 101, (1, count))
        expected = peer({ids: tokens, **dict(zip(pasts, arrays))})
        arrays = [expected[name] for name in presents]
        with niello.trace() as trace:
            results = model.run({ids: tokens, **dict(zip(pasts, cache))}, into=dict(zip(presents, cache)))
        assert_close(results[logits], expected[logits], atol=1e-4)
        signatures = [launch._step.kernel.signature for launch in trace.launches]
        writers = [x for x in signatures if x.outputs[0].shape[:2] == (1, 3) and x.outputs[0].rank == 4]
        assert [x.updates for x in writers] == [((0, 0),)] * len(cache)
        assert not (step and trace.compiled)
    for tensor, array in zip(cache, arrays):
        assert_close(tensor.numpy(), array)

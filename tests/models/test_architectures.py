"""Tiny models with random weights, as PyTorch exports them."""

import numpy as np
import onnxruntime
import pytest
from onnx_models import floats

import niello
from benchmarks.exports import export

IMAGES = [floats(batch, 3, 32, 32) for batch in (1, 3)]
TOKENS = [np.random.default_rng(0).integers(0, 101, shape) for shape in ((1, 1), (1, 19), (3, 8))]
EXPORTERS = {"dynamo": {}, "torchscript": {"dynamo": False, "opset_version": 14}}
# The class, its configuration, the feeds, and a bound on the launches that fails if fusion does.
MODELS = {
    "resnet": (
        "ResNetForImageClassification",
        {"embedding_size": 16, "hidden_sizes": [32, 72], "depths": [1, 2], "image_size": 32},
        IMAGES,
        18,
    ),
    "gpt2": ("GPT2LMHeadModel", {"n_embd": 48, "n_layer": 2, "n_head": 3, "vocab_size": 101}, TOKENS, 32),
    "vit": (
        "ViTForImageClassification",
        {
            "hidden_size": 48,
            "num_hidden_layers": 2,
            "num_attention_heads": 3,
            "intermediate_size": 70,
            "image_size": 32,
            "patch_size": 8,
        },
        IMAGES,
        30,
    ),
}


def exported(kind, exporter, tmp_path):
    import torch
    import transformers

    name, settings, *_ = MODELS[kind]
    architecture = getattr(transformers, name)
    torch.manual_seed(0)
    module = architecture(architecture.config_class(**settings))
    for parameter in module.parameters():  # Biases begin as zeros, which would hide a lost one.
        parameter.data += 0.1 * torch.randn_like(parameter)
    export(module, kind, path := tmp_path / "model.onnx", **EXPORTERS[exporter])
    return path


@pytest.mark.filterwarnings("ignore")  # PyTorch's, about tracing.
@pytest.mark.parametrize(
    ("kind", "exporter"), [*((kind, "dynamo") for kind in MODELS), ("resnet", "torchscript"), ("vit", "torchscript")]
)
def test_it_matches_onnxruntime_at_any_shape_without_compiling(kind, exporter, tmp_path):
    path, (*_, feeds, most_launches) = exported(kind, exporter, tmp_path), MODELS[kind]
    model, session = niello.load(path), onnxruntime.InferenceSession(path)
    for x in feeds:
        with niello.trace() as trace:
            (actual,) = model.run({"x": x}).values()
        (expected,) = session.run(None, {"x": x})
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max(), strict=True)
        assert trace.compiled == 0
        assert len(trace.launches) <= most_launches


@pytest.mark.filterwarnings("ignore")
def test_a_resnet_on_the_gpu_matches_the_cpu_in_one_submission(gpu, tmp_path):
    path, x = exported("resnet", "torchscript", tmp_path), {"x": IMAGES[-1]}
    model, (expected,) = niello.load(path, device="gpu"), niello.load(path).run(x).values()
    with niello.trace() as trace:
        (actual,) = model.run(x).values()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-4 * np.abs(expected).max(), strict=True)
    assert trace.submissions == 1

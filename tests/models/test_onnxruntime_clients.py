"""Libraries that run their models on ONNX Runtime, unchanged, with the module swapped. `make optimum` installs one."""

import os
from pathlib import Path

import huggingface_hub
import numpy as np
import processes
import pytest

OPTIMUM = Path(__file__).parents[2] / ".cache" / "optimum"
TEXTS = ["A compiler turns graphs into kernels.", "Short."]

PROGRAM = """
import sys
import numpy as np
folder, destination, runtime = sys.argv[1:]
if runtime == "niello":
    import niello.onnx
    sys.modules["onnxruntime"] = niello.onnx
texts = {texts}
{client}
np.savez(destination, *results)
native = getattr(sys.modules.get("onnxruntime.capi.onnxruntime_pybind11_state"), "InferenceSession", None)
assert (native is None) == (runtime == "niello")
"""
FASTEMBED = """
from fastembed import TextEmbedding
model = TextEmbedding("sentence-transformers/all-MiniLM-L6-v2", specific_model_path=folder, cache_dir=folder, threads=1)
results = [*model.embed(texts), *model.query_embed(texts[1])]
"""
OPTIMUMS = """
from optimum.onnxruntime import ORTModelForFeatureExtraction
from transformers import AutoTokenizer
tokens = AutoTokenizer.from_pretrained(folder)(texts, padding=True, return_tensors="pt")
models = (ORTModelForFeatureExtraction.from_pretrained(folder, use_io_binding=flag) for flag in (False, True))
results = [model(**tokens).last_hidden_state.numpy() for model in models]
"""
PIPER = """
from piper import PiperVoice, SynthesisConfig
voice = PiperVoice.load(f"{folder}/en_US-ljspeech-medium.onnx")
without_noise = SynthesisConfig(noise_scale=0, noise_w_scale=0)
results = [chunk.audio_float_array for chunk in voice.synthesize(" ".join(texts), without_noise)]
"""
MINILM = (
    "Xenova/all-MiniLM-L6-v2",
    "onnx/model.onnx config.json tokenizer.json tokenizer_config.json special_tokens_map.json",
)
VOICE = (
    "rhasspy/piper-voices",
    " ".join(f"en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx{x}" for x in ("", ".json")),
)


@pytest.mark.parametrize(
    ("client", "model", "tolerance"),
    [(FASTEMBED, MINILM, 1e-5), (OPTIMUMS, MINILM, 2e-5), (PIPER, VOICE, 2e-3)],
    ids=["fastembed", "optimum", "piper"],
)
def test_a_client_gets_onnxruntimes_results(client, model, tolerance, tmp_path, unavailable):
    if client == OPTIMUMS and not (OPTIMUM / ".installed").exists():
        unavailable("run `make optimum`")
    try:
        files = [Path(huggingface_hub.hf_hub_download(model[0], name)) for name in model[1].split()]
    except OSError as error:
        unavailable(str(error))
    for file in files:
        (tmp_path / file.name).symlink_to(file)
    path = os.pathsep.join([*[str(OPTIMUM)] * (client == OPTIMUMS), processes.environment()["PYTHONPATH"]])
    found = []
    for runtime in "niello", "onnxruntime":
        arguments = tmp_path, tmp_path / f"{runtime}.npz", runtime
        process = processes.python(
            "-c", PROGRAM.format(texts=TEXTS, client=client), *arguments, PYTHONPATH=path, ORT_DISABLE_TELEMETRY="1"
        )
        assert process.returncode == 0, process.stderr
        found.append(list(np.load(arguments[1]).values()))
    assert len(found[1]) > 1
    for actual, expected in zip(*found, strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance, strict=True)

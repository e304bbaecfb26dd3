"""Quantised, speech and decoding models beside ONNX Runtime. `python -m benchmarks.onnx_models NAME...` picks some.

With `--check`, results are compared and nothing is timed.
"""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import niello
from benchmarks.exports import FOLDER, export_decoder
from benchmarks.models import THREADS, feeds_for
from niello.cli import peers
from niello.cli.console import print_table
from niello.loading import locate

PROMPT = [464, 3139, 286, 4881, 318]  # "The capital of France is"
NEW_TOKENS = 32


@dataclass(frozen=True)
class Row:
    """`work` drives either runtime. `compare` describes how Niello's result agrees with ONNX Runtime's."""

    path: Callable[[], Path]
    work: Callable[[niello.Model, peers.Runner], np.ndarray]
    compare: Callable[[np.ndarray, np.ndarray], str]


def embed(model, run):
    return run(feeds_for(model, (1, 128)))["last_hidden_state"]


def speak(_, run):
    phonemes = np.random.default_rng(0).integers(3, 60, (1, 64))
    without_noise = np.array([0, 1, 0], np.float32)
    return run({"input": phonemes, "input_lengths": np.array([64]), "scales": without_noise})["output"]


@functools.cache
def spectrogram():
    return np.random.default_rng(0).uniform(-1, 1, (1, 80, 3000)).astype(np.float32)


def listen(_, run):
    return run({"input_features": spectrogram()})["last_hidden_state"]


def decode(model, run):
    """Niello keeps its cache in Tensors. ONNX Runtime has no way to append to one, and gets arrays."""
    names, outputs = [info.name for info in model.inputs], [info.name for info in model.outputs]
    ids, past, tokens = np.array([PROMPT]), [np.zeros((1, 12, 0, 64), np.float32)] * (len(names) - 1), []
    if run == model.run:
        past = list(map(niello.Tensor, past))
        run = functools.partial(run, into=dict(zip(outputs[1:], past)))

    def step():
        nonlocal ids, past
        results = run(dict(zip(names, [ids, *past])))
        logits, *past = (results[name] for name in outputs)
        ids = logits[:, -1:].argmax(-1)
        tokens.append(ids.item())

    step()
    step()
    with niello.trace() as trace:
        while len(tokens) < NEW_TOKENS:
            step()
    if trace.compiled:
        sys.exit(f"kernels were compiled after the second token: {trace.compiled}")
    return np.array(tokens)


def decoder_file() -> Path:
    """distilgpt2, with its key-value cache as inputs and outputs."""
    if not (path := FOLDER / "distilgpt2-with-cache.onnx").exists():
        from transformers import AutoModelForCausalLM

        FOLDER.mkdir(parents=True, exist_ok=True)
        export_decoder(AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2"), path)
    return path


def lowest_cosine(ours, theirs) -> str:
    cosines = (ours * theirs).sum(-1) / np.linalg.norm(ours, axis=-1) / np.linalg.norm(theirs, axis=-1)
    return f"cosine of each token at least {cosines.min():.4f}"


def on_hub(address: str) -> Callable[[], Path]:
    return functools.partial(locate, f"hf://{address}")


ROWS = {
    "minilm-int8": Row(on_hub("Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx"), embed, lowest_cosine),
    "piper": Row(
        on_hub("rhasspy/piper-voices/en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        speak,
        lambda ours, theirs: f"within {abs(ours - theirs).max():.0e}",
    ),
    "whisper-encoder": Row(
        on_hub("Xenova/whisper-tiny/onnx/encoder_model.onnx"),
        listen,
        lambda ours, theirs: f"within {abs(ours - theirs).max() / abs(theirs).max():.0e} of the largest value",
    ),
    "distilgpt2-decoding": Row(
        decoder_file, decode, lambda ours, theirs: f"{(ours == theirs).sum()} of {len(theirs)} tokens equal"
    ),
}


def main() -> None:
    names = [name for name in sys.argv[1:] if name != "--check"] or ROWS
    if unknown := set(names) - set(ROWS):
        sys.exit(f"there is no model {unknown.pop()!r}; there are {', '.join(ROWS)}")
    print(f"{THREADS} threads. Times in ms; decoding is for {NEW_TOKENS} tokens.")
    table = [["model", "agreement", "Niello", "ONNX Runtime", "ratio"]]
    for name in names:
        row = ROWS[name]
        model = niello.load(row.path(), threads=THREADS)
        runners = {"niello": model.run, "onnxruntime": peers.load_onnxruntime(row.path(), THREADS)}
        calls = {key: functools.partial(row.work, model, run) for key, run in runners.items()}
        cells = [name, row.compare(*(call() for call in calls.values())), "", "", ""]
        if "--check" not in sys.argv:
            ours, theirs = peers.race(calls).values()
            cells[2:] = f"{ours * 1e3:.1f}", f"{theirs * 1e3:.1f}", f"{theirs / ours:.2f}x"
        table.append(cells)
    print_table(table)


if __name__ == "__main__":
    main()

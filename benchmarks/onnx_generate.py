"""SmolLM2-135M as an ONNX decoder with quantised weights, beside ONNX Runtime: a prompt, and then token by token."""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import niello
from benchmarks.onnx_decoders import Form, decoder
from niello.cli import peers
from niello.cli.console import print_table

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
THREADS, PROMPT, REPLY = 2, 256, 16
FORMS = {"q8": Form(bits=8), "q4": Form(), "q4-exact": Form(accuracy_level=0), "q4f16": Form(dtype=np.float16)}


class WithArrays:
    """A conversation whose cache comes back from each run, and is fed to the next."""

    def __init__(self, run, inputs):
        self.run, self.caches = run, {x.name: np.zeros((1, x.shape[1], 0, x.shape[3]), x.dtype) for x in inputs[2:]}

    def feed(self, tokens, start):
        """The logits after `tokens`, which take the place of all from `start` on."""
        if start == 0 or start == PROMPT:
            self.caches = {name: np.ascontiguousarray(x[:, :, :start]) for name, x in self.caches.items()}
        logits, *presents = self.run(feeds_of(tokens, start) | self.caches).values()
        self.caches = dict(zip(self.caches, presents))
        return logits


class WithTensors:
    def __init__(self, model):
        self.model, self.caches = model, {x.name: niello.Tensor(full_size(x)) for x in model.inputs[2:]}
        self.into = {x.name: tensor for x, tensor in zip(model.outputs[1:], self.caches.values())}

    def feed(self, tokens, start):
        return self.model.run(feeds_of(tokens, start) | self.caches, self.into)["logits"]


class WithBinding:
    """ONNX Runtime at its best: each past and its present are one buffer."""

    def __init__(self, path, model):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = THREADS
        self.session = onnxruntime.InferenceSession(path, options)
        self.binding = self.session.io_binding()
        self.binding.bind_output("logits")
        self.caches = [onnxruntime.OrtValue.ortvalue_from_numpy(full_size(x)) for x in model.inputs[2:]]
        for past, present, cache in zip(model.inputs[2:], model.outputs[1:], self.caches):
            self.binding.bind_ortvalue_input(past.name, cache)
            self.binding.bind_ortvalue_output(present.name, cache)

    def feed(self, tokens, start):
        for name, array in feeds_of(tokens, start).items():
            self.binding.bind_cpu_input(name, array)
        self.binding.bind_output("logits")
        self.session.run_with_iobinding(self.binding)
        return self.binding.get_outputs()[0].numpy()


def feeds_of(tokens, start):
    return {"input_ids": tokens[None], "attention_mask": np.ones((1, start + len(tokens)), np.int64)}


def full_size(cache):
    return np.zeros((1, cache.shape[1], 2 * PROMPT, cache.shape[3]), cache.dtype)


def divergence(logits, expected):
    ours, theirs = (x - np.logaddexp.reduce(x, -1, keepdims=True) for x in (np.float64(logits), np.float64(expected)))
    return (np.exp(theirs) * (theirs - ours)).sum(-1).mean()


def measure(name: str, path: Path, rounds: int) -> list[list[str]]:
    model, tokens = niello.load(path, threads=THREADS), np.random.default_rng(0).integers(0, 1000, PROMPT + REPLY)
    pairs = {
        "arrays": (
            WithArrays(model.run, model.inputs),
            WithArrays(peers.load_onnxruntime(path, THREADS), model.inputs),
        ),
        "resident": (WithTensors(model), WithBinding(path, model)),
    }

    def prompt(side):
        return side.feed(tokens[:PROMPT], 0)

    def decoding(side):
        for variants in model._resident._variants.values():
            variants._calls.clear()  # In a real reply every length is new, and has to be bound.
        return np.concatenate([side.feed(tokens[k : k + 1], k) for k in range(PROMPT, PROMPT + REPLY)], 1)

    rows = []
    for cache, sides in pairs.items():
        for job, count in (prompt, PROMPT), (decoding, REPLY):
            apart = divergence(*(job(side)[:, -REPLY:] for side in sides))
            ours, theirs = peers.race({k: lambda job=job, x=x: job(x) for k, x in enumerate(sides)}, rounds).values()
            speeds = f"{count / ours:.0f}", f"{count / theirs:.0f}", f"{theirs / ours:.2f}x"
            rows.append([name, cache, job.__name__, *speeds, f"{apart:.0e}"])
    return rows


def write(form: Form, path: Path) -> Path:
    config = json.loads(Path(hf_hub_download(REPOSITORY, "config.json")).read_text())
    onnx.save(decoder(config, load_file(hf_hub_download(REPOSITORY, "model.safetensors")), form), path)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forms", nargs="*", default=list(FORMS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--folder", type=Path, help="where to keep the models")
    options = parser.parse_args()
    print(f"Tokens a second for a prompt of {PROMPT} and the {REPLY} after it. {THREADS} threads.")
    table = [["weights", "cache", "job", "Niello", "ONNX Runtime", "ratio", "KL divergence"]]
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.forms:
            path = (options.folder or Path(scratch)) / f"{name}.onnx"
            table += measure(name, path if path.exists() else write(FORMS[name], path), options.rounds)
    print_table(table)


if __name__ == "__main__":
    main()

"""`transformers` models through `torch.compile`, beside their ONNX exports on Niello and beside eager PyTorch.

`python -m benchmarks.pytorch NAME...` picks some. `--default` adds the default back end, which takes minutes.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import torch

import niello
from benchmarks.exports import REPOSITORIES, model_file
from benchmarks.models import IMAGE, THREADS
from niello.cli import peers
from niello.cli.console import print_table

ROWS = {"minilm": (1, 128), "resnet50": IMAGE, "distilgpt2": (1, 64)}


def pretrained(name: str):
    """The module, and what to call it with besides its inputs."""
    import transformers

    if name == "minilm":
        return transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2"), {}
    if name == "resnet50":
        return transformers.AutoModelForImageClassification.from_pretrained(REPOSITORIES[name]), {}
    return transformers.AutoModelForCausalLM.from_pretrained(REPOSITORIES[name]), {"use_cache": False}


def inputs(name: str) -> dict[str, torch.Tensor]:
    """By the names that the ONNX export gives them."""
    if name == "resnet50":
        return {"x": torch.randn(ROWS[name])}
    ids = torch.randint(1000, 20000, ROWS[name])
    if name == "minilm":
        return {"input_ids": ids, "attention_mask": torch.ones_like(ids), "token_type_ids": torch.zeros_like(ids)}
    return {"x": ids}


@torch.no_grad()
def measure(name: str, backend: str) -> dict[str, float]:
    """Seconds for the first call, with empty caches, and for later ones. It needs a process of its own."""
    torch.set_num_threads(THREADS)
    warnings.filterwarnings("error", message="Niello leaves")
    module, options = pretrained(name)
    named = inputs(name)
    feeds = {key: tensor.numpy() for key, tensor in named.items()}
    positional = [named.pop("x")] if "x" in named else []
    compiled = torch.compile(module, backend=backend)

    def call(function):
        return lambda: function(*positional, **named, **options)[0]

    with tempfile.TemporaryDirectory() as folder:
        os.environ["NIELLO_CACHE_DIR"] = os.environ["TORCHINDUCTOR_CACHE_DIR"] = folder
        start = time.perf_counter()
        result = call(compiled)()
        first = time.perf_counter() - start
        expected = call(module)()
        difference = float((result - expected).abs().max() / expected.abs().max())
        calls = {"compiled": call(compiled)}
        if backend == "niello":
            exported = niello.load(model_file(name), threads=THREADS)
            calls |= {"onnx": lambda: exported.run(feeds), "eager": call(module)}
        return {"first": first, "difference": difference, **peers.race(calls)}


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(ROWS))
    parser.add_argument("--default", action="store_true")
    arguments = parser.parse_args()
    table = [["model", "Niello, ms", "its ONNX export", "eager", "first call, s", "difference"]]
    table[0] += ["default, ms", "its first call"] * arguments.default
    for name in arguments.names:
        ours = in_new_process(measure, name, "niello")
        row = [name, f"{ours['compiled'] * 1e3:.1f}"]
        row += [f"{ours[peer] * 1e3:.1f} ({ours[peer] / ours['compiled']:.2f}x)" for peer in ("onnx", "eager")]
        row += [f"{ours['first']:.1f}", f"{ours['difference']:.0e}"]
        if arguments.default:
            theirs = in_new_process(measure, name, "inductor")
            row += [
                f"{theirs['compiled'] * 1e3:.1f}",
                f"{theirs['first']:.1f} ({theirs['first'] / ours['first']:.1f}x)",
            ]
        table.append(row)
    print_table(table)


if __name__ == "__main__":
    main()

"""Whole models beside ONNX Runtime and OpenVINO. `python -m benchmarks.models NAME...` picks some.

A name that ends in `-bf16` is that model with bfloat16 allowed, for OpenVINO too.
"""

import functools
import statistics
import sys

import numpy as np

import niello
from benchmarks.exports import CONVNETS, model_file
from niello.cli import peers
from niello.cli.console import print_table
from niello.ir import dims
from niello.ir.specs import bind_sizes
from niello.onnx import reader
from niello.reports import roofline
from niello.runtime.comparison import worst_difference
from niello.runtime.devices.cpu import limits, target

THREADS = 2
IMAGE = (1, 3, 224, 224)
ROWS = {"minilm": [(1, 16), (1, 128), (8, 128)], "resnet50": [IMAGE], "distilgpt2": [(1, 64)], "vit": [IMAGE]}
NEIGHBOURS = {"resnet18": [IMAGE], "distilbert": [(1, 128)], "bert": [(1, 128)]}
NEIGHBOURS |= {"mobilenet": [IMAGE], "convnext": [IMAGE], "resnet50-qdq": [IMAGE], "minilm-int8": [(1, 128)]}
NEIGHBOURS |= {"whisper-int8": [(1, 80, 3000)]} | {name: [shape] for name, shape in CONVNETS.items()}


def feeds_for(model: niello.Model, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    rng = np.random.default_rng(0)
    fixed = {"attention_mask": np.ones(shape, np.int64), "token_type_ids": np.zeros(shape, np.int64)}
    varied = rng.standard_normal(shape, np.float32) if len(shape) > 2 else rng.integers(1000, 20000, shape)
    return {info.name: fixed.get(info.name, varied) for info in model.inputs}


def product_flops(graph, feeds) -> int:
    """Those of the model's products as it spells them, whatever a runtime does instead."""
    sizes = bind_sizes(graph.inputs, [array.shape for array in feeds.values()])
    return sum(dims.evaluate(roofline.product_flops(node), sizes) for node in graph.nodes)


def main() -> None:
    peak = limits.fma_peak(THREADS)
    print(f"{target.host().name}, {THREADS} threads, FMA peak {peak / 1e9:.0f} GFLOP/s. Times in ms.")
    table = [["model", "Niello", "of peak", "ONNX Runtime", "OpenVINO", "(fixed shape)", "vs. faster", "difference"]]
    ratios = []
    for name in sys.argv[1:] or ROWS:
        path, precision = model_file(name.removesuffix("-bf16")), "bf16" if name.endswith("-bf16") else "f32"
        model, graph = niello.load(path, threads=THREADS, precision=precision), reader.read(path).to_graph()
        runners = {"niello": model.run, "onnxruntime": peers.load_onnxruntime(path, THREADS)}
        runners["openvino"] = peers.load_openvino(path, THREADS, None, precision)
        for shape in (ROWS | NEIGHBOURS)[name.removesuffix("-bf16")]:
            feeds = feeds_for(model, shape)
            runners["fixed"] = peers.load_openvino(path, THREADS, shape, precision)
            difference = worst_difference(model.run(feeds), runners["onnxruntime"](feeds))
            seconds = peers.race({key: functools.partial(run, feeds) for key, run in runners.items()})
            ours = seconds.pop("niello")
            ratios.append(min(seconds[peer] for peer in peers.PEERS) / ours)
            row = [f"{name} {'x'.join(map(str, shape))}", f"{ours * 1e3:.1f}"]
            row += [f"{product_flops(graph, feeds) / ours / peak:.0%}"]
            row += [f"{time * 1e3:.1f} ({time / ours:.2f}x)" for time in seconds.values()]
            table.append([*row, f"{ratios[-1]:.2f}x", f"{difference:.0e}"])
    print_table(table)
    print(f"geometric mean against the faster peer: {statistics.geometric_mean(ratios):.2f}x")


if __name__ == "__main__":
    main()

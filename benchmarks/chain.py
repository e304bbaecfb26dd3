"""Layer norm, GELU and a residual on 4096 x 1024, beside ONNX Runtime and OpenVINO. Fusion is all that counts here."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

import niello
from niello.cli import peers
from niello.cli.console import print_table
from niello.runtime.comparison import worst_difference
from niello.runtime.devices.cpu import limits

THREADS = 2
ROWS, COLUMNS = 4096, 1024
CHAIN = f"""
<ir_version: 9, opset_import: ["" : 20]>
chain (float[rows, {COLUMNS}] x, float[rows, {COLUMNS}] residual) => (float[rows, {COLUMNS}] y) {{
    normal = LayerNormalization(x, scale, bias)
    activated = Gelu(normal)
    y = Add(activated, residual)
}}
"""


def main() -> None:
    rng, model = np.random.default_rng(0), onnx.parser.parse_model(CHAIN)
    for name in ("scale", "bias"):
        model.graph.initializer.append(onnx.numpy_helper.from_array(rng.standard_normal(COLUMNS, np.float32), name))
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "chain.onnx"))
        runners = {"niello": niello.load(path, threads=THREADS).run}
        runners |= {peer: load(path, THREADS) for peer, load in peers.PEERS.items()}
        runners["openvino, fixed shape"] = peers.load_openvino(path, THREADS, (ROWS, COLUMNS))
        feeds = {name: rng.standard_normal((ROWS, COLUMNS), np.float32) for name in ("x", "residual")}
        results = runners["niello"](feeds)
        seconds = peers.race({name: functools.partial(run, feeds) for name, run in runners.items()})
    ours, table = seconds["niello"], [["runtime", "ms", "its time / Niello's", "difference"]]
    for name, time in seconds.items():
        difference = worst_difference(results, runners[name](feeds))
        table.append([name, f"{time * 1e3:.2f}", f"{time / ours:.2f}x", f"{difference:.0e}"])
    print_table(table)
    share = 3 * feeds["x"].nbytes / ours / limits.bandwidth(THREADS)
    print(f"{min(seconds[peer] for peer in peers.PEERS) / ours:.2f}x the faster peer, {share:.0%} of the bandwidth")


if __name__ == "__main__":
    main()

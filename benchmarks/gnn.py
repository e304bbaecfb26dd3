"""Two-layer graph neural networks beside PyTorch Geometric's own forms.

`python -m benchmarks.gnn NAME...` picks some, or others of the `LAYERS`. `--default` adds the default back end, which
takes minutes, and `--alone` leaves out all peers, which need gigabytes on a larger `--scale`.
"""

import argparse
import ctypes
import functools
import re
import warnings
from pathlib import Path

import torch
import torch_geometric
from torch_geometric import nn
from torch_geometric.utils import to_torch_csr_tensor

from benchmarks.pytorch import THREADS, in_new_process
from niello.cli import peers
from niello.cli.console import print_table
from niello.cli.demo import rmat

torch_geometric.backend.use_segment_matmul = False  # Or else RGCNConv branches on its data, which breaks the graph.
FEATURES, HIDDEN, CLASSES, HEADS, RELATIONS = 128, 64, 16, 4, 4


def _perceptron(inputs: int, outputs: int) -> torch.nn.Module:
    return torch.nn.Sequential(torch.nn.Linear(inputs, outputs), torch.nn.ReLU(), torch.nn.Linear(outputs, outputs))


def _attending(layer):
    return lambda: (layer(FEATURES, HIDDEN // HEADS, HEADS), layer(HIDDEN, CLASSES))


class _Dense(torch.nn.Linear):
    def forward(self, x, edges):
        return super().forward(x)


LAYERS = {
    "gcn": lambda **options: (nn.GCNConv(FEATURES, HIDDEN, **options), nn.GCNConv(HIDDEN, CLASSES, **options)),
    "sage": lambda: (nn.SAGEConv(FEATURES, HIDDEN), nn.SAGEConv(HIDDEN, CLASSES)),
    "gat": _attending(nn.GATConv),
    "gatv2": _attending(nn.GATv2Conv),
    "transformer": _attending(nn.TransformerConv),
    "sage_max": lambda: (nn.SAGEConv(FEATURES, HIDDEN, "max"), nn.SAGEConv(HIDDEN, CLASSES, "max")),
    "gin": lambda: (nn.GINConv(_perceptron(FEATURES, HIDDEN)), nn.GINConv(_perceptron(HIDDEN, CLASSES))),
    "appnp": lambda: (_Dense(FEATURES, CLASSES), nn.APPNP(K=10, alpha=0.1)),
    "rgcn": lambda: (nn.RGCNConv(FEATURES, HIDDEN, RELATIONS), nn.RGCNConv(HIDDEN, CLASSES, RELATIONS)),
    "edgeconv": lambda: (nn.EdgeConv(_perceptron(2 * FEATURES, HIDDEN)), nn.EdgeConv(_perceptron(2 * HIDDEN, CLASSES))),
}
ON_CSR = {"gcn": {"cached": True}, "sage": {}, "gat": {}}  # The layers' best options there.


class TwoLayers(torch.nn.Module):
    def __init__(self, name: str, **options) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.first, self.second = LAYERS[name](**options)
        self.eval()

    def forward(self, x, *edges):
        return self.second(self.first(x, *edges).relu(), *edges)


def inputs(name: str, scale: int, seed: int = 0) -> tuple[torch.Tensor, ...]:
    """Features, edges in the order of their sources, and their types if the layers want those."""
    graph = rmat(scale, seed).tocoo()
    edge_index = torch.stack([torch.from_numpy(ends).long() for ends in graph.coords])
    types = [torch.randint(RELATIONS, edge_index.shape[1:])] if name == "rgcn" else []
    return torch.randn(graph.shape[0], FEATURES), edge_index, *types


def beside(seconds: dict[str, float], peer: str) -> str:
    return f"{seconds[peer] * 1e3:.0f} ({seconds[peer] / seconds['niello']:.2f}x)" if peer in seconds else "-"


def extra_megabytes(call) -> float:
    """How far the process's resident memory rises during two calls, on Linux."""

    def status(field: str) -> int:
        return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    call()
    call()
    return (status("VmHWM") - before) / 1e6


@torch.no_grad()
def measure(name: str, arguments: argparse.Namespace) -> list[str]:
    """A row of the table. It needs a process of its own, in which no memory is left from another."""
    torch.set_num_threads(THREADS)
    warnings.filterwarnings("ignore")
    warnings.filterwarnings("error", message="Niello leaves")
    model, (x, *edges) = TwoLayers(name), inputs(name, arguments.scale)
    compiled = torch.compile(model, backend="niello", dynamic=True, fullgraph=True)
    compiled(*inputs(name, 8))  # The compiler's own memory is not the model's.
    ours = functools.partial(compiled, x, *edges)
    memory = extra_megabytes(ours)

    # It avoids the model's `forward`, which Dynamo would serve with the whole graph from above.
    plain = torch.compile(
        lambda x, *edges: model.second(model.first(x, *edges).relu(), *edges), backend="niello", dynamic=True
    )
    calls, difference = {"niello": ours, "plain": functools.partial(plain, x, *edges)}, "-"
    calls["plain"]()
    if not arguments.alone:
        difference = f"{(torch.stack([ours(), calls['plain']()]) - model(x, *edges)).abs().max():.0e}"
        calls["eager"] = functools.partial(model, x, *edges)
        if name in ON_CSR:
            adjacency = to_torch_csr_tensor(*edges, size=len(x))
            calls["csr"] = functools.partial(TwoLayers(name, **ON_CSR[name]), x, adjacency)
        if arguments.default:
            calls["default"] = functools.partial(torch.compile(model), x, *edges)
            calls["default"]()
    others = inputs(name, arguments.scale, 1)[1:]

    def on_a_new_graph() -> None:
        others[0][1, 1] = (others[0][1, 1] + 1) % len(x)
        compiled(x, *others)

    calls["new"] = on_a_new_graph
    seconds = peers.race(calls, arguments.rounds)

    def against_eager(way: str) -> str:
        return f"{seconds[way] * 1e3:.0f}" + ("" if arguments.alone else f" ({seconds['eager'] / seconds[way]:.1f}x)")

    cells = [*(beside(seconds, peer) for peer in ("eager", "default", "csr")), *map(against_eager, ("new", "plain"))]
    return [name, edges[0].shape[1], f"{seconds['niello'] * 1e3:.1f}", f"{memory:.0f}", *cells, difference]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(ON_CSR))
    parser.add_argument("--scale", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--default", action="store_true")
    parser.add_argument("--alone", action="store_true")
    arguments = parser.parse_args()
    print(f"RMAT-{arguments.scale}, {THREADS} threads. Times in ms. Niello has fullgraph=True, but for the plain call.")
    print("That call, and a new graph on every call, are set against eager.")
    header = ["model", "edges", "Niello", "extra MB", "eager", "default", "CSR, cached", "new graph", "plain call"]
    header += ["difference"]
    print_table([header, *(in_new_process(measure, name, arguments) for name in arguments.names)])


if __name__ == "__main__":
    main()

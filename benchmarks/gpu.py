"""A product, MiniLM and PageRank on the GPU, beside PyTorch on the same one: `python -m benchmarks --device gpu`.

On a software adapter it runs small problems, checks their results, and times nothing.
"""

import sys
import warnings

import numpy as np
import torch

import niello
from benchmarks.exports import MINILM
from benchmarks.models import feeds_for
from niello import algorithms, graphblas
from niello.cli import peers
from niello.cli.console import print_table
from niello.cli.demo import rmat
from niello.graphblas import io
from niello.runtime import devices
from niello.runtime.comparison import worst_difference
from niello.webnn import MLGraphBuilder, ml

ROUNDS, DAMPING = 20, 0.85
TOLERANCE = 1e-3


def matmul(where: torch.device, side: int):
    """The operands and the result stay on the GPU. Reading one number waits for it."""
    a, b = np.random.default_rng(0).standard_normal((2, side, side), np.float32)
    context = ml.create_context(device_type="gpu")
    builder = MLGraphBuilder(context)
    operands = [builder.input(name, data_type="float32", shape=a.shape) for name in "ab"]
    graph = builder.build({"c": builder.matmul(*operands)})
    left, right, product, flag = (
        context.create_tensor("float32", shape, readable=True, writable=True) for shape in [a.shape] * 3 + [()]
    )
    context.write_tensor(left, a)
    context.write_tensor(right, b)

    def ours():
        context.dispatch(graph, {"a": left, "b": right}, {"c": product})
        context.read_tensor(flag)

    ours()
    x, y = torch.from_numpy(a).to(where), torch.from_numpy(b).to(where)
    return ours, lambda: (x @ y)[0, 0].item(), context.read_tensor(product), (x @ y).cpu().numpy()


def minilm(where: torch.device, shape: tuple[int, int]):
    """From tokens on the host to hidden states on the host."""
    import transformers

    model = niello.load(MINILM, device="gpu")
    module = transformers.AutoModel.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").eval().to(where)
    feeds = feeds_for(model, shape)

    def ours():
        return next(iter(model.run(feeds).values()))

    @torch.inference_mode()
    def theirs():
        return module(**{name: torch.from_numpy(x).to(where) for name, x in feeds.items()})[0].cpu().numpy()

    return ours, theirs, ours(), theirs()


def pagerank(where: torch.device, scale: int):
    """The graph is on the GPU beforehand, and the ranks come back to the host."""
    edges = rmat(scale)
    count, incoming, degree = edges.shape[0], edges.T.tocsr(), torch.from_numpy(np.diff(edges.indptr)).to(where)
    with warnings.catch_warnings(action="ignore"):
        parts = map(torch.from_numpy, (incoming.indptr, incoming.indices, np.ones(edges.nnz, np.float32)))
        pattern = torch.sparse_csr_tensor(*parts, edges.shape).to(where)
    share, is_sink, matrix = DAMPING / degree.clamp(min=1), (degree == 0).float(), io.from_scipy_sparse(edges)

    def ours():
        with graphblas.use(device="gpu"):
            return algorithms.pagerank(matrix, tol=0, max_iter=ROUNDS).to_dense()

    def theirs():
        rank = torch.full((count,), 1 / count, device=where)
        for _ in range(ROUNDS):
            rank = pattern @ (rank * share) + (1 - DAMPING + DAMPING * rank.dot(is_sink)) / count
        return rank.cpu().numpy()

    return ours, theirs, ours().astype(np.float32), theirs()


PROBLEMS = [(matmul, 1024), (matmul, 4096), (minilm, (1, 128)), (minilm, (32, 128)), (pagerank, 20)]
SMALL_PROBLEMS = [(matmul, 128), (minilm, (1, 8)), (pagerank, 8)]


def main() -> None:
    try:
        target = devices.create("gpu").target
    except niello.DeviceError as error:
        sys.exit(str(error))
    accelerator = None if target.is_software else torch.accelerator.current_accelerator(check_available=True)
    torch.set_float32_matmul_precision("highest")
    if target.is_software:
        print(f"{target.name} is a software adapter, so nothing is timed.")
    else:
        print(f"{target.name}; PyTorch {torch.__version__} on {accelerator or 'no GPU'}. Times in ms.")
    table = [["problem", "Niello", "PyTorch", "difference"]]
    for problem, size in SMALL_PROBLEMS if target.is_software else PROBLEMS:
        # PyTorch has sparse CSR on CUDA only. On the CPU it still checks the result.
        has_peer = accelerator is not None and (problem is not pagerank or accelerator.type == "cuda")
        ours, theirs, result, expected = problem(accelerator if has_peer else torch.device("cpu"), size)
        difference = worst_difference({"": result}, {"": expected})
        assert difference < TOLERANCE, f"{problem.__name__} differs by {difference}"
        calls = {"ours": ours, "theirs": theirs} if has_peer else {} if target.is_software else {"ours": ours}
        seconds = peers.race(calls)
        own = f"{seconds['ours'] * 1e3:.2f}" if seconds else ""
        peer = f"{seconds['theirs'] * 1e3:.2f} ({seconds['theirs'] / seconds['ours']:.2f}x)" if has_peer else ""
        table.append([f"{problem.__name__} {size}", own, peer, f"{difference:.0e}"])
    print_table(table)

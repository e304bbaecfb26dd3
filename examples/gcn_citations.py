"""Trains a GCN on a citation graph, through Niello and in eager PyTorch: `python gcn_citations.py [GRAPH.npz]`.

The file holds `edges` (a row for each), `features`, `labels`, `train_idx` and `test_idx`, as for Cora. Without one,
the graph is made up: papers mostly cite, and share words with, those on their own topic.
"""

import sys
import time
from collections.abc import Mapping

import numpy as np
import torch
from torch_geometric.nn import GCNConv


class GCN(torch.nn.Module):
    def __init__(self, words: int, topics: int, dropout: float) -> None:
        super().__init__()
        self.first, self.second = GCNConv(words, 16), GCNConv(16, topics)
        self.dropout = torch.nn.Dropout(dropout)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        return self.second(self.dropout(self.first(x, edge_index).relu()), edge_index)


def made_up_graph(papers: int = 2100, words: int = 350, topics: int = 7) -> Mapping[str, np.ndarray]:
    rng = np.random.default_rng(0)
    labels, citing = np.arange(papers) % topics, rng.integers(papers, size=2 * papers)
    cited = np.where(rng.random(citing.size) < 0.8, topics, 1) * rng.integers(papers, size=citing.size) + citing
    edges = np.stack([citing, cited % papers], axis=1)
    is_on_topic = labels[:, None] == np.arange(words) % topics
    return {
        "edges": np.concatenate([edges, edges[:, ::-1]]),
        "features": rng.random((papers, words)) < np.where(is_on_topic, 0.08, 0.02),
        "labels": labels,
        "train_idx": np.arange(140),
        "test_idx": np.arange(papers // 2, papers),
    }


def train(model: torch.nn.Module, graph: Mapping[str, np.ndarray], epochs: int) -> tuple[float, float]:
    """The accuracy on the test papers, and the seconds that a typical epoch took."""
    x, edge_index = torch.from_numpy(graph["features"]).float(), torch.from_numpy(graph["edges"]).long().T.contiguous()
    labels, known, test = (torch.from_numpy(graph[key]).long() for key in ("labels", "train_idx", "test_idx"))
    optimizer, times = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4), []
    for _ in range(epochs):
        start = time.perf_counter()
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x, edge_index)[known], labels[known]).backward()
        optimizer.step()
        times.append(time.perf_counter() - start)
    with torch.no_grad():
        is_right = model.eval()(x, edge_index).argmax(1) == labels
    return float(is_right[test].float().mean()), float(np.median(times))


def main(path: str | None = None, epochs: int = 200, dropout: float = 0.5) -> list[float]:
    """Niello's accuracy, and eager PyTorch's. They start from the same weights, but draw different masks."""
    graph, accuracies = np.load(path) if path else made_up_graph(), []
    for name in ("Niello", "eager"):
        torch.manual_seed(0)
        model = GCN(graph["features"].shape[1], int(graph["labels"].max()) + 1, dropout)
        if name == "Niello":
            model.compile(backend="niello", fullgraph=True)
        accuracy, seconds = train(model, graph, epochs)
        print(f"{name}: {accuracy:.1%} of the test papers are right; an epoch takes {seconds * 1e3:.1f} ms")
        accuracies.append(accuracy)
    return accuracies


if __name__ == "__main__":
    main(*sys.argv[1:2])

"""Trains a GCN on a citation graph with PyTorch, and runs it with Niello: `python gcn_citations.py [GRAPH.npz]`.

The file holds `edges` (a row for each), `features`, `labels`, `train_idx` and `test_idx`, as for Cora. Without one,
the graph is made up: papers mostly cite, and share words with, those on their own topic.
"""

import sys
from collections.abc import Mapping

import numpy as np
import torch
from torch_geometric.nn import GCNConv


class GCN(torch.nn.Module):
    def __init__(self, words: int, topics: int) -> None:
        super().__init__()
        self.first, self.second = GCNConv(words, 16), GCNConv(16, topics)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor) -> torch.Tensor:
        hidden = torch.nn.functional.dropout(self.first(x, edge_index).relu(), training=self.training)
        return self.second(hidden, edge_index)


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


def main(path: str | None = None, epochs: int = 100) -> tuple[torch.Tensor, torch.Tensor, float]:
    """PyTorch's scores, Niello's, and the accuracy of Niello's on the test papers."""
    graph = np.load(path) if path else made_up_graph()
    x = torch.from_numpy(graph["features"]).float()
    edges, labels, train, test = (
        torch.from_numpy(graph[key]).long() for key in ("edges", "labels", "train_idx", "test_idx")
    )
    edge_index = edges.T.contiguous()

    torch.manual_seed(0)
    model = GCN(x.shape[1], int(labels.max()) + 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=5e-4)
    for _ in range(epochs):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x, edge_index)[train], labels[train]).backward()
        optimizer.step()

    model.eval()
    with torch.no_grad():
        theirs = model(x, edge_index)
        ours = torch.compile(model, backend="niello", fullgraph=True)(x, edge_index)

    accuracy = float((ours.argmax(1) == labels)[test].float().mean())
    print(f"{int((ours.argmax(1) == theirs.argmax(1)).sum())} of {len(labels)} predictions are the same")
    print(f"largest difference in a score: {float((ours - theirs).abs().max()):.1e}; test accuracy: {accuracy:.1%}")
    return theirs, ours, accuracy


if __name__ == "__main__":
    main(*sys.argv[1:2])

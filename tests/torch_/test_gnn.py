"""PyTorch Geometric's layers, unchanged."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch._dynamo.utils import counters
from torch_geometric import nn

import niello

LAYERS = {
    "gcn": lambda: nn.GCNConv(5, 7),
    "sage": lambda: nn.SAGEConv(5, 7),
    "sage_max": lambda: nn.SAGEConv(5, 7, aggr="max"),
    "gat": lambda: nn.GATConv(5, 7, heads=3),
    "gat_heads_in_groups": lambda: nn.GATConv(5, 24, heads=6, concat=False),
    "gat_one_head": lambda: nn.GATConv(5, 20),
    "sage_narrowing": lambda: nn.SAGEConv(5, 3),
    "gin_narrowing": lambda: nn.GINConv(torch.nn.Linear(5, 2), eps=0.25),
    "gin": lambda: nn.GINConv(torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.ReLU()), eps=0.25),
}


def graph(nodes, edges):
    """Unsorted, with loops, repeated edges and isolated nodes."""
    index = torch.randint(nodes - 2, (2, edges))
    index[:, 0], index[:, 1] = 1, index[:, 2]
    return torch.randn(nodes, 5), index


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_one_graph_for_all_sizes_and_checks_its_indices(agree, name):
    layer, (x, index) = LAYERS[name]().eval(), graph(13, 41)
    counters.clear()
    compiled = agree(layer, (x, index), dynamic=True, fullgraph=True)
    for arguments in (graph(30, 9), graph(4, 100), (x, torch.full((2, 3), 4)), (x, index)):
        with niello.trace() as trace:
            torch.testing.assert_close(compiled(*arguments), layer(*arguments), rtol=1e-4, atol=1e-5)
        assert trace.launches
    assert counters["stats"]["unique_graphs"] == 1

    index.numpy()[1, 5:20] = 12  # PyTorch does not notice this write.
    torch.testing.assert_close(compiled(x, index), layer(x, index), rtol=1e-4, atol=1e-5)
    for row, bad in [(0, 13), (1, 13), (0, -1), (1, -1)]:
        broken = index.clone()
        broken[row, 7] = bad
        with pytest.raises(IndexError, match=f"index {bad} is out of range"):
            compiled(x, broken)


@pytest.mark.parametrize("name", ["gcn", "sage", "sage_max", "gat"])
def test_a_layer_runs_on_the_gpu_with_its_pattern_kept(gpu, agree, name):
    layer, (x, index) = LAYERS[name]().eval(), graph(50, 20_000)
    index[1, 200:] = 3  # A hub, and rows too short for a tile.
    compiled = agree(layer, graph(13, 41), (x, index), dynamic=True, fullgraph=True, options={"device": "gpu"})
    with niello.trace() as trace:
        compiled(x, index)
    solvers = {launch.solver for launch in trace.launches}
    assert "gpu_spmm_pull" in solvers
    assert "gpu_merge_sort" not in solvers
    assert trace.submissions == 1
    index[1, 7] = 50
    with pytest.raises(IndexError, match="index 50 is out of range"):
        compiled(x, index)


def test_a_gcn_gives_the_same_on_cora_on_the_gpu(gpu, shared, agree):
    cora = np.load(shared / "graphs" / "cora" / "cora.npz")
    x, index = torch.from_numpy(cora["features"]).float(), torch.from_numpy(cora["edges"]).long().T.contiguous()
    first, second = nn.GCNConv(x.shape[1], 16).eval(), nn.GCNConv(16, 7).eval()
    agree(lambda x, index: second(first(x, index).relu(), index), (x, index), options={"device": "gpu"})


@pytest.mark.parametrize("name", ["gcn", "gat"])
def test_a_layer_that_dynamo_cuts_up_keeps_its_pattern(agree, name):
    layer, arguments = LAYERS[name]().eval(), graph(13, 41)
    compiled = agree(layer, graph(30, 9), arguments, dynamic=True)
    with niello.trace() as trace:
        compiled(*arguments)
    solvers = {launch.solver for launch in trace.launches}
    assert "spmm_pull" in solvers
    assert "pattern" not in solvers


def test_edge_weights_and_a_graph_without_edges(agree):
    (x, index), weights = graph(13, 41), torch.rand(41)
    agree(LAYERS["gcn"](), (x, index, weights), (x, index, weights * 3), (x, index[:, :0], weights[:0]), dynamic=False)


def test_a_batch_of_graphs_is_pooled(agree):
    layer = LAYERS["gin"]()

    def classify(x, index, batch):
        return nn.global_mean_pool(layer(x, index), batch)

    batches = [(*graph(nodes, 3 * nodes), torch.arange(nodes) // 4) for nodes in (11, 18, 26)]
    agree(classify, *batches, dynamic=True)


def test_a_gcn_trained_on_cora_predicts_the_same(shared):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "gcn_citations.py"))
    with torch.enable_grad():
        theirs, ours, accuracy = example["main"](shared / "graphs" / "cora" / "cora.npz", epochs=20)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=1e-4)
    assert torch.equal(ours.argmax(1), theirs.argmax(1))
    assert accuracy > 0.7

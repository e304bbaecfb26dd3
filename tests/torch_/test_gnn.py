"""PyTorch Geometric's layers, unchanged."""

import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from torch._dynamo.utils import counters
from torch_geometric import nn

import niello
from niello.compiler import pipeline
from niello.ir import dims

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
TRAINED = {
    **{name: LAYERS[name] for name in ("gcn", "sage", "sage_max", "gat", "gin")},
    "gatv2": lambda: nn.GATv2Conv(5, 7, heads=2),
    "transformer": lambda: nn.TransformerConv(5, 7, heads=2),
    "appnp": lambda: nn.APPNP(K=2, alpha=0.1),
    "edge_conv": lambda: nn.EdgeConv(torch.nn.Sequential(torch.nn.Linear(10, 7), torch.nn.ReLU())),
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


@pytest.mark.parametrize("name", TRAINED)
def test_a_layer_trains_on_graphs_of_any_size_and_holds_no_messages(learn, saved_by, no_compiling, monkeypatch, name):
    plans, compile_graph = [], pipeline.compile_graph
    monkeypatch.setattr(pipeline, "compile_graph", lambda *given: plans.append(compile_graph(*given)) or plans[-1])
    layer, (x, index) = TRAINED[name](), graph(13, 4000)
    compiled = learn(layer, graph(13, 41), dynamic=True, fullgraph=True)
    with no_compiling():
        learn(layer, graph(30, 9), graph(4, 100), (x, index), compiled=compiled)
        with niello.trace() as trace:
            learn(layer, (x + 1, index), compiled=compiled)
    assert "pattern" not in {launch.solver for launch in trace.launches}
    assert all(tensor is index or tensor.numel() < 4000 for tensor in saved_by(compiled, x.requires_grad_(), index))
    # With 13 for each free size but that of the edges, nothing that a kernel writes may have 5 floats for an edge.
    for plan in plans:
        (edges,) = (spec.shape[1] for spec in plan.inputs if spec.dtype == np.int64 and len(spec.shape) == 2)
        for step in plan.steps:
            names = zip(step.kernel.signature.sizes, step.sizes)
            sizes = {own: 4000 if name in edges.free or name[0] == "#" else 13 for own, name in names}
            assert all(dims.evaluate(node.size, sizes) < 5 * 4000 for node in step.kernel.signature.outputs)


@pytest.mark.parametrize("name", ["gcn", "gat"])
def test_a_layer_trains_on_the_gpu(gpu, learn, name):
    learn(LAYERS[name](), graph(13, 41), fullgraph=True, options={"device": "gpu"})


def test_gradients_do_not_depend_on_the_number_of_threads():
    layer, (x, index), gradients = LAYERS["gat"](), graph(9000, 50_000), []
    for threads in (1, 3):
        compiled = torch.compile(layer, backend="niello", dynamic=True, fullgraph=True, options={"threads": threads})
        with torch.enable_grad():
            result = compiled(x.requires_grad_(), index)
        gradients.append(torch.autograd.grad(result, [x, *layer.parameters()], result))
    assert all(map(torch.equal, *gradients))


def test_dropout_on_edges_has_the_same_mask_in_both_orders():
    def spread(x, index):
        messages = torch.nn.functional.dropout(x[index[0]])
        return torch.zeros_like(x).index_add(0, index[1], messages), messages.detach() != 0

    x, index = graph(13, 41)
    with torch.enable_grad():
        result, kept = torch.compile(spread, backend="niello", dynamic=True)(x.requires_grad_(), index)
        expected = torch.zeros_like(x).index_add(0, index[1], x[index[0]] * kept * 2)
    torch.testing.assert_close(*([each, *torch.autograd.grad(each, x, x)] for each in (result, expected)))


@pytest.mark.parametrize("is_whole", [False, True])
def test_each_relation_keeps_its_pattern(learn, monkeypatch, is_whole):
    monkeypatch.setattr("torch_geometric.backend.use_segment_matmul", False if is_whole else None)
    layer, arguments = nn.RGCNConv(5, 7, 3), (*graph(13, 42), torch.arange(42) % 3)
    compiled = learn(layer, arguments, arguments, dynamic=True, fullgraph=is_whole)
    with niello.trace() as trace:
        learn(layer, arguments, compiled=compiled)
    solvers = [launch.solver for launch in trace.launches]
    assert "spmm_pull" in solvers
    assert "pattern" not in solvers


@pytest.mark.parametrize("is_whole", [False, True])
def test_batches_of_graphs_are_pooled_with_no_compiling(agree, learn, no_compiling, is_whole):
    layer = LAYERS["gin"]()

    def classify(x, index, batch):
        x = layer(x, index)
        return nn.global_mean_pool(x, batch) + nn.global_max_pool(x, batch) * nn.global_add_pool(x, batch)

    first, *batches = [(*graph(nodes, 3 * nodes), torch.arange(nodes) // 4) for nodes in (11, 18, 26)]
    compiled = agree(classify, first, dynamic=True, fullgraph=is_whole)
    learn(classify, first, compiled=compiled)
    with no_compiling():
        learn(classify, *batches, compiled=compiled)
        torch.testing.assert_close(compiled(*batches[0]), classify(*batches[0]))


def test_a_gcn_trained_on_cora_is_as_good_as_eagers(shared):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "gcn_citations.py"))
    with torch.enable_grad(), niello.trace() as trace:
        ours, theirs = example["main"](shared / "graphs" / "cora" / "cora.npz", epochs=40, dropout=0)
    assert "outer_sums" in {launch.solver for launch in trace.launches}
    assert ours == pytest.approx(theirs, abs=0.01)
    assert ours > 0.75

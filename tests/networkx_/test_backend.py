import copy
import pickle
import random
import re
from fractions import Fraction

import networkx as nx
import numpy as np
import pytest
from processes import run_script

import niello
from niello.networkx import backend

pytestmark = pytest.mark.filterwarnings("ignore:Note. conversions to backend graphs", "ignore:invalid value")

KINDS = [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph]
A, B = ("a", 1), 0  # Two of the nodes.
CALLS = {
    "pagerank": [
        {},
        {"weight": None, "alpha": 0.5},
        {"personalization": {A: 2, B: 1}, "dangling": {B: 1}, "nstart": {A: 1}, "weight": "cost"},
        {"max_iter": 1},
        {"personalization": {"absent": 1}},
    ],
    "betweenness_centrality": [
        {},
        {"normalized": False},
        {"endpoints": True},
        {"k": 3, "seed": 1},
        {"k": 1, "seed": 2, "normalized": False},
        {"k": 2, "seed": 3, "endpoints": True, "normalized": False},
    ],
    "triangles": [{}, {"nodes": A}, {"nodes": [B, "absent", A, B]}, {"nodes": []}, {"nodes": -1}],
    "clustering": [{}, {"weight": "weight"}, {"nodes": A}, {"nodes": [B, A], "weight": "cost"}],
    "average_clustering": [{}, {"count_zeros": False, "weight": "cost"}],
    "transitivity": [{}],
    "bfs_layers": [{"sources": A}, {"sources": [B, A]}, {"sources": []}, {"sources": [-1]}],
    "single_source_shortest_path_length": [{"source": A}, {"source": B, "cutoff": 1.5}, {"source": A, "cutoff": -1}],
    "single_target_shortest_path_length": [{"target": A}, {"target": B, "cutoff": 1}],
    "all_pairs_shortest_path_length": [{"cutoff": 2}],
    "descendants_at_distance": [{"source": A, "distance": distance} for distance in (0, 2, 99)],
    "descendants": [{"source": A}],
    "ancestors": [{"source": A}],
    "has_path": [{"source": A, "target": target} for target in (A, B, "alone", "absent")],
    "single_source_dijkstra_path_length": [{"source": A, **x} for x in ({}, {"cutoff": 4}, {"weight": "cost"})],
    "single_source_bellman_ford_path_length": [{"source": A}, {"source": B, "weight": "gain"}],
    "all_pairs_dijkstra_path_length": [{"cutoff": 5}],
    "all_pairs_bellman_ford_path_length": [{"weight": "cost"}],
    "dijkstra_path_length": [{"source": A, "target": target} for target in (A, B, "alone")],
    "bellman_ford_path_length": [{"source": A, "target": target, "weight": "gain"} for target in (A, B, "alone")],
    "shortest_path_length": [
        {**ends, **how}
        for ends in ({}, {"source": A}, {"target": B}, {"source": A, "target": B}, {"source": A, "target": "alone"})
        for how in ({}, {"weight": "cost"}, {"weight": "weight", "method": "bellman-ford"}, {"method": "guess"})
    ],
    "shortest_path": [
        {**ends, **how}
        for ends in ({}, {"source": A}, {"target": B}, {"source": A, "target": B}, {"source": A, "target": "absent"})
        for how in ({}, {"weight": "cost"}, {"weight": "cost", "method": "bellman-ford"}, {"method": "guess"})
    ],
    "single_source_shortest_path": [{"source": A}, {"source": B, "cutoff": 1.5}],
    "single_target_shortest_path": [{"target": A}, {"target": B, "cutoff": 0}],
    "all_pairs_shortest_path": [{"cutoff": 2}],
    **{
        name: [{"source": A, "target": target} for target in (A, B, 1, "alone")]
        for name in ("bidirectional_shortest_path", "dijkstra_path", "single_source_dijkstra")
    },
    "single_source_dijkstra_path": [{"source": A}, {"source": B, "cutoff": 4}],
    **{
        f"multi_source_dijkstra{end}": [{"sources": [B, A]}, {"sources": [A, 1], "cutoff": 2}, {"sources": []}]
        for end in ("", "_path", "_path_length")
    },
    "all_pairs_dijkstra": [{"cutoff": 5}],
    "all_pairs_dijkstra_path": [{"weight": "cost"}],
    "bellman_ford_path": [{"source": A, "target": B, "weight": "cost"}],
    "single_source_bellman_ford": [{"source": A, "weight": "cost"}],
    "single_source_bellman_ford_path": [{"source": A, "weight": "cost"}],
    "all_pairs_bellman_ford_path": [{"weight": "cost"}],
    "eigenvector_centrality": [{}, {"weight": "cost", "max_iter": 500}],
    "katz_centrality": [{}, {"alpha": 0.02, "beta": 2, "weight": "weight", "normalized": False}, {"beta": {A: 1}}],
    "closeness_centrality": [{}, {"distance": "cost", "wf_improved": False}, {"u": A}],
    "harmonic_centrality": [{}, {"distance": "weight"}, {"nbunch": [A, 1], "sources": [B, 1]}],
    "ego_graph": [{"n": A}, {"n": B, "radius": 3, "distance": "weight", "center": False}, {"n": A, "undirected": True}],
    **{f"{kind}degree_centrality": [{}] for kind in ("", "in_", "out_")},
    "node_connected_component": [{"n": A}],
    **{name: [{}] for name in vars(backend) if "connected" in name and not name.startswith(("node", "strongly"))},
}
# These are compared on connected graphs without loops.
CALLS_ON_CONNECTED = {
    **{name: [{}, {"weight": "weight"}] for name in ("diameter", "radius", "center", "periphery", "wiener_index")},
    "eccentricity": [{}, {"weight": "weight"}, {"v": 1}, {"v": [2, 1]}],
    "average_shortest_path_length": [{}, {"weight": "weight"}, {"method": "guess"}],
    "core_number": [{}],
    **{name: [{"k": k} for k in (None, 2, 4)] for name in ("k_core", "k_shell", "k_crust", "k_corona")},
    "k_truss": [{"k": k} for k in (0, 3, 3.5, 4)],
}


def random_graph(kind, seed):
    """With loops, parallel edges, missing and zero weights, and nodes of several types in no order."""
    rng, G = random.Random(seed), kind()
    nodes = [A, B, frozenset("x"), *range(1, rng.choice([2, 12, 24]))]
    rng.shuffle(nodes)
    G.add_nodes_from([*nodes, "alone"])
    for _ in range(rng.choice([1, 3]) * len(nodes)):
        data = {"weight": rng.randrange(5), "cost": rng.random(), "gain": rng.randrange(-1, 12)}
        G.add_edge(*rng.choices(nodes, k=2), **(data if rng.random() < 0.9 else {}))
    return G


def outcome(name, G, **arguments):
    try:
        result = getattr(nx, name)(G, **arguments)
        return list(result) if hasattr(result, "__next__") else result
    except (nx.NetworkXException, ValueError, ZeroDivisionError, KeyError) as error:
        return type(error)


def assert_same(actual, expected, in_order):
    if isinstance(expected, nx.Graph):
        assert nx.utils.graphs_equal(actual, expected)
        return
    if isinstance(expected, dict):
        assert (list(actual) == list(expected)) if in_order else (actual.keys() == expected.keys())
        actual, expected = [actual[key] for key in expected], list(expected.values())
    if isinstance(expected, list | tuple):
        assert (type(actual), len(actual)) == (type(expected), len(expected))
        for pair in zip(actual, expected):
            assert_same(*pair, in_order)
    elif isinstance(expected, float):
        assert type(actual) is float and actual == pytest.approx(expected, rel=1e-12, abs=1e-15, nan_ok=True)
    else:
        assert actual == expected


def test_every_function_is_compared():
    compared = {*CALLS, *CALLS_ON_CONNECTED, "hits", "strongly_connected_components", "louvain_communities"}
    others = {"louvain_partitions", "can_run", "should_run", "convert_from_nx", "convert_to_nx"}
    assert compared == set(vars(backend)) - others


@pytest.mark.parametrize("name", sorted(CALLS))
def test_results_and_errors_are_those_of_networkx(name):
    graphs = [random_graph(kind, seed) for kind in KINDS for seed in range(4)]
    for G in [*graphs, nx.Graph(), nx.DiGraph(), nx.empty_graph([A, B]), nx.DiGraph([(A, A)])]:
        for arguments in CALLS[name]:
            is_weighted = "dijkstra" in name or "weight" in arguments
            in_order = not (re.search("bellman|harmonic", f"{name} {arguments}") or ("length" in name and is_weighted))
            assert_same(outcome(name, G, **arguments, backend="niello"), outcome(name, G, **arguments), in_order)


@pytest.mark.parametrize("name", sorted(CALLS_ON_CONNECTED))
@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph])
def test_on_connected_graphs(name, kind):
    G, rng = nx.cycle_graph(70, kind), random.Random(0)
    G.add_weighted_edges_from((*rng.sample(range(20), 2), rng.randrange(4)) for _ in range(60))
    for arguments in CALLS_ON_CONNECTED[name]:
        assert_same(outcome(name, G, **arguments, backend="niello"), outcome(name, G, **arguments), True)


def test_results_that_need_not_be_those_of_networkx():
    G = random_graph(nx.MultiDiGraph, 0)
    assert set(map(frozenset, nx.strongly_connected_components(G, backend="niello"))) == set(
        map(frozenset, nx.strongly_connected_components(G))
    )
    for actual, expected in zip(nx.hits(G, backend="niello"), nx.hits(G)):
        assert actual == pytest.approx(expected, abs=1e-9)
    G = nx.MultiGraph(nx.ring_of_cliques(6, 5))
    found = nx.community.louvain_communities(G, seed=0, backend="niello")
    assert sorted(map(sorted, found)) == [list(range(first, first + 5)) for first in range(0, 30, 5)]


@pytest.mark.parametrize(
    ("name", "weight", "arguments"),
    [
        ("betweenness_centrality", 2, {"weight": "weight"}),
        ("single_source_dijkstra_path_length", 2, {"source": 0, "weight": lambda *_: 3}),
        ("all_pairs_dijkstra_path_length", -1, {}),
        ("all_pairs_dijkstra_path_length", Fraction(1, 3), {}),
        ("dijkstra_path_length", 2**62, {"source": 0, "target": 2}),
        ("dijkstra_path_length", 2**70, {"source": 0, "target": 2}),
        ("single_source_bellman_ford_path_length", float("inf"), {"source": 0}),
        ("topological_sort", 1, {}),
    ],
)
def test_it_declines_and_networkx_can_take_over(name, weight, arguments):
    G = nx.DiGraph([(0, 1, {"weight": weight}), (1, 2, {"weight": weight})])
    with pytest.raises(NotImplementedError):
        getattr(nx, name)(G, **arguments, backend="niello")
    expected = outcome(name, G, **arguments)
    with nx.config.backend_priority(algos=["niello"]):
        assert outcome(name, G, **arguments) == expected


@pytest.mark.parametrize(
    ("name", "G", "arguments", "gains"),
    [
        ("pagerank", nx.barabasi_albert_graph(1000, 8, seed=0), {}, True),
        ("pagerank", nx.karate_club_graph(), {}, False),
        ("triangles", nx.barabasi_albert_graph(1000, 8, seed=0), {"nodes": 0}, False),
        ("diameter", nx.cycle_graph(300), {}, True),
        ("closeness_centrality", nx.caveman_graph(200, 3), {}, False),
        ("betweenness_centrality", nx.path_graph(300), {}, False),
        ("single_source_dijkstra_path_length", nx.path_graph(5000), {"source": 0}, False),
        ("single_source_dijkstra_path_length", nx.barabasi_albert_graph(2000, 8, seed=0), {"source": 0}, True),
    ],
)
def test_by_priority_it_runs_only_where_it_gains(name, G, arguments, gains):
    with nx.config.backend_priority(algos=["niello"]), niello.trace() as trace:
        actual = outcome(name, G, **arguments)
    assert bool(trace.launches) == gains
    assert_same(actual, outcome(name, G, **arguments), False)


def test_a_change_shows_in_the_graph_and_in_its_views():
    G = nx.path_graph(4)
    graphs = G, G.subgraph([0, 1, 2])
    assert [nx.triangles(each, 0, backend="niello") for each in graphs] == [0, 0]
    G.add_edge(0, 2)
    assert [nx.triangles(each, 0, backend="niello") for each in graphs] == [1, 1]


def edge_data(G, u, v):
    return G[u][v][0] if G.is_multigraph() else G[u][v]


def add_edges_until_one_fails(G):
    with pytest.raises(nx.NetworkXError):
        G.add_edges_from([(2, 3, {"weight": 4}), (0,)])


def move_an_edge_through_the_dicts(G):
    rows = dict(G.adjacency())
    rows[0][3] = data = rows[0].pop(1)
    others = G._pred if G.is_directed() else rows
    del others[1][0]
    others[3][0] = data


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "change",
    [
        lambda G: edge_data(G, 0, 1).update(weight=50),
        lambda G: edge_data(G, 0, 1).update(weight=1.0),
        lambda G: edge_data(G, 0, 2).clear(),
        add_edges_until_one_fails,
        move_an_edge_through_the_dicts,
    ],
)
def test_a_change_that_networkx_does_not_notice_shows(kind, change):
    G = kind()
    G.add_weighted_edges_from([(0, 1, 1), (1, 2, 1), (0, 2, 9), (3, 3, 1)])
    calls = {
        "single_source_dijkstra_path_length": {"source": 0},
        "shortest_path_length": {"target": 2, "weight": "weight"},
        "pagerank": {},
        "clustering": {"weight": "weight"},
        "descendants": {"source": 0},
    }
    for prepare in (len, change):
        prepare(G)
        for name, arguments in calls.items():
            assert_same(outcome(name, G, **arguments, backend="niello"), outcome(name, G, **arguments), False)


def test_a_cycle_that_rounding_makes_negative_loses_no_path_in_silence():
    G = nx.DiGraph([(0, 1, {"weight": 0.1}), (1, 2, {"weight": 0.7}), (2, 1, {"weight": -0.7})])
    for ends in ({"source": 0}, {"source": 0, "target": 2}):
        expected = outcome("single_source_bellman_ford", G, **ends)
        assert outcome("single_source_bellman_ford", G, **ends, backend="niello") is expected is nx.NetworkXUnbounded


def test_parallel_edges_of_a_narrow_type_add_up():
    narrow, wide = (nx.MultiDiGraph([(0, v, {"weight": kind(100)}) for v in (1, 1, 2)]) for kind in (np.int8, int))
    assert nx.pagerank(narrow, backend="niello") == pytest.approx(nx.pagerank(wide))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda G: pickle.loads(pickle.dumps(G))], ids=["copy", "pickle"])
def test_a_graph_that_was_converted_can_be_copied(duplicate):
    G = nx.cycle_graph(3)
    expected = nx.clustering(G, backend="niello")
    other = duplicate(G)
    G.clear()
    assert nx.clustering(other, backend="niello") == expected


def test_importing_networkx_imports_nothing_of_ours():
    script = """
        import sys, networkx as nx

        nx.number_connected_components(nx.path_graph(3))
        print("niello" in nx.config.backends, {"niello", "numpy"} & set(sys.modules))
    """
    assert run_script(script) == "True set()"


def test_lengths_are_added_up_from_the_source_so_that_ties_fall_as_in_networkx():
    G = nx.Graph([(k, k + 1, {"weight": weight}) for k, weight in enumerate([0.1, 0.2, 0.3])])
    for name in ("eccentricity", "periphery", "diameter"):
        assert outcome(name, G, weight="weight", backend="niello") == outcome(name, G, weight="weight")

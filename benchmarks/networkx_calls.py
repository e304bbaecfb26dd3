"""NetworkX's functions with and without the back end."""

import contextlib
import functools
import random
import sys
import time

import networkx as nx

from niello.cli.console import print_table

CALLS = {
    "pagerank": (),
    "single_source_shortest_path_length": (0,),
    "single_source_dijkstra_path_length": (0,),
    "number_connected_components": (),
    "triangles": (),
    "core_number": (),
    "louvain_communities": (),
}
OTHERS = {
    **dict.fromkeys(["average_clustering", "degree_centrality", "eigenvector_centrality", "transitivity"], ()),
    **dict.fromkeys(["shortest_path", "dijkstra_path", "has_path"], (0, 9)),
    "ego_graph": (0,),
    "k_truss": (3,),
    "katz_centrality": (0.001,),
    "single_source_bellman_ford_path_length": (0,),
}
ALL_PAIRS = dict.fromkeys(["closeness_centrality", "center", "wiener_index", "betweenness_centrality"], ())


def seconds(call, prepare=lambda: None) -> float:
    """The best of as many calls as take 20 ms, and at least two."""
    times = []
    while len(times) < 2 or sum(times) < 0.02:
        prepare()
        start = time.perf_counter()
        with contextlib.suppress(nx.PowerIterationFailedConvergence):
            call()
        times.append(time.perf_counter() - start)
    return min(times)


def bound(name, G, arguments):
    return functools.partial(getattr(nx, name, None) or getattr(nx.community, name), G, *arguments)


def by_name() -> None:
    G = nx.barabasi_albert_graph(30_000, 8, seed=0)
    print(f"{G}. The speed-ups are for a call that converts it, and for a later one.")
    table = [["function", "NetworkX, ms", "converting", "converted"]]
    for name, arguments in CALLS.items():
        ours = functools.partial(call := bound(name, G, arguments), backend="niello")
        theirs, first, later = seconds(call), seconds(ours, G.__networkx_cache__.clear), seconds(ours)
        table.append([name, f"{theirs * 1e3:.0f}", f"{theirs / first:.1f}x", f"{theirs / later:.1f}x"])
    print_table(table)


def by_priority() -> None:
    """On graphs that are small, deep, or just large enough to be taken. Each call converts."""
    graphs = {
        "karate": nx.karate_club_graph(),
        "path 250": nx.path_graph(250),
        "skewed 250": nx.barabasi_albert_graph(250, 21, seed=0),
        "path 6k": nx.path_graph(6000),
        "grid 13k": nx.convert_node_labels_to_integers(nx.grid_2d_graph(115, 115)),
        "skewed 4k": nx.barabasi_albert_graph(4000, 7, seed=0),
    }
    table = {name: [name] for name in CALLS | OTHERS | ALL_PAIRS}
    for G in graphs.values():
        nx.set_edge_attributes(G, {edge: random.Random(edge[1]).randint(1, 9) for edge in G.edges}, "weight")
        for name, arguments in (CALLS | OTHERS | ALL_PAIRS).items():
            if name in ALL_PAIRS and len(G) > 1000:
                table[name].append("")
                continue
            theirs = seconds(call := bound(name, G, arguments))
            with nx.config.backend_priority(algos=["niello"], generators=["niello"]):
                table[name].append(f"{theirs / seconds(call, G.__networkx_cache__.clear):.2f}x")
    print_table([["by priority", *graphs], *table.values()])


def main() -> None:
    nx.config.warnings_to_ignore.add("cache")
    for part in (by_name, by_priority):
        if part.__name__ in sys.argv or not {"by_name", "by_priority"} & set(sys.argv):
            part()


if __name__ == "__main__":
    main()

"""NetworkX's functions with and without the back end."""

import functools
import time

import networkx as nx

from niello.cli.console import print_table

CALLS = {
    "pagerank": (),
    "single_source_shortest_path_length": (0,),
    "single_source_dijkstra_path_length": (0,),
    "number_connected_components": (),
    "triangles": (),
}


def seconds(call, prepare=lambda: None) -> float:
    times = []
    for _ in range(2):
        prepare()
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    G = nx.barabasi_albert_graph(30_000, 8, seed=0)
    nx.config.warnings_to_ignore.add("cache")
    print(f"{G}. The speed-ups are for a call that converts it, and for a later one.")
    table = [["function", "NetworkX, ms", "converting", "converted"]]
    for name, arguments in CALLS.items():
        call = functools.partial(getattr(nx, name), G, *arguments)
        ours = functools.partial(call, backend="niello")
        theirs, first, later = seconds(call), seconds(ours, G.__networkx_cache__.clear), seconds(ours)
        table.append([name, f"{theirs * 1e3:.0f}", f"{theirs / first:.1f}x", f"{theirs / later:.1f}x"])
    print_table(table)


if __name__ == "__main__":
    main()

"""Graph algorithms, written on the public GraphBLAS API.

Each takes a square Matrix or SciPy sparse array in which entry (i, j) is an edge from i to j, whatever its value.
"""

from niello.algorithms.centrality import betweenness, pagerank
from niello.algorithms.communities import connected_components, label_propagation
from niello.algorithms.paths import bfs, sssp
from niello.algorithms.triangles import clustering, triangle_count

__all__ = [
    "betweenness",
    "bfs",
    "clustering",
    "connected_components",
    "label_propagation",
    "pagerank",
    "sssp",
    "triangle_count",
]

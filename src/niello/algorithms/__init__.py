"""Graph algorithms, written on the public GraphBLAS API.

Each takes a square Matrix or SciPy sparse array in which entry (i, j) is an edge from i to j, whatever its value.
"""

from niello.algorithms.centrality import eigenvector_centrality, hits, katz_centrality, pagerank
from niello.algorithms.communities import label_propagation, louvain
from niello.algorithms.components import connected_components, strongly_connected_components
from niello.algorithms.cores import core_number, k_truss
from niello.algorithms.geodesics import betweenness, closeness
from niello.algorithms.paths import bfs, sssp
from niello.algorithms.triangles import clustering, triangle_count

__all__ = [
    "betweenness",
    "bfs",
    "closeness",
    "clustering",
    "connected_components",
    "core_number",
    "eigenvector_centrality",
    "hits",
    "k_truss",
    "katz_centrality",
    "label_propagation",
    "louvain",
    "pagerank",
    "sssp",
    "strongly_connected_components",
    "triangle_count",
]

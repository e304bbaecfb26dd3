"""NetworkX's own tests, with each call that Niello implements sent to it."""

import re

from processes import python

MODULES = [
    "link_analysis.tests.test_pagerank",
    "centrality.tests.test_betweenness_centrality",
    *(
        f"centrality.tests.test_{name}_centrality"
        for name in ("closeness", "degree", "eigenvector", "harmonic", "katz")
    ),
    "link_analysis.tests.test_hits",
    "community.tests.test_louvain",
    "components.tests.test_strongly_connected",
    "tests.test_core",
    "tests.test_distance_measures",
    "tests.test_wiener",
    "tests.test_cluster",
    "tests.test_dag",
    "components.tests.test_connected",
    "components.tests.test_weakly_connected",
    "traversal.tests.test_bfs",
    "shortest_paths.tests.test_unweighted",
    "shortest_paths.tests.test_weighted",
    "shortest_paths.tests.test_generic",
]
# A call that is declined falls back to NetworkX, so this also says which of our functions returned a result.
SCRIPT = """
import sys, pytest
from niello.networkx import backend

answered = set()

def noting(name, function):
    def call(*args, **kwargs):
        result = function(*args, **kwargs)
        answered.add(name)
        return result
    return call

names = set(vars(backend))
vars(backend).update({name: noting(name, function) for name, function in vars(backend).items()})
status = pytest.main(sys.argv[1:])
print("never answered:", sorted(names - answered - {"convert_to_nx", "should_run"}))
sys.exit(status)
"""


def test_networkx_passes_its_own_tests_on_niello(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # Away from this project's settings for pytest.
    options = "-q", "-p", "no:cacheprovider", "--pyargs", *(f"networkx.algorithms.{name}" for name in MODULES)
    # That one has 500 cases, for a method that is declined.
    options += "networkx.generators.tests.test_ego", "-k", "not use_bounds_on_off"
    process = python("-c", SCRIPT, *options, NETWORKX_TEST_BACKEND="niello", NETWORKX_FALLBACK_TO_NX="1")
    assert process.returncode == 0, process.stdout[-8000:] + process.stderr
    assert "never answered: []" in process.stdout
    assert int(re.search(r"(\d+) passed", process.stdout)[1]) > 500

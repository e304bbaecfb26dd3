import os

import numpy as np
import pytest
from random_graphs import RUNS, RandomGraph

import niello

SEEDS = range(*map(int, os.environ.get("NIELLO_TEST_SEEDS", "0:60").split(":")))


def assert_compiled_matches_reference(graph, device="cpu"):
    compiled, reference = niello.load(graph.model, device=device), niello.load(graph.model, device="reference")
    for run in range(RUNS):
        feeds = graph.feeds(run)
        expected = reference.run(feeds)
        for name, actual in compiled.run(feeds).items():
            assert actual.shape == expected[name].shape
            scale = np.abs(np.nan_to_num(expected[name])).max(initial=1)
            np.testing.assert_allclose(actual, expected[name], rtol=0, atol=1e-4 * scale, err_msg=f"{name}, run {run}")


@pytest.mark.parametrize("seed", SEEDS)
def test_compiled_graph_matches_the_reference(seed):
    assert_compiled_matches_reference(RandomGraph(seed))


@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 3])
def test_graph_on_the_gpu_matches_the_reference(seed, gpu):
    assert_compiled_matches_reference(RandomGraph(seed), "gpu")

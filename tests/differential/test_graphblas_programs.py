"""Random programs give what python-graphblas gives. NIELLO_TEST_SEEDS multiplies their number.

Check a rare difference against NumPy before blaming Niello: SuiteSparse 9.4 has been seen to take `~M.V` for `~M.S`
in `dup` of a full matrix with one value throughout.
"""

import os

import pytest
from graphblas_.peers import assert_same

from differential.graphblas_programs import program
from niello import graphblas

SCALE = int(os.environ.get("NIELLO_TEST_SEEDS", "1"))


@pytest.mark.parametrize("seed", range(120 * SCALE))
def test_on_the_reference_device(reference, seed):
    assert_same("\n".join(program(seed, statements=10)))


@pytest.mark.parametrize("seed", range(6 * SCALE))
def test_compiled(seed):
    with graphblas.use(device="cpu"):
        assert_same("\n".join(program(f"compiled {seed}", statements=6)))


@pytest.mark.parametrize("seed", range(6 * SCALE))
def test_on_the_gpu(gpu, seed):
    with graphblas.use(device="gpu"):
        assert_same("\n".join(program(f"gpu {seed}", statements=6)))

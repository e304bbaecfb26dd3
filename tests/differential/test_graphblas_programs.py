"""Many more of the GraphBLAS programs than could be compiled, on the device that computes with NumPy."""

import pytest

from differential.graphblas_programs import assert_same, compiled, oracle, write


@pytest.mark.parametrize("seed", range(1000, 1120))
def test_on_the_reference_device(seed):
    lines = write(seed)
    print("\n".join(lines))
    assert_same(compiled(lines, "reference")(0), oracle(lines)(0))

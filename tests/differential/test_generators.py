"""A quick share of what `make fuzz` does."""

import pytest

from differential import DEVICES, GENERATORS
from differential.search import search

PROGRAMS = {
    "ir": 24,
    "layers": 8,
    "onnx": 24,
    "updates": 16,
    "graphblas": 48,
    "pytorch": 16,
    "gradients": 8,
}  # Loops and tracing are slow.


@pytest.mark.parametrize("generator", GENERATORS)
def test_compiled_programs_agree_with_the_oracle(generator, gpu):
    tally = search(generator, range(PROGRAMS[generator]), DEVICES)
    assert not tally.failures, tally.failures[0]
    assert tally.programs == PROGRAMS[generator], tally.invalid[0]

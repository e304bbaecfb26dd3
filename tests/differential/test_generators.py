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


@pytest.mark.parametrize("generator", ["ir", "layers", "graphblas"])
def test_a_gpu_without_subgroups_and_float16_agrees_too(generator, gpu, monkeypatch):
    monkeypatch.setenv("NIELLO_GPU_WITHOUT", "subgroups,float16")
    tally = search(generator, range(4), ["gpu"])
    assert (tally.failures, tally.programs) == ([], 4)

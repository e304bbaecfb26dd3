"""A quick share of what `make fuzz` does."""

import pytest

from differential import DEVICES, GENERATORS
from differential.search import search

PROGRAMS = dict.fromkeys(GENERATORS, 48) | {"pytorch": 16}  # Tracing is slow.


@pytest.mark.parametrize("generator", GENERATORS)
def test_compiled_programs_agree_with_the_oracle(generator, gpu):
    tally = search(generator, range(PROGRAMS[generator]), DEVICES)
    assert not tally.failures, tally.failures[0]
    assert tally.programs == PROGRAMS[generator], tally.invalid[0]

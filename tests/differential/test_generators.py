"""A quick share of what `make fuzz` does."""

import pytest

from differential import DEVICES, GENERATORS
from differential.search import search

PROGRAMS = 48


@pytest.mark.parametrize("generator", GENERATORS)
def test_compiled_programs_agree_with_the_oracle(generator, gpu):
    tally = search(generator, range(PROGRAMS), DEVICES)
    assert not tally.failures, tally.failures[0]
    assert tally.programs == PROGRAMS, tally.invalid[0]

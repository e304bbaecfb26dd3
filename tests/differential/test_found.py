"""Programs on which the IR generator once found a wrong answer, shrunk."""

import pytest

from differential import RUNS, ir, updates
from differential.trials import Sandbox

PROGRAMS = {
    "an arg-reduction across the rows of a gather": """
        x = gather_elements(feed(0, 'float32', [2, 2, 5]), positions(feed(1, 'int64', [2, 2, 5]), 2), 0)
        out(arg_extreme(reshape(x, [4, 5]), MAX, 1))
    """,
    "many symbolic sizes in one tensor": """
        out(builder.sizes([c * k % 7 + k for k in range(160)]) + feed(0, 'int64', [160]))
    """,
    "a transpose of a tensor with two empty axes": """
        out(transpose(feed(0, 'float32', [b, 0, 0]), [2, 0, 1]))
    """,
    "a sum over no gathered rows": """
        out(reduce(gather(feed(0, 'float32', [0, a, c]), weights(1, 'int64', [0]), 0), ADD, [0]))
    """,
}


@pytest.mark.parametrize("device", ["cpu", "gpu"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_it_agrees_with_the_reference(name, device):
    lines = [line.strip() for line in PROGRAMS[name].splitlines()]
    compiled, oracle = ir.compiled(lines, device), ir.oracle(lines)
    for run in range(RUNS):
        ir.assert_same(compiled(run), oracle(run))


def test_sizes_that_are_measured_after_a_loop_which_a_new_plan_unrolls_further():
    lines = updates.write(920092)
    compiled, oracle = updates.compiled(lines, "cpu"), updates.oracle(lines)
    for run in range(RUNS):
        updates.assert_same(compiled(run), oracle(run))


def test_a_comparison_of_an_odd_number_of_half_vectors_compiles_for_avx512():
    sizes = {"int64": 12, "float64": 28, "int32": 24, "int16": 48, "int8": 96}
    programs = [[f"out(feed(0, '{dtype}', []) < feed(1, '{dtype}', [{size}]))"] for dtype, size in sizes.items()]
    with Sandbox("ir") as sandbox:
        assert sandbox.trial(programs, "avx512") == ({}, None)

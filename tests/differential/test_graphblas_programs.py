"""Many more of the GraphBLAS programs than could be compiled, on the device that computes with NumPy."""

import re

import pytest

from differential.graphblas_programs import assert_same, compiled, oracle, unrolled, write


@pytest.mark.parametrize("seed", range(1000, 1120))
def test_on_the_reference_device(seed):
    lines = write(seed)
    print("\n".join(lines))
    assert_same(compiled(lines, "reference")(0), oracle(lines)(0))


@pytest.mark.parametrize(
    ("seed", "device"), [*((seed, "reference") for seed in range(2000, 2060)), (2000, "cpu"), (2001, "cpu")]
)
def test_with_every_axis_stored_by_its_keys(monkeypatch, seed, device):
    for module in ("niello.engine.lazy", "niello.engine.lazy.hypersparse"):
        monkeypatch.setattr(f"{module}.LONGEST_PLAIN_AXIS", 2)
    # These wait for an operand that is stored so, which the step of `repeat` may not.
    moves = re.compile(r"\w\[(?![:'])|::-1|\.T\[|reposition|diag\(|kronecker|gather|scatter|link")
    lines = [part for line in write(seed) for part in (unrolled(line) if moves.search(line) else [line])]
    print("\n".join(lines))
    assert_same(compiled(lines, device)(0), oracle(lines)(0))

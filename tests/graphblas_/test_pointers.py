"""`gather` and `scatter`, which python-graphblas lacks, against plain Python."""

import math

import pytest

from niello import graphblas
from niello.graphblas import Vector, monoid
from niello.graphblas.exceptions import DimensionMismatch, DomainMismatch

SIZE = 300


@pytest.fixture(params=["reference", "cpu", "gpu"], autouse=True)
def everywhere(request):
    if request.param == "gpu":
        request.getfixturevalue("gpu")
    with graphblas.use(device=request.param):
        yield


def made_up(rng, count, low, high):
    entries = dict(zip(rng.permutation(SIZE)[:count].tolist(), rng.integers(low, high, count).tolist()))
    return entries, Vector.from_dict(entries, int, size=SIZE)


@pytest.mark.parametrize(
    ("counts", "name", "combine"),
    [((SIZE, SIZE), "min", min), ((200, 20), "plus", sum), ((9, 200), "times", math.prod), ((0, 9), "max", max)],
)
def test_entries_follow_the_indices(rng, counts, name, combine):
    (values, v), (targets, indices) = made_up(rng, counts[0], -9, 9), made_up(rng, counts[1], 0, 40)
    gathered, scattered = v.gather(indices).new(), v.scatter(indices, getattr(monoid, name)).new()
    assert gathered.to_dict() == {i: values[j] for i, j in targets.items() if j in values}
    moving = [(targets[i], x) for i, x in values.items() if i in targets]
    assert scattered.to_dict() == {j: combine(x for k, x in moving if k == j) for j, _ in moving}


def test_a_vector_may_index_and_overwrite_itself():
    v = Vector.from_dense([1, 2, 3, 3])
    v << v.gather(v)
    assert v.to_dense().tolist() == [2, 3, 3, 3]


def test_bad_indices_are_named_and_spoil_nothing_else():
    v = Vector.from_dense([1.0, 2.0, 3.0])
    for method, bad in [(v.gather, 3), (v.scatter, -1)]:
        spoiled, other = method(Vector.from_dense([0, bad, 1])).new(), (v + v).new()
        with pytest.raises(IndexError, match=f"index {bad} is out of range"):
            spoiled.wait()
        assert other.to_dense().tolist() == [2, 4, 6]
        with pytest.raises(DomainMismatch, match="must be integers"):
            method(v)
    with pytest.raises(DimensionMismatch):
        v.scatter(Vector.from_dense([0, 1]))
    with pytest.raises(DomainMismatch, match="min and max of integers"):
        v.scatter(Vector.from_dense([0, 1, 1]), monoid.min)

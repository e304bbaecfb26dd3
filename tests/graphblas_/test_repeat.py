"""`repeat` gives what the plain loop gives, or an error."""

import itertools
import signal
import threading

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.csgraph

import niello
from niello import algorithms, graphblas
from niello.graphblas import Matrix, Scalar, Vector, binary, io, repeat, semiring


def search(A, max_rounds=None):
    level, frontier = Vector(int, A.nrows), Vector.from_coo([0], True, size=A.nrows)

    def step(depth):
        level(frontier.S) << depth
        frontier(~level.S, replace=True) << frontier.vxm(A, semiring.any_pair[bool])
        return frontier

    return repeat(step, max_rounds), level.to_dense(-1)


def path(size):
    return Matrix.from_coo(np.arange(size - 1), np.arange(1, size), True, nrows=size, ncols=size)


@pytest.mark.parametrize("device", ["reference", "cpu", "gpu"])
def test_a_search_changes_its_direction_and_storage_as_it_goes(request, rng, device):
    if device == "gpu":
        request.getfixturevalue("gpu")
    edges = scipy.sparse.random_array((3000, 3000), density=3e-3, format="csr", rng=rng)
    expected = np.nan_to_num(scipy.sparse.csgraph.dijkstra(edges, indices=0, unweighted=True), posinf=-1)
    with graphblas.use(device=device), niello.trace() as trace:
        rounds, levels = search(io.from_scipy_sparse(edges))
    assert (rounds, levels.tolist()) == (expected.max() + 1, expected.tolist())
    if device == "cpu":
        assert {launch.solver for launch in trace.launches if launch.frontier is not None} == {"push", "pull"}


def test_the_submissions_do_not_grow_with_the_rounds():
    A = path(200_000)
    search(A)
    with niello.trace() as trace:
        rounds, levels = search(A)
    assert (rounds, trace.submissions) == (200_000, 1)
    assert np.array_equal(levels, np.arange(200_000))
    algorithms.bfs(A, 0)
    with niello.trace() as trace:
        algorithms.bfs(A, 0).wait()
    assert trace.submissions == 1


@pytest.mark.parametrize(("most", "rounds"), [(0, 0), (1, 1), (4, 4), (9, 9), (10, 9)])
def test_max_rounds(device, most, rounds):
    done, levels = search(path(9), most)
    assert (done, levels.tolist()) == (rounds, [*range(rounds), *[-1] * (9 - rounds)])


def test_a_scalar_decides_and_a_matrix_may_change(device):
    A, total = Matrix.from_dense([[1, 1], [1, 0]]), Scalar.from_value(0)
    power = A.dup()

    def step(number):
        power << power @ A
        total(binary.plus) << number
        return power.reduce_scalar() < 100

    assert (repeat(step), total.value, power.to_dense().tolist()) == (8, 28, [[55, 34], [34, 21]])


def test_values_that_were_copied_before_stay_as_they_were(device):
    v = Vector.from_dense([1.0, 2.0])
    copy, other = v.dup(), v.dup()

    def step(_):
        kept = v.dup()
        v << other * 2.0
        other << kept

    assert repeat(step, 3) == 3
    assert [x.to_dense().tolist() for x in (copy, v, other)] == [[1, 2], [4, 8], [2, 4]]


def counting(v):
    count = 0

    def step(_):
        nonlocal count
        count += 1
        v << v + (1 if count < 5 else 2)

    return step


def rebinding(v):
    def step(_):
        nonlocal v
        v = (v + 1).new()

    return step


def drawing(v):
    numbers = itertools.count()
    return lambda _: v.update(v + next(numbers))


FAULTS = {
    "nvals": lambda v: lambda _: (v.update(v + 1), v.nvals, v)[2],
    "value": lambda v: lambda number: v.update(v + number.value),
    "truth": lambda v: lambda number: v.update(v + 1 if number < 3 else v),
    "a bool": lambda v: lambda _: True,
    "nested": lambda v: lambda _: repeat(lambda _: v.update(v + 1), 2),
    "resize": lambda v: lambda _: v.resize(5),
    "counter": counting,
    "rebinding": rebinding,
    "iterator": drawing,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_step_that_cannot_be_recorded_is_refused_and_changes_nothing(reference, fault):
    v = Vector.from_dense([1, 2])
    with pytest.raises(niello.NielloError, match="recorded"):
        repeat(FAULTS[fault](v), 9)
    assert v.to_dense().tolist() == [1, 2]


def test_bad_arguments(reference):
    for arguments, message in [((3,), "function"), ((print, -1), "negative"), ((lambda _: None,), "never ends")]:
        with pytest.raises(niello.NielloError, match=message):
            repeat(*arguments)


def test_ctrl_c_ends_an_endless_loop_between_two_rounds():
    first, second = Vector.from_dense([0, 0]), Vector.from_dense([0, 0])

    def step(_):
        first << first + 1
        second << second + 1
        return first

    repeat(step, 2)
    threading.Timer(0.3, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        repeat(step)
    assert first.isequal(second)

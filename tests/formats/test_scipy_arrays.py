"""SciPy lets an array be built or changed into one that its own native code crashes on."""

import numpy as np
import pytest
import scipy.sparse

import niello
from niello import algorithms
from niello.formats.graph import read_graph
from niello.graphblas import Matrix, binary, io

DOORS = [lambda A: algorithms.bfs(A, 0), io.from_scipy_sparse, lambda A: io.from_scipy_sparse(A, dup_op=binary.plus)]
COMPRESSED_FAULTS = [
    ("indices", [1, 10**9, 0]),
    ("indices", [1, -1, 0]),
    ("indices", [1, 2**32, 0]),
    ("indices", [1.5, 2, 0]),
    ("indices", [[1, 2, 0]]),
    ("indices", [1]),
    ("indptr", [0, 10**9, 1, 3]),
    ("indptr", [0, 10**9, 0, 0]),
    ("indptr", [-(10**9), 1, 2, 3]),
    ("indptr", [0, 1, 2, 10**9]),
    ("indptr", [0, 3]),
    ("data", [1.0]),
    ("data", np.ones((3, 2, 0))),
    ("data", np.ones((3, 2, 2))),
]
FAULTS = [
    *((form, *fault) for form in ("csr", "csc", "bsr") for fault in COMPRESSED_FAULTS),
    ("coo", "coords", [[0, 10**9, 2], [1, 2, 0]]),
    ("coo", "coords", [[0, 1, 2], [1, -9, 0]]),
    ("coo", "coords", [[0, 1, 2]]),
    ("coo", "data", [1.0]),
    ("dia", "offsets", [0]),
    ("dia", "offsets", [0.5, 1]),
    ("dia", "data", [1.0, 1.0]),
]


def cycle(form):
    rows = scipy.sparse.csr_array(([1.0, 2, 3], [1, 2, 0], [0, 1, 2, 3]))
    return rows.tobsr((1, 1)) if form == "bsr" else rows.asformat(form)


def assert_refused(array):
    for door in DOORS:
        with pytest.raises(niello.NielloError, match=f"SciPy {array.format.upper()} array"):
            door(array)


@pytest.mark.parametrize(("form", "part", "value"), FAULTS)
def test_a_malformed_array_is_refused_in_memory_and_in_a_file(tmp_path, form, part, value):
    array = cycle(form)
    scipy.sparse.save_npz(tmp_path / "sound.npz", array)
    with np.load(tmp_path / "sound.npz") as parts:
        np.savez(tmp_path / "g.npz", **{**parts, part: value})
    with pytest.raises(niello.FormatError, match="not a sound"):
        read_graph(tmp_path / "g.npz")
    setattr(array, part, np.array(value))
    assert_refused(array)
    if form in ("csr", "csc"):
        with pytest.raises(niello.NielloError):
            getattr(Matrix, f"from_{form}")(array.indptr, array.indices, array.data, nrows=3, ncols=3)


def test_malformed_lists_and_dicts_are_refused():
    far, long, keyed = cycle("lil"), cycle("lil"), cycle("dok")
    far.rows[0][0] = 10**9
    long.data[0] += [1.0] * 10_000
    keyed._dict[10**9, 0] = 1.0
    for array in (far, long, keyed):
        assert_refused(array)


def test_a_stale_flag_is_not_believed():
    array = scipy.sparse.csr_array(([1.0, 2], [1, 2], [0, 2, 2, 2]), (3, 3))
    assert array.has_canonical_format
    array.indices[1] = 1
    assert algorithms.sssp(array, 0).to_dict() == {0: 0, 1: 3}


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (4, 4)])
def test_diagonals_are_those_of_scipy(rng, shape):
    array = scipy.sparse.dia_array((rng.integers(0, 3, (5, 4)), [-9, -2, 0, 1, 9]), shape)
    expected = array.toarray()
    array.offsets[-1] = 2**31 - 1
    A = io.from_scipy_sparse(array)
    assert (A.to_dense(0).tolist(), A.nvals) == (expected.tolist(), np.count_nonzero(expected))


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
def test_an_array_without_entries(form):
    assert algorithms.bfs(scipy.sparse.csr_matrix((2, 2)).asformat(form), 0).to_dict() == {0: 0}

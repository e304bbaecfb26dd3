"""Data in and out, and the methods that random programs leave out."""

import copy
import io as streams
import itertools
import math
import pickle

import networkx
import numpy as np
import pytest
import scipy.sparse
from graphblas_.peers import assert_same

from niello.graphblas import Matrix, Scalar, Vector, binary, io

pytestmark = pytest.mark.usefixtures("reference")

SETUP = """
A = Matrix.from_coo([3, 0, 0, 2, 3], [1, 2, 0, 2, 0], [5, 0, -1, 7, 2], nrows=5, ncols=4)
S = Matrix.from_coo([0, 1, 2, 2], [1, 2, 0, 2], [1, 2, 3, 4])
v = Vector.from_coo([3, 0], [1.5, 0], size=4)
"""
SOURCES = [
    "seen += [f() for X in (A, A.T) for f in (X.to_csr, X.to_csc, X.to_dcsr, X.to_dcsc, X.to_dicts, X.to_edgelist)]",
    "seen += [A.to_coo('FP32', rows=False), A.to_dense(0.5), A.T.to_dense(9, 'INT8'), v.to_dense(0), v.to_dict()]",
    "D = Matrix.from_dense([[1, 2, 3], [4, 5, 6]]); seen += [D.to_dense(), D.T.to_dense(dtype=float), D.T.to_coo()]",
    "seen += [Matrix.from_csr([0, 2, 2, 3], [2, 0, 1], [1, 2, 3]), Matrix.from_csc([0, 2, 2], [2, 0], 4, nrows=5)]",
    "seen += [Matrix.from_dcsr(*A.to_dcsr()), Matrix.from_dcsc(*A.to_dcsc(), nrows=9, ncols=9).to_dicts()]",
    "seen += [Matrix.from_dicts(A.to_dicts()), Matrix.from_dicts([{1: 2.5}, {}], order='columnwise')]",
    "seen += [Matrix.from_edgelist([(0, 1, 5), (2, 1, 6)]), Matrix.from_edgelist(np.array([[1, 0]]), [7])]",
    "seen += [Vector.from_pairs([(2, 1), (0, 5)]), Vector.from_dict({4: True}), Vector.from_dense([1, 0, 2], 0)]",
    "seen += [Vector.from_coo([1, 0, 1, 1], [1, 4, 2, 7], dup_op=f) for f in ('-', '+', 'first', 'second', max)]",
    "seen += [Matrix.from_coo([1, 1], [0, 0], 3), Vector.from_coo([0, 1], [2**64 - 1, 1], 'UINT64')]",
    "A.build([0, 0], [1, 1], [2, 3], dup_op=binary.times, clear=True, nrows=2); seen.append(A)",
    "seen += [A.get(0, 2), A.get(1, 1, 'none'), (3, 1) in A, (1, 3) in A.T, 1 in v, list(A), list(v), A[-2, 0].value]",
    "A[1, 1] = 2.9; A[3, 1] = 8; del A[0, 0]; v[1] = True; v[3] = Scalar(int); seen += [A, v]",
    "A[1, :] = [1, 2, 3, 4]; A[:2, 2:] = np.eye(2); v[[1, 2]] = np.array([4, 5]); v[[0, 0]] = [8, 9]; seen += [A, v]",
    "A[[0, 0], [1, 1]] = Matrix.from_dense([[1, 2], [3, 4]]); seen.append(A)",
    "seen += [A[1:, :3].new(input_mask=A.V), A[3, :].new(input_mask=~v.S)]; v(input_mask=A.V) << A[0, :]; seen += [v]",
    "seen += [S.power(n).new() for n in (0, 1, 2, 5)] + [S.T.power(3, semiring.min_plus).new()]",
    "S.setdiag(9); A.setdiag(v, -1, accum=binary.plus); seen += [S, A.dup()]; A.setdiag(v, mask=~A.S); seen += [A]",
    "seen += [A.reposition(1, -1).new(), A.T.reposition(-1, 2, nrows=2).new(), A.T.diag(1), A.diag(-9)]",
    "B = A.select('tril').new(); seen += [m.new() for m in (A.V & B.S, A.V | ~B.S, ~A.V & ~B.S, ~A.V & B.S, ~A.S)]",
    "seen += [binary.plus(v | v | v).new(), semiring.max_plus(S @ S @ S).new(), ((v > 1) & (v < 2)).new(), ~(v > 1)]",
    "seen += [A.isequal(A.dup(float)), S.isequal(S.T)]",
    "s = v.reduce().new(); seen += [s * 2 - 1, 3 / s, s == 1.5, float(s), bool(s), -s]",
    "v **= 2; v /= 4; v += 1; A += v; S @= S; b = (v > 1).new(); b ^= b.dup(); b |= True; seen += [v, A, S, b]",
    "e = v + v; v[1] = 5; seen += [e.new(), e.nvals, e.reduce().value, e[1].value, e.size]",
    "w = v.dup(); v[0] = 3; w(w.S, binary.plus, replace) << 1; seen += [v, w]",
]


@pytest.mark.parametrize("source", SOURCES)
def test_same_as_python_graphblas(source):
    assert_same(SETUP + source)


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "bsr", "dia", "dok", "lil"])
def test_scipy(rng, format):
    original = scipy.sparse.random_array((9, 7), density=0.3, dtype=np.float32, rng=rng).asformat(format)
    A = io.from_scipy_sparse(original)
    for back, expected in ((io.to_scipy_sparse(A, format), original), (io.to_scipy_sparse(A.T, format), original.T)):
        assert back.format == format
        np.testing.assert_array_equal(back.toarray(), expected.toarray(), strict=True)
    np.testing.assert_array_equal(io.to_scipy_sparse(A[2, :], format).toarray().ravel(), original.toarray()[2])


def test_scipy_with_unsorted_columns_repeats_and_a_stored_zero():
    csr = scipy.sparse.csr_array(([1, 0, 2, 3], [2, 0, 1, 1], [0, 2, 4]))
    assert io.from_scipy_sparse(csr, dup_op=binary.plus).to_dicts() == {0: {0: 0, 2: 1}, 1: {1: 5}}
    assert csr.indices.tolist() == [2, 0, 1, 1]
    with pytest.raises(ValueError, match="dup_op"):
        io.from_scipy_sparse(csr)


def test_isclose_is_that_of_math():
    numbers = [0.0, 1e-9, 1.0, 1 + 1e-9, 1.001, math.inf, math.nan]
    for a, b, abs_tol in itertools.product(numbers, numbers, [0.0, 1e-6]):
        expected = math.isclose(a, b, rel_tol=1e-7, abs_tol=abs_tol)
        assert Vector.from_dense([5, a]).isclose(Vector.from_dense([5, b]), abs_tol=abs_tol) is expected
        assert Scalar.from_value(a).isclose(b, abs_tol=abs_tol) is expected
    assert not Vector.from_coo([0], [1], size=2).isclose(Vector.from_coo([1], [1]))


def test_networkx():
    graph = networkx.karate_club_graph()
    back = io.to_networkx(io.from_networkx(graph))
    assert sorted(back.edges(data="weight")) == sorted(graph.to_directed().edges(data="weight"))


def test_matrix_market(tmp_path):
    A, file = Matrix.from_coo([0, 2, 1], [1, 0, 1], [0.1, 0, -3], nrows=4), streams.BytesIO()
    io.mmwrite(tmp_path / "a.mtx", A)
    io.mmwrite(file, A)
    file.seek(0)
    assert io.mmread(tmp_path / "a.mtx").isequal(A, check_dtype=True) and io.mmread(file).isequal(A)


@pytest.mark.parametrize(("row", "column"), [(0, 1), (1, 0)])
def test_matrix_market_keeps_a_zero_that_breaks_the_symmetry(tmp_path, row, column):
    A = Matrix.from_coo([0, 1, row], [0, 1, column], [2.0, 3.0, 0.0])
    io.mmwrite(tmp_path / "a", A)
    assert io.mmread(tmp_path / "a.mtx").to_dicts() == A.to_dicts()


def test_matrix_market_file_that_cannot_be_written_is_an_error(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        io.mmwrite(tmp_path / "absent" / "a.mtx", Matrix.from_dense([[1.0]]))


def test_arrays_are_copied_both_ways_whatever_their_strides():
    dense = np.arange(6).reshape(2, 3)
    A, v = Matrix.from_dense(dense.T[::-1]), Vector.from_dense(dense[0, ::-1].astype(">i4"))
    dense[:] = A.to_dense()[:] = A.to_csr()[2][:] = v.to_dense()[:] = v.to_coo()[1][:] = -1
    assert (A.to_dense().tolist(), v.to_dense().tolist()) == ([[2, 5], [1, 4], [0, 3]], [2, 1, 0])


def test_pickles_and_copies():
    A = Matrix.from_coo([0, 2], [1, 0], [1, 2], "INT8", ncols=5, name="edges")
    for x in (A, A.reduce_rowwise().new(), Scalar.from_value(2, "FP32"), Scalar(bool), Matrix(bool, 2, 0)):
        for twin in (pickle.loads(pickle.dumps(x)), copy.copy(x), copy.deepcopy(x)):
            assert twin is not x and twin.isequal(x, check_dtype=True)
    assert pickle.loads(pickle.dumps(A)).name == "edges"


def test_printing():
    A = Matrix.from_coo([0, 1], [2, 0], [0.5, -3], name="<A>")
    assert repr(A).splitlines() == ["Matrix <A>: 2 x 3, FP64, 2 entries", "    0  1    2", "0         0.5", "1  -3"]
    assert "&lt;A&gt;" in A._repr_html_() and "<td>0.5</td>" in A._repr_html_()
    assert repr(A.reduce_scalar()) == "Scalar expression reduce_scalar(<A>, monoid.plus[FP64]): FP64, -2.5"
    long = repr(Vector.from_dense(np.arange(100)).diag(1).T).splitlines()
    assert (long[2].split(), long[-1]) == (["0", "1", "0", "0"], "... and 90 more")

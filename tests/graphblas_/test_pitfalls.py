"""Kinds of fault that have hit other GraphBLAS libraries. The right values were worked out by hand."""

import itertools

import numpy as np
import pytest
from graphblas_.peers import assert_same

from niello.graphblas import Matrix, Vector, binary, dtypes, semiring

pytestmark = pytest.mark.usefixtures("device")


def test_a_complemented_mask_allows_all_of_an_empty_row():
    A, mask = Matrix.from_dense([[1, 2], [3, 4]]), Matrix.from_coo([0], [1], True, nrows=2)
    for complement in (~mask.S, ~mask.V):
        assert (A @ A).new(mask=complement).to_dicts() == {0: {0: 7}, 1: {0: 15, 1: 22}}
    assert (A @ A).new(mask=~Matrix(bool, 2, 2).S).to_dense().tolist() == [[7, 10], [15, 22]]


def stored_as(form, values):
    """The same three entries. Among absent ones, they are a list if the vector is long and a bitmap if it is short."""
    size = {"full": 3, "bitmap": 4, "list": 1000}[form]
    vector = Vector.from_coo([0, 1, 2], values, float, size=size)
    return vector.select(vector.S).new().apply("identity").new() if form == "bitmap" else vector


@pytest.mark.parametrize("form", ["full", "bitmap", "list"])
def test_no_storage_form_loses_an_update(form):
    for is_one_value, is_transposed in itertools.product([False, True], repeat=2):
        w, u = stored_as(form, 1 if is_one_value else [1, 1, 1]), stored_as(form, [0.5, 0.25, 1.5])
        if form == "full" and is_one_value:
            w = Vector.from_scalar(1.0, 3)
        A = Matrix.from_coo([0, 1, 2], [1, 2, 0], [2, 3, 4], nrows=u.size, ncols=u.size)
        w += A.T.new() @ u if is_transposed else u @ A
        assert w.to_dict() == {0: 7, 1: 2, 2: 1.75}


@pytest.mark.parametrize(("accum", "expected"), [(binary.plus[float], [12, -6]), (binary.plus[int], [12, -7])])
def test_accumulating_casts_to_the_operators_type_and_then_the_outputs(accum, expected):
    w, C = Vector.from_dense([10, -7]), Matrix.from_dense([[10, -7]])
    w(accum) << Vector.from_dense([2.75, 0.5])
    C(accum) << Matrix.from_dense([[2.75, 0.5]])
    assert w.dtype is C.dtype is dtypes.INT64
    assert w.to_dense().tolist() == C.to_dense()[0].tolist() == expected


@pytest.mark.parametrize("size", [4, 1000])
def test_an_output_that_is_also_read_gives_its_old_values(size):
    path = Matrix.from_coo([0, 1, 2], [1, 2, 3], 1, nrows=size, ncols=size)
    q = Vector.from_coo([0, 1], [5, 7], size=size)
    q(~q.S, replace=True) << q @ path
    assert q.to_dict() == {2: 7}
    q = Vector.from_coo([0], [1], size=size)
    q += q @ path
    assert q.to_dict() == {0: 1, 1: 1}
    q = Vector.from_dense(np.arange(size))
    q[[1, 2, 3]] = q[[0, 1, 2]]
    assert q.to_dense()[:4].tolist() == [0, 0, 1, 2]
    q[::-1] = q
    assert q.to_dense()[-4:].tolist() == [2, 1, 0, 0]


def test_a_stored_zero_is_an_edge_and_repeats_merge_as_asked():
    entries = [0, 1, 1], [1, 2, 2], [0, 5, 3]
    A, summed = (Matrix.from_coo(*entries, nrows=3, dup_op=op) for op in (binary.min, binary.plus))
    assert (A.nvals, A.get(1, 2), summed.get(1, 2)) == (2, 3, 8)
    assert (A.S.new().nvals, A.V.new().nvals) == (2, 1)
    distances = Vector.from_coo([0], [0], size=3)
    for _ in range(2):
        distances(binary.min) << distances.vxm(A, semiring.min_plus)
    assert distances.to_dense().tolist() == [0, 0, 3]
    with pytest.raises(ValueError, match=r"\(1, 2\) is given more than once.*dup_op"):
        Matrix.from_coo(*entries)


@pytest.mark.parametrize("size", [6, 1000])
def test_a_result_does_not_depend_on_what_ran_before(size):
    for _ in range(5):
        u, none = Vector.from_dense(np.arange(1.0, size + 1)), Vector(float, size)
        w = Vector.from_coo([1, 2], [1.0, 2], size=size)
        B = Matrix.from_coo([4, 1], [3, 0], [2.0, 7], nrows=size, ncols=size)
        u(~none.S) << B[4, :]
        w(~u.V) << u.select(">", 0)
        assert (u.to_dict(), w.to_dict()) == ({3: 2.0}, {})


@pytest.mark.parametrize(
    "statement",
    [
        "A[0, :] = row",
        "A[:, 1] = row[:2]",
        "A[1, [2, 0, 1]] = row",
        "A(binary.plus)[1, :] << row",
        "A(~row.S)[0, :] << 5",
        "A[0, :] = none",
        "A[0, 1:] = 7",
        "A << A.ewise_add(row)",
        "A << A.ewise_union(row, binary.minus, 10, 20)",
        "A << Matrix.from_coo([1], [2], [5]).ewise_union(A, binary.minus, 10, 20)",
        "A << row[:2].new().outer(none)",
    ],
)
def test_writing_to_an_empty_matrix(statement):
    operands = "A, row, none = Matrix(int, 2, 3), Vector.from_coo([0, 2], [3, 4]), Vector(int, 3)"
    assert_same(f"{operands}; {statement}; seen.append(A)")


def test_a_product_over_an_axis_of_size_0_has_no_entries():
    A, B = Matrix(float, 2, 0), Matrix(float, 0, 3)
    A << 1.0
    B << 1.0
    assert (A @ B).nvals == 0


def test_a_push_whose_result_only_decides_a_size():
    A = Matrix.from_coo([4, 4], [3, 0], [2.0, 7], nrows=6, ncols=6)
    count = A[4, :].new().apply("one").new().diag().kronecker(A, binary.pair[int]).new().reduce_scalar().new()
    assert count.value == 4

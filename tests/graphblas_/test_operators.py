"""Every built-in operator against python-graphblas: the types that it takes and gives, and its values at the edges."""

import itertools

import graphblas as peer
import numpy as np
import pytest
from graphblas_.peers import assert_same

from niello import graphblas as ours

TYPES = ["BOOL", "INT8", "INT16", "INT32", "INT64", "UINT8", "UINT16", "UINT32", "UINT64", "FP32", "FP64"]
COMPLEX_ONLY = {"carg", "cimag", "conj", "creal", "cmplx"}


def names(kind):
    """Those that python-graphblas has without compiling them first."""
    module = getattr(peer, kind)
    return sorted(name for name, op in vars(module).items() if hasattr(op, "types") and name not in COMPLEX_ONLY)


def awkward(dtype):
    np_type = ours.dtypes.lookup_dtype(dtype).np_type
    if np_type.kind == "b":
        return np.array([False, True])
    if np_type.kind == "f":
        numbers = [
            0.0,
            -0.0,
            0.1,
            0.5,
            -0.5,
            1,
            -1,
            2.5,
            -3.5,
            3,
            4,
            8,
            27,
            1000,
            1e-30,
            -1e30,
            np.inf,
            -np.inf,
            np.nan,
        ]
        return np.array(numbers, np_type)
    limits = np.iinfo(np_type)
    numbers = [0, 1, 2, 3, 7, 8, 9, 64, 100, limits.max] + [-1, -2, -7, -8, limits.min] * (np_type.kind == "i")
    return np.array(numbers, np_type)


def assert_same_values(compute, label):
    expected, actual = (compute(library).new().to_dense() for library in (peer, ours))
    assert actual.dtype == expected.dtype, label
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol=8 * np.finfo(expected.dtype).eps, err_msg=label)
    else:
        np.testing.assert_array_equal(actual, expected, err_msg=label)


@pytest.mark.parametrize("kind", ["unary", "binary", "monoid", "semiring", "select", "indexunary"])
def test_types_are_those_of_python_graphblas(kind):
    for name, dtype in itertools.product(names(kind), TYPES):
        theirs = getattr(getattr(peer, kind), name)
        if dtype in theirs.types:
            typed = getattr(getattr(ours, kind), name)[dtype]
            assert typed.return_type.name == theirs[dtype].return_type.name, (name, dtype)
            assert theirs.is_positional or typed.type.name == theirs[dtype].type.name, (name, dtype)


def test_identities():
    for name in names("monoid"):
        for dtype in set(TYPES) & {dtype.name for dtype in getattr(peer.monoid, name).types}:
            assert getattr(ours.monoid, name)[dtype].identity == getattr(peer.monoid, name)[dtype].identity, name


@pytest.mark.parametrize("name", names("unary"))
def test_unary(reference, name):
    for dtype in TYPES:
        if dtype in getattr(peer.unary, name).types:
            x = awkward(dtype)
            assert_same_values(lambda gb, x=x: gb.Vector.from_dense(x).apply(getattr(gb.unary, name)), dtype)


@pytest.mark.parametrize("name", names("binary"))
def test_binary(reference, name):
    for dtype in TYPES:
        if dtype in getattr(peer.binary, name).types:
            x, y = (side.ravel() for side in np.meshgrid(awkward(dtype), awkward(dtype)))
            if name == "any":
                y = x
            if name == "ldexp":
                y = np.clip(np.nan_to_num(y), 0 if dtype[0] in "UB" else -1000, 127).astype(x.dtype)

            def compute(gb, x=x, y=y):
                return gb.Vector.from_dense(x).ewise_mult(gb.Vector.from_dense(y), getattr(gb.binary, name))

            assert_same_values(compute, dtype)


@pytest.mark.parametrize(("source", "target"), list(itertools.product(["INT8", "UINT64", "FP32", "FP64"], TYPES)))
def test_casts(reference, source, target):
    assert_same_values(lambda gb: gb.Vector.from_dense(awkward(source)).dup(target)[:], target)


def test_edge_cases_hold_in_compiled_kernels():
    assert_same(
        """
x = Vector.from_dense([7, -7, 0, -128, -128, 5], dtype='INT8')
y = Vector.from_dense([0, 0, 0, -1, 0, -2], dtype='INT8')
f = Vector.from_dense([np.nan, 1, np.nan, 300.5, -np.inf, -2.5])
g = Vector.from_dense([2, np.nan, np.nan, 0.5, 3, 2])
seen += [op(x & y).new() for op in (binary.cdiv, binary.pow, binary.bshift, binary.truediv)]
seen += [op(f & g).new() for op in (binary.min, binary.max, binary.copysign)]
seen += [f.dup('INT8'), f.dup('UINT8'), f.dup(bool), unary.round(f).new(), unary.minv(x).new()]
seen += [f.reduce(monoid.max).new(), f[[0, 2]].reduce(monoid.min).new()]
seen += [Matrix.from_dense([[np.nan, np.nan], [np.nan, 4]]).reduce_rowwise(monoid.min).new()]
"""
    )


def test_floor_division_and_modulo_are_pythons(reference):
    for np_type in (np.int16, np.float64):
        x, y = (side.ravel().astype(np_type) for side in np.meshgrid([-7, -6, 0, 1, 7], [-3, -1, 2, 7]))
        quotient, rest = divmod(ours.Vector.from_dense(x), ours.Vector.from_dense(y))
        np.testing.assert_array_equal(quotient.to_dense(), x // y, strict=True)
        np.testing.assert_array_equal(rest.to_dense(), x % y, strict=True)


def test_floor_division_of_floats_whose_quotient_rounds_to_a_half(reference):
    x, y = np.arange(1, 2000) * 2.0**41 + 2.0**51, np.full(1999, -0.7)
    np.testing.assert_array_equal((ours.Vector.from_dense(x) // ours.Vector.from_dense(y)).to_dense(), x // y)


def test_strings_and_builtins_spell_operators(reference):
    assert_same(
        """
A = Matrix.from_coo([0, 0, 1, 2], [1, 2, 2, 0], [1.5, -2, 3, 4])
seen += [A.mxm(A, 'min.+'), A.mxm(A, 'plus_times[int]'), A.apply('-'), A.apply('minus', 1), A.apply(abs)]
seen += [A.select('>=', 3), A.select('tril'), A.select('col<=', 1), A.ewise_add(A.T, max), A.reduce_rowwise('*')]
seen += [select.value(A > 1), select.row(A < 1), select.column(A >= 2), A.select(A != 3), select.triu(A, 2)]
seen += [semiring.get_semiring(monoid.max, binary.minus)(A @ A), binary.plus(1, 2), op.plus(A & A), op.min_plus(A @ A)]
B = A.dup()
B('+') << A.T
seen.append(B)
"""
    )


@pytest.mark.filterwarnings("ignore:`gb.agg:DeprecationWarning")
@pytest.mark.parametrize("name", sorted(set(dir(ours.agg)) - {"any_value", "ss"}))
def test_aggregators(reference, name):
    dense = np.array([[3, 0, 1, 9], [9, 9, 9, 9], [2, 5, 9, 7], [4, 9, 6, 9]])
    for dtype in ["UINT8"] if "bitwise" in name else ["INT64", "FP64"]:

        def matrix(gb, dtype=dtype):
            return gb.Matrix.from_dense(dense, dtype=dtype).select("!=", 9).new()

        for reduce in (
            lambda gb: matrix(gb).reduce_rowwise(getattr(gb.agg, name)).new(),
            lambda gb: matrix(gb)[2, :].new().reduce(getattr(gb.agg, name)).new(),
            lambda gb: matrix(gb).reduce_scalar(getattr(gb.agg, name)).new(),
        )[: 2 if name.startswith("arg") or name.endswith("index") else 3]:
            expected, actual = reduce(peer), reduce(ours)
            assert actual.nvals == expected.nvals
            values = (x.to_dense(0, float) if x.shape else x.value for x in (actual, expected))
            np.testing.assert_allclose(*values, rtol=1e-12)
            assert actual.dtype.name == expected.dtype.name

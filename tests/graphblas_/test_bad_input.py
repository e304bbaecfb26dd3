"""Each mistake raises at the call, names its cause, and changes nothing."""

import pytest
from graphblas_.peers import contents, namespace

import niello
from niello import graphblas
from niello.graphblas import exceptions as gb

SETUP = """
A = Matrix.from_coo([0, 1], [1, 2], [1.5, 2.5], nrows=2, ncols=3)
B = Matrix.from_coo([0], [1], True, nrows=2, ncols=2)
u, v, s = Vector.from_dense([1, 2]), Vector.from_dense([1, 2, 3]), Scalar(int)
"""

CASES = [
    ("A.mxm(A)", gb.DimensionMismatch, "2 x 3 Matrix.*3 is not 2; is a transpose missing"),
    ("A @ u", gb.DimensionMismatch, "Vector of size 2"),
    ("v.vxm(A)", gb.DimensionMismatch, "vxm"),
    ("u.inner(v)", gb.DimensionMismatch, "2 is not 3"),
    ("u + v", gb.DimensionMismatch, "size 2 does not fit a Vector of size 3"),
    ("A & A.T", gb.DimensionMismatch, "3 x 2"),
    ("A * u", gb.DimensionMismatch, "ewise_mult"),
    ("u << v", gb.DimensionMismatch, "cannot be written"),
    ("u(v.S) << 1", gb.DimensionMismatch, r"mask has shape \(3,\)"),
    ("A.mxv(v).new(mask=v.S)", gb.DimensionMismatch, "mask"),
    ("u.select(v.V)", gb.DimensionMismatch, "mask"),
    ("v[:2] = v", gb.DimensionMismatch, "cannot be assigned"),
    ("v[:2] = [1, 2, 3]", gb.DimensionMismatch, r"shape \(3,\)"),
    ("v[:2](v.S) << 0", gb.DimensionMismatch, "mask"),
    ("A(u.S)[0, :] << 0", gb.DimensionMismatch, "mask"),
    ("A.power(2)", gb.DimensionMismatch, "square"),
    ("A.setdiag(v)", gb.DimensionMismatch, "size 3"),
    ("u[2]", IndexError, "index 2 is out of range for an axis of size 2"),
    ("u[-3] = 1", IndexError, "index -3"),
    ("A[[0, 2], :]", gb.IndexOutOfBound, "index 2"),
    ("A[0, [1, -4]] = 1", gb.IndexOutOfBound, "index -4"),
    ("u[np.array([2**63], np.uint64)]", gb.IndexOutOfBound, "9223372036854775808"),
    ("A.setdiag(1, 3)", IndexError, "no diagonal 3"),
    ("Vector.from_coo([3], [1], size=3)", gb.IndexOutOfBound, "index 3 is out of range for size = 3"),
    ("Matrix.from_coo([0], [-1], 1)", gb.IndexOutOfBound, "index -1"),
    ("Matrix.from_csr([0, 1], [5], ncols=2)", gb.IndexOutOfBound, "ncols = 2"),
    ("u[0.5]", TypeError, "must be an integer"),
    ("u[[0.5]]", TypeError, "must be integers"),
    ("u[[True, False]]", TypeError, "not bool"),
    ("u[::0]", ValueError, "step cannot be zero"),
    ("u[u.S]", TypeError, "to apply a mask"),
    ("A[0]", TypeError, "two indices"),
    ("A.T[0, 0] << 1", TypeError, "transpose cannot be assigned to"),
    ("Vector(int, -1)", ValueError, "negative"),
    ("Vector(int, 2.5)", TypeError, "size must be an integer"),
    ("Vector(int, 2**60 + 1)", gb.OutOfMemory, r"at most 2\^60"),
    ("u.resize(2**61)", gb.OutOfMemory, "at most"),
    ("Matrix.from_coo([2**61], [0])", gb.OutOfMemory, "nrows"),
    ("Matrix.from_scalar(1, 10**6, 10**6)", gb.OutOfMemory, "1000000000000"),
    ("Matrix(int, 10**6, 10**6)[1:, 1:] = 1", gb.OutOfMemory, "entries"),
    ("Matrix(int, 10**10, 1).kronecker(Matrix(int, 10**10, 1))", gb.OutOfMemory, "Kronecker"),
    ("Matrix.from_dense(np.broadcast_to(0, (10**6, 10**6)), dtype=float)", gb.OutOfMemory, "entries"),
    ("Vector(complex, 2)", TypeError, "complex"),
    ("Vector(None, 2)", TypeError, "None"),
    ("Vector.from_dense(['a'])", TypeError, "<U1"),
    ("Vector.from_dense([1, None], dtype=float)", TypeError, "real numbers"),
    ("Vector.from_coo([0], [300], 'INT8')", ValueError, "do not fit INT8"),
    ("Vector.from_dense([[1]])", ValueError, "one axis"),
    ("Matrix.from_dense([[1], [1, 2]])", ValueError, "rectangular"),
    ("Vector.from_coo([0, 1], [1])", ValueError, "2 indices"),
    ("Vector.from_coo([], [])", ValueError, "size cannot be inferred"),
    ("Vector.from_coo([1, 1], [1, 2])", ValueError, "index 1 is given more than once"),
    ("Matrix.from_coo([0, 1], [0], 1)", ValueError, "2 row indices but 1"),
    ("Matrix.from_csr([0, 2, 1], [0])", ValueError, "never fall"),
    ("Matrix.from_csr([0, 2], [1, 1], [1, 2])", ValueError, "more than once"),
    ("u.build([0], [1])", gb.OutputNotEmpty, "clear=True"),
    ("u.build([5], [1], clear=True)", gb.IndexOutOfBound, "index 5"),
    ("A.to_dense()", TypeError, "fill_value"),
    ("u[0] = 'a'", TypeError, "not str"),
    ("u << 2**70", TypeError, "64 bits"),
    ("u << A", TypeError, "cannot be written"),
    ("u(A.S) << 1", TypeError, "must be a Vector"),
    ("u(u) << 1", TypeError, r"\.S"),
    ("u(replace=True)", TypeError, "needs a mask"),
    ("u(u.S, u.V)", TypeError, "one mask"),
    ("u(unary.abs)", TypeError, "accumulator must be a BinaryOp"),
    ("s(u.S) << 1", TypeError, "no mask"),
    ("A.mxv(A)", TypeError, "must be a Vector"),
    ("A.mxv(v, binary.plus)", TypeError, "must be a Semiring"),
    ("u.ewise_add(u, semiring.min_plus)", TypeError, "min_plus.monoid"),
    ("u.reduce(binary.minus)", TypeError, "must be a Monoid"),
    ("u.apply(binary.plus)", TypeError, "`left` or `right`"),
    ("u.apply(unary.abs, 1)", TypeError, "no scalar"),
    ("u.apply('nonsense')", ValueError, "nonsense"),
    ("B.mxm(B)", KeyError, "plus_times does not work with BOOL"),
    ("A.apply(unary.bnot)", KeyError, "FP64"),
    ("(u & u).new()", TypeError, "only BOOL"),
    ("bool(u)", TypeError, "nvals"),
    ("np.asarray(A)", TypeError, "to_dense"),
    ("u.apply(binary.plus, s)", gb.EmptyObject, "empty Scalar"),
    ("float(s)", gb.EmptyObject, "empty Scalar"),
    ("io.from_scipy_sparse(np.eye(2))", TypeError, "ndarray"),
    ("io.to_scipy_sparse(A, 'dense')", ValueError, "csr"),
]


@pytest.mark.parametrize(("source", "error", "message"), CASES, ids=[case[0] for case in CASES])
def test_mistake(reference, source, error, message):
    names = namespace(graphblas)
    exec(SETUP, names)
    before = contents([names[name] for name in "ABuvs"])
    with pytest.raises(error, match=message) as raised:
        exec(source, names)
    assert isinstance(raised.value, niello.NielloError)
    assert contents([names[name] for name in "ABuvs"]) == before


def test_an_unknown_device_leaves_the_setting(reference):
    with pytest.raises(niello.DeviceError, match="abacus"):
        graphblas.use(device="abacus")
    with niello.trace() as trace:
        assert graphblas.Vector.from_dense([1, 2]).reduce().value == 3
    assert trace.compiled == 0


def test_a_late_error_names_the_line_that_recorded_it():
    column = graphblas.Matrix.from_scalar(1.0, 50_000, 1)
    row = graphblas.Matrix.from_scalar(1.0, 1, 50_000)
    beside_niello = compile("column.mxm(row).new()", f"{niello.__path__[0]}_app/job.py", "eval")
    with graphblas.use("reference"):
        product = eval(beside_niello, {"column": column, "row": row})
        with pytest.raises(niello.NielloError, match=r"recorded at .*niello_app/job\.py, line 1"):
            product.to_coo()

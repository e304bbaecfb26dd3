import bz2
import gzip
import io
import lzma

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from processes import run_script

import niello
from niello.formats import matrix_market
from niello.graphblas import Matrix
from niello.graphblas.io import mmread, mmwrite


def read(kind, body):
    return matrix_market.read(io.StringIO(f"%%MatrixMarket matrix {kind}\n{body}"))


def test_the_diagonal_of_a_symmetric_file_is_not_mirrored():
    matrix = read("coordinate integer symmetric", "3 3 3\n1 1 5\n3 1 2\n3 3 7\n")
    assert matrix.nnz == 4
    assert matrix.toarray().tolist() == [[5, 0, 2], [0, 0, 0], [2, 0, 7]]


def test_a_skew_symmetric_file_is_mirrored_with_the_other_sign():
    matrix = read("coordinate integer skew-symmetric", "3 3 1\n3 1 2\n")
    assert matrix.nnz == 2
    assert matrix.toarray().tolist() == [[0, 0, -2], [0, 0, 0], [2, 0, 0]]


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.coo_array])
@pytest.mark.parametrize("dtype", [np.float64, np.int64])
@pytest.mark.parametrize(("symmetry", "sign"), [("general", 0), ("symmetric", 1), ("skew-symmetric", -1)])
def test_what_scipy_writes_is_read_back(rng, form, dtype, symmetry, sign):
    dense = (rng.standard_normal((5, 5) if sign else (3, 5)) * 3).astype(dtype)
    dense = dense + sign * dense.T if sign else dense
    scipy.io.mmwrite(file := io.BytesIO(), form(dense), symmetry=symmetry)
    matrix = matrix_market.read(io.BytesIO(file.getvalue()))
    assert matrix.dtype == dtype
    np.testing.assert_array_equal(matrix.toarray(), dense)


def test_collected_files_read_as_in_scipy(shared):
    paths = sorted((shared / "graphs" / "mtx").glob("*.mtx"))
    assert len(paths) == 17
    for path in paths:
        lines = path.read_text().splitlines()
        tidied = "\n".join([lines[0], *(line for line in lines if line.strip() and not line.startswith("%")), ""])
        expected, actual = scipy.sparse.coo_array(scipy.io.mmread(io.StringIO(tidied))), matrix_market.read(path)
        assert (actual.shape, actual.nnz) == (expected.shape, expected.nnz), path.name
        assert (actual.tocsr() != expected.tocsr()).nnz == 0, path.name


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode("utf-16"),
        lambda text: ("\n" + text.replace("\n", " \n\n% note\n").replace(" ", "\t")).encode(),
        lambda text: text.upper().replace("E-1", "D-1").rstrip().encode(),
        *(lambda text, codec=codec: codec.compress(text.encode()) for codec in (gzip, bz2, lzma)),
    ],
)
def test_the_way_a_file_was_saved_does_not_matter(save):
    text = "%%MatrixMarket matrix coordinate real general\n2 3 3\n1 3 2.5e-1\n2 1 0\n1 3 4\n"
    matrix = matrix_market.read(io.BytesIO(save(text)))
    assert (matrix.row.tolist(), matrix.col.tolist(), matrix.data.tolist()) == ([0, 1, 0], [2, 0, 2], [0.25, 0, 4])


@pytest.mark.parametrize(
    ("kind", "body", "message"),
    [
        ("coordinate real general", "2 2 99999999999999\n1 1 1\n", "promises 99999999999999 entries.*holds 1"),
        ("coordinate real general", "2 2 1\n1 1 1\n2 2 1\n", "promises 1 entries.*holds 2"),
        ("array real symmetric", "2000000000 2000000000\n1\n", "promises"),
        ("coordinate real general", "2 2 2\n1 1 1\n\n3 1 1\n", "line 5: row index 3 is out of range"),
        ("coordinate pattern general", "2 2 1\n1 0\n", "line 3: column index 0 is out of range"),
        ("coordinate real general", "2 2 1\n1 1\n", "line 3: expected a row, a column and a value"),
        ("coordinate real general", "2 2 1\n1 1 1,5\n", "line 3: '1,5' is not a number"),
        ("coordinate real general", "2 2 1\n1.5 1 1\n", "line 3: '1.5' is not a whole number"),
        ("coordinate integer general", "2 2 1\n1 1 9223372036854775808\n", "line 3.*too large"),
        ("coordinate integer skew-symmetric", "2 2 1\n2 1 -9223372036854775808\n", "line 3.*too large"),
        ("coordinate integer skew-symmetric", "2 2 1\n1 1 4\n", "line 3.*diagonal"),
        ("coordinate real symmetric", "2 3 0\n", "must be square"),
        ("coordinate real general", f"{2**60 + 1} 2 0\n", "past the limit"),
        ("coordinate real general", "2 -2 0\n", "line 2: expected the numbers of rows"),
        ("coordinate real general", "% nothing\n", "ends before"),
        ("coordinate real diagonal", "1 1 0\n", "line 1.*'diagonal'"),
        ("coordinate complex general", "1 1 0\n", "complex"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(kind, body, message):
    with pytest.raises(niello.NielloError, match=message):
        read(kind, body)


def test_lines_are_counted_through_a_long_file():
    with pytest.raises(niello.FormatError, match="line 200003: 'x'"):
        read("coordinate pattern general", "9 9 200001\n" + "1 2\n" * 200_000 + "1 x\n")


@pytest.mark.parametrize(
    ("dtype", "upper", "lower", "symmetry"),
    [
        (np.uint8, 1, 255, "general"),
        (np.uint32, 1, 2**32 - 1, "general"),
        (np.uint64, 2**64 - 1, 1, "general"),
        (np.int8, -128, -128, "symmetric"),
        (np.int8, -5, 5, "skew-symmetric"),
        (np.int64, 2**62 + 1, 2**62, "general"),
        (bool, True, False, "general"),
        (float, 0, 0, "symmetric"),
    ],
)
def test_a_symmetry_is_written_only_where_it_holds(tmp_path, dtype, upper, lower, symmetry):
    mmwrite(tmp_path / "a", Matrix.from_coo([0, 1], [1, 0], [upper, lower], dtype), comment="one\rtwo")
    assert scipy.io.mminfo(tmp_path / "a.mtx")[-1] == symmetry
    assert mmread(tmp_path / "a.mtx").to_dicts() == {0: {1: upper}, 1: {0: lower}}


def test_an_encoding_can_be_named():
    data = "%%MatrixMarket matrix coordinate real general\n% by Zoë\n1 1 1\n1 1 2\n".encode("latin-1")
    with pytest.raises(niello.FormatError, match=r"line 2.*encoding="):
        mmread(io.BytesIO(data))
    assert mmread(io.BytesIO(data), encoding="latin-1").to_dicts() == {0: {0: 2}}


def test_a_pattern_is_not_skew(tmp_path):
    mmwrite(tmp_path / "a", Matrix.from_coo([0, 1], [1, 0], [2, -2]), field="pattern")
    assert mmread(tmp_path / "a.mtx").to_dicts() == {0: {1: 1}, 1: {0: 1}}


def test_a_lower_triangle_can_stand_for_a_symmetric_matrix(tmp_path):
    mmwrite(tmp_path / "a", Matrix.from_coo([1], [0], [2], ncols=2), symmetry="symmetric")
    assert mmread(tmp_path / "a.mtx").to_dicts() == {0: {1: 2}, 1: {0: 2}}


@pytest.mark.parametrize(
    "options", [{"field": "odd"}, *({"symmetry": x} for x in ("odd", "symmetric", "skew-symmetric"))]
)
def test_a_failed_write_leaves_the_older_file_whole(tmp_path, options):
    (path := tmp_path / "a.mtx").write_text("older")
    with pytest.raises(ValueError, match=r"field|symmetr"):
        mmwrite(path, Matrix.from_dense([[0, 1], [2, 0]]), **options)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "older")


def test_a_full_disk_leaves_the_older_file_whole(tmp_path):
    (path := tmp_path / "a.mtx").write_text("older")
    script = f"""
        import resource, numpy as np
        from niello.graphblas import Matrix, io

        resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
        for size in (20, 300):
            try:
                io.mmwrite({str(path)!r}, Matrix.from_dense(np.arange(size * size).reshape(size, size)))
            except OSError as error:
                print(type(error).__name__)
    """
    assert run_script(script).split() == ["WriteError"] * 2
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "older")

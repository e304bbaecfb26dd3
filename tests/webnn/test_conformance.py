"""The standard's own numerical cases. Those of one file run as one graph, and each is judged by itself."""

import functools

import numpy as np
import pytest
from conftest import SHARED
from webnn_cases import assert_conforms, distance, on_each_device, read_cases, run_together

import niello

ALL = read_cases(SHARED / "conformance" / "webnn")
CASES = {key: case for key, case in ALL.items() if "outsideSpec" not in case}
ALL_CONSTANT = {
    key: case for key, case in CASES.items() if all(x.get("constant") for x in case["graph"]["inputs"].values())
}


def each_of(keys):
    return pytest.mark.parametrize("key", list(keys), ids=": ".join)


@functools.lru_cache(maxsize=2)
def results_of_file(file, device, feed_constants):
    keys = [key for key in (ALL_CONSTANT if feed_constants else CASES) if key[0] == file]
    try:
        return dict(zip(keys, run_together([CASES[key] for key in keys], device, feed_constants)))
    except niello.NielloError as error:
        return error


def check(key, device, feed_constants=False):
    together = results_of_file(key[0], device, feed_constants)
    if isinstance(together, Exception):
        run_together([CASES[key]], device, feed_constants)  # The case that is to blame raises here.
        pytest.fail(f"this case runs alone, but not with the rest of its file: {together}")
    assert_conforms(CASES[key], together[key])


def test_the_cases_are_there(shared):
    assert len(CASES) >= 1537


@each_of(CASES)
@on_each_device
def test_case(key, device):
    check(key, device)


@each_of(CASES)
def test_case_on_the_gpu(key, gpu):
    check(key, "gpu", feed_constants=key in ALL_CONSTANT)


@each_of(ALL_CONSTANT)
def test_case_with_its_constants_fed(key):
    """A case with only constants is folded by NumPy while building, which hides its kernels."""
    check(key, "cpu", feed_constants=True)


@each_of(key for key in ALL if key not in CASES)
def test_a_case_outside_the_specification_is_refused(key):
    with pytest.raises(TypeError, match=r"int4|blocks|symmetric"):
        run_together([ALL[key]], "reference")


def test_distances_are_counted_as_the_cases_define_them():
    tiny = np.finfo(np.float32).smallest_subnormal
    actual = np.float32([np.nextafter(np.float32(1), np.float32(2)), -tiny, np.nan, -0.0, np.nan, np.inf])
    assert distance(actual, np.float32([1, tiny, 1, 0.0, np.nan, np.inf]), "ULP").tolist() == [1, 2, np.inf]
    assert distance(np.uint64([2**64 - 1]), np.uint64([2**64 - 3]), "ULP").tolist() == [2]

"""The onnx package's own node tests, on the reference device and compiled.

An exception that no longer holds fails its test, so the lists can only shrink.
"""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from onnx_models import assert_close, on_each_device, run

import niello

REFUSED_OPERATORS = {"DequantizePacked", "ImageDecoder", "TfIdfVectorizer"}
REFUSED_CASES = {
    r"test_not_\dd": "opset 1",
}
DIFFERENT_CASES = {
    r"test_dft_inverse(_opset19)?": "it expects a rounding error of 2e-7 where the result is 0",
    r"test_attention_4d_causal_fp16(_expanded)?": "it expects the rounding of a softmax that sums in float16",
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "it counts the overhang",
    r"test_logsoftmax_small_log_probability_.*_expanded(_ver18)?": "the expansion itself rounds these values to 0",
}
RANDOM_CASES = {r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?": "it expects NumPy's random numbers"}
PLAIN_TYPES = set(range(onnx.TensorProto.FLOAT, onnx.TensorProto.UINT64 + 1)) - {onnx.TensorProto.STRING} | {
    onnx.TensorProto.BFLOAT16
}


def is_plain(case):
    graph = case.model.graph
    has_plain_types = all(value.type.tensor_type.elem_type in PLAIN_TYPES for value in [*graph.input, *graph.output])
    return has_plain_types and not any(node.domain for node in graph.node)


def listed(case, exceptions):
    return next((reason for pattern, reason in exceptions.items() if re.fullmatch(pattern, case.name)), None)


def is_refused(case):
    return listed(case, REFUSED_CASES) or any(node.op_type in REFUSED_OPERATORS for node in case.model.graph.node)


def marked(case):
    if reason := listed(case, DIFFERENT_CASES):
        return pytest.param(
            case, id=case.name, marks=pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)
        )
    return pytest.param(case, id=case.name)


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def feeds_for(case, inputs):
    return {value.name: as_array(given) for value, given in zip(case.model.graph.input, inputs)}


with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = sorted(filter(is_plain, collect_testcases()), key=lambda case: case.name)


@on_each_device
@pytest.mark.parametrize("case", [marked(case) for case in CASES if not is_refused(case)])
def test_gives_the_expected_outputs(case, device):
    for inputs, outputs in case.data_sets:
        results = run(case.model, feeds_for(case, inputs), device)
        for actual, expected in zip(results, map(as_array, outputs), strict=True):
            if listed(case, RANDOM_CASES):
                assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            else:
                # The package's own runner allows a bfloat16 two units in the last place.
                rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
                assert_close(actual, expected, rtol, case.atol)


def test_at_most_a_tenth_are_exceptions():
    exceptions = [case for case in CASES if is_refused(case) or listed(case, DIFFERENT_CASES | RANDOM_CASES)]
    assert len(exceptions) <= len(CASES) // 10


@pytest.mark.parametrize("case", list(filter(is_refused, CASES)), ids=lambda case: case.name)
def test_is_refused(case):
    with pytest.raises(niello.UnsupportedError):
        run(case.model, feeds_for(case, case.data_sets[0][0]), "reference")

"""The onnx package's own node tests.

All run on the reference device. Compiling them all takes minutes, so the CPU gets the first of each operator unless
NIELLO_ALL_NODE_CASES is set.
"""

import os
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from onnx_models import assert_close, run

import niello

REFUSED_OPERATORS = {"DeformConv", "DequantizePacked", "Det", "ImageDecoder", "RoiAlign", "TfIdfVectorizer"}
REFUSED_CASES = {
    r"test_not_\dd": "opset 1",
}
DIFFERENT_CASES = {
    r"test_dft_inverse(_opset19)?": "it expects a rounding error of 2e-7 where the result is 0",
    r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?": "it expects NumPy's random numbers",
    r"test_attention_4d_causal_fp16(_expanded)?": "it expects the rounding of a softmax that sums in float16",
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "it counts the overhang",
    r"test_logsoftmax_small_log_probability_.*_expanded(_ver18)?": "the expansion itself rounds these values to 0",
}
PLAIN_TYPES = set(range(onnx.TensorProto.FLOAT, onnx.TensorProto.UINT64 + 1)) - {onnx.TensorProto.STRING}


def is_plain(case):
    graph = case.model.graph
    has_plain_types = all(value.type.tensor_type.elem_type in PLAIN_TYPES for value in [*graph.input, *graph.output])
    return has_plain_types and not any(node.domain for node in graph.node)


def listed(case, exceptions):
    return next((reason for pattern, reason in exceptions.items() if re.fullmatch(pattern, case.name)), None)


def is_refused(case):
    return listed(case, REFUSED_CASES) or any(node.op_type in REFUSED_OPERATORS for node in case.model.graph.node)


def runs(cases):
    first_of_each = {case.model.graph.node[0].op_type: case for case in cases[::-1] if len(case.model.graph.node) == 1}
    compiled = cases if os.environ.get("NIELLO_ALL_NODE_CASES") else first_of_each.values()
    for device, chosen in [("reference", cases), ("cpu", compiled)]:
        for case in chosen:
            reason = listed(case, DIFFERENT_CASES)
            marks = (
                [pytest.mark.xfail(reason=reason, raises=AssertionError, strict=device == "reference")]
                if reason
                else []
            )
            yield pytest.param(case, device, id=f"{case.name}-{device}", marks=marks)


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def feeds_for(case, inputs):
    return {value.name: as_array(given) for value, given in zip(case.model.graph.input, inputs)}


with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = sorted(filter(is_plain, collect_testcases()), key=lambda case: case.name)


@pytest.mark.parametrize(("case", "device"), list(runs([case for case in CASES if not is_refused(case)])))
def test_gives_the_expected_outputs(case, device):
    for inputs, outputs in case.data_sets:
        for actual, expected in zip(run(case.model, feeds_for(case, inputs), device), outputs, strict=True):
            assert_close(actual, as_array(expected), case.rtol, case.atol)


@pytest.mark.parametrize("case", list(filter(is_refused, CASES)), ids=lambda case: case.name)
def test_is_refused(case):
    with pytest.raises(niello.UnsupportedError):
        run(case.model, feeds_for(case, case.data_sets[0][0]), "reference")

"""The onnx package's own node tests, on the reference device and compiled.

Each exception is listed by name. One that no longer holds, or names no case, fails a test.
"""

import os
import warnings
import zlib

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases
from onnx_models import assert_close, on_each_device, run

import niello

# A software driver takes minutes to compile them all, so the GPU gets one in so many.
GPU_SHARE = int(os.environ.get("NIELLO_TEST_GPU_SHARE", 24))
REFUSED = {
    "test_dequantizepacked_empty",
    "test_dequantizepacked_iq4_nl_float16",
    "test_dequantizepacked_mxfp4",
    "test_dequantizepacked_q4_0",
    "test_dequantizepacked_q5_1",
    "test_image_decoder_decode_bmp_rgb",
    "test_image_decoder_decode_jpeg2k_rgb",
    "test_image_decoder_decode_jpeg_bgr",
    "test_image_decoder_decode_jpeg_grayscale",
    "test_image_decoder_decode_jpeg_rgb",
    "test_image_decoder_decode_png_rgb",
    "test_image_decoder_decode_pnm_rgb",
    "test_image_decoder_decode_tiff_rgb",
    "test_image_decoder_decode_webp_rgb",
    "test_tfidfvectorizer_tf_batch_onlybigrams_skip0",
    "test_tfidfvectorizer_tf_batch_onlybigrams_skip5",
    "test_tfidfvectorizer_tf_batch_uniandbigrams_skip5",
    "test_tfidfvectorizer_tf_only_bigrams_skip0",
    "test_tfidfvectorizer_tf_onlybigrams_levelempty",
    "test_tfidfvectorizer_tf_onlybigrams_skip5",
    "test_tfidfvectorizer_tf_uniandbigrams_skip5",
    # These are of opset 1.
    "test_not_2d",
    "test_not_3d",
    "test_not_4d",
}
DIFFERENT = {
    # They expect a rounding error of 2e-7 where the result is 0.
    "test_dft_inverse",
    "test_dft_inverse_opset19",
    # They expect the rounding of a softmax that sums in float16.
    "test_attention_4d_causal_fp16",
    "test_attention_4d_causal_fp16_expanded",
    # It counts the overhang.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True",
    # The expansion itself rounds these values to 0.
    "test_logsoftmax_small_log_probability_float16_axis_-1_expanded",
    "test_logsoftmax_small_log_probability_float16_axis_-1_expanded_ver18",
    "test_logsoftmax_small_log_probability_float16_axis_0_expanded",
    "test_logsoftmax_small_log_probability_float16_axis_0_expanded_ver18",
    "test_logsoftmax_small_log_probability_float16_axis_1_expanded",
    "test_logsoftmax_small_log_probability_float16_axis_1_expanded_ver18",
    "test_logsoftmax_small_log_probability_float32_axis_-1_expanded",
    "test_logsoftmax_small_log_probability_float32_axis_-1_expanded_ver18",
    "test_logsoftmax_small_log_probability_float32_axis_0_expanded",
    "test_logsoftmax_small_log_probability_float32_axis_0_expanded_ver18",
    "test_logsoftmax_small_log_probability_float32_axis_1_expanded",
    "test_logsoftmax_small_log_probability_float32_axis_1_expanded_ver18",
    "test_logsoftmax_small_log_probability_float64_axis_-1_expanded",
    "test_logsoftmax_small_log_probability_float64_axis_-1_expanded_ver18",
    "test_logsoftmax_small_log_probability_float64_axis_0_expanded",
    "test_logsoftmax_small_log_probability_float64_axis_0_expanded_ver18",
    "test_logsoftmax_small_log_probability_float64_axis_1_expanded",
    "test_logsoftmax_small_log_probability_float64_axis_1_expanded_ver18",
}
# They expect NumPy's random numbers.
RANDOM = {
    "test_bernoulli",
    "test_bernoulli_double",
    "test_bernoulli_double_expanded",
    "test_bernoulli_expanded",
    "test_bernoulli_seed",
    "test_bernoulli_seed_expanded",
    "test_training_dropout",
    "test_training_dropout_default",
    "test_training_dropout_default_mask",
    "test_training_dropout_mask",
}
OTHER_TYPES = "UNDEFINED", "STRING", "COMPLEX64", "COMPLEX128"
PLAIN_TYPES = {code for name, code in onnx.TensorProto.DataType.items() if name not in OTHER_TYPES}


def is_plain(case):
    graph = case.model.graph
    has_plain_types = all(value.type.tensor_type.elem_type in PLAIN_TYPES for value in [*graph.input, *graph.output])
    return has_plain_types and not any(node.domain for node in graph.node)


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def feeds_for(case, inputs):
    return {value.name: as_array(given) for value, given in zip(case.model.graph.input, inputs)}


with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = sorted(filter(is_plain, collect_testcases()), key=lambda case: case.name)


def cases(is_wanted):
    return pytest.mark.parametrize("case", [case for case in CASES if is_wanted(case.name)], ids=lambda case: case.name)


def is_for_the_gpu(name):
    return zlib.crc32(name.encode()) % GPU_SHARE == 0 or "geglu_tanh" in name  # That needs `tanh` to its last digit.


def pairs(case, device):
    """Each result with the expected one, which has its type and shape."""
    for inputs, outputs in case.data_sets:
        results = run(case.model, feeds_for(case, inputs), device)
        for actual, expected in zip(results, map(as_array, outputs), strict=True):
            assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
            yield actual, expected


def assert_all_close(case, found):
    for actual, expected in found:
        # The package's own runner allows a bfloat16 two units in the last place.
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        assert_close(actual, expected, rtol, case.atol)


@on_each_device
@cases(lambda name: name not in REFUSED | DIFFERENT | RANDOM)
def test_gives_the_expected_outputs(case, device):
    assert_all_close(case, pairs(case, device))


@cases(lambda name: name not in REFUSED | DIFFERENT | RANDOM and is_for_the_gpu(name))
def test_gives_the_expected_outputs_on_the_gpu(case, gpu):
    assert_all_close(case, pairs(case, "gpu"))


@on_each_device
@cases(lambda name: name in DIFFERENT | RANDOM)
def test_differs_only_in_its_values(case, device):
    runs = 8 if case.name in RANDOM else 1  # One draw of a few bits may agree by chance.
    found = [pair for _ in range(runs) for pair in pairs(case, device)]
    with pytest.raises(AssertionError):
        assert_all_close(case, found)


@cases(lambda name: name in REFUSED)
def test_is_refused(case):
    with pytest.raises(niello.UnsupportedError):
        run(case.model, feeds_for(case, case.data_sets[0][0]), "reference")


def test_the_exceptions_are_57_cases_that_exist():
    assert len(REFUSED) + len(DIFFERENT) + len(RANDOM) == 57
    assert (REFUSED | DIFFERENT | RANDOM) - {case.name for case in CASES} == set()

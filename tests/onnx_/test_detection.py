"""The operators of detectors, and determinants, beyond what the standard's node tests cover."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from onnx_models import assert_close, assert_matches_onnxruntime, compute, floats, on_each_device, one_operator, run

import niello

IMAGES = floats(2, 19, 11, 14)
BOXES = np.float32([[0, 0, 27, 21], [3.3, 2.1, 9.7, 19], [-9, -7, 5, 4], [20, 15, 40, 33], [5, 5, 5, 5], [9, 8, 2, 1]])
NUMBERS = np.array([0, 1, 1, 0, 1, 0])
FREE_IMAGES = (np.float32, ["batch", 19, "height", "width"])


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize(("opset", "ratio"), [(10, 0), (16, 0), (16, 2)])
def test_roi_align(mode, opset, ratio):
    inputs = {"x": FREE_IMAGES, "rois": (np.float32, ["n", 4]), "numbers": (np.int64, ["n"])}
    options = {"output_height": 3, "output_width": 2, "sampling_ratio": ratio, "spatial_scale": 0.5, "mode": mode}
    feeds = [{"x": IMAGES, "rois": BOXES[:n], "numbers": NUMBERS[:n]} for n in (5, 1, 0)]
    assert_matches_onnxruntime(one_operator("RoiAlign", inputs, opset=opset, **options), "cpu", *feeds)


def test_a_region_in_an_image_that_is_not_there():
    with pytest.raises(IndexError):
        compute("cpu", "RoiAlign", {"x": IMAGES, "rois": BOXES, "numbers": NUMBERS + 1})


def test_max_roi_pool():
    model = one_operator(
        "MaxRoiPool", {"x": FREE_IMAGES, "rois": (np.float32, ["n", 5])}, pooled_shape=[2, 3], spatial_scale=0.5
    )
    assert_matches_onnxruntime(model, "cpu", {"x": IMAGES, "rois": np.column_stack([np.float32(NUMBERS), BOXES])})


@on_each_device
def test_deform_conv_with_groups_strides_and_a_mask(device):
    feeds = {"x": floats(2, 4, 6, 5), "offset": floats(2, 24, 3, 4) * 2, "mask": floats(2, 12, 3, 4)}
    options = {"group": 2, "offset_group": 2, "strides": [2, 1], "dilations": [1, 2], "pads": [1, 1, 1, 0]}
    weights = {"w": floats(10, 2, 3, 2), "b": floats(10)}
    model = one_operator("DeformConv", feeds, weights, inputs="x w offset b mask", **options)
    assert_close(run(model, feeds, device)[0], ReferenceEvaluator(model).run(None, feeds)[0])


@on_each_device
def test_determinants_of_any_size(device):
    model = niello.load(one_operator("Det", {"x": (np.float64, ["batch", "n", "n"])}), device=device)
    singular, exchanges = np.array([[[1.0, 2, 3], [2, 4, 6], [0, 0, 1]]]), np.eye(4)[None, [2, 0, 3, 1]]
    for x in (singular, exchanges, *(floats(5, n, n, dtype=np.float64) for n in (0, 1, 2, 17))):
        assert_close(model.run({"x": x})["y"], np.linalg.det(x), 1e-10, 1e-12)

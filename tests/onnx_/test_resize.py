"""Which pixel `nearest` picks turns on the last bit of a coordinate."""

import itertools

import numpy as np
import pytest
from onnx_models import assert_matches_onnxruntime, compute, model_of, node, on_each_device

ROUNDINGS = "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"
TRANSFORMATIONS = [
    "asymmetric",
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]
ROI = np.float32([0, 0.1, 1, 1.1])


def ramp(count):
    return np.arange(count, dtype=np.float32)[None]


def in_each_mode(inputs, feeds, constants, transformations=TRANSFORMATIONS, roundings=ROUNDINGS):
    nodes = [
        node("Resize", inputs, f"{way}.{rounding}", coordinate_transformation_mode=way, nearest_mode=rounding)
        for way, rounding in itertools.product(transformations, roundings)
    ]
    return model_of(nodes, feeds, constants | {"roi": ROI}, " ".join(each.output[0] for each in nodes))


@on_each_device
def test_ten_pixels_by_four_fifths(device):
    options = {"inputs": "x _ scales", "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    result = compute(device, "Resize", {"x": ramp(10)}, {"scales": np.float32([1, 0.8])}, **options)
    assert result.tolist() == [[0, 1, 2, 3, 5, 6, 7, 8]]


@pytest.mark.parametrize("scale", [0.3, 0.6, 0.7, 0.8, 1.05, 1.1, 1.2, 1.6, 3, 10 / 3])
def test_scales(scale):
    constants = {"scales": np.float32([1, scale])}
    # Where no size changes, ONNX Runtime overlooks the region.
    ways = TRANSFORMATIONS[: -1 if 1 < scale < 1.3 else None]
    model = in_each_mode("x roi scales", {"x": (np.float32, [1, "n"])}, constants, ways)
    assert_matches_onnxruntime(model, "reference", *({"x": ramp(n)} for n in (4, 10, 15, 33, 100)))


@pytest.mark.parametrize(("old", "new"), [(10, 8), (20, 6), (14, 6), (6, 21), (3, 10), (7, 1), (1, 5), (26, 22)])
def test_fixed_sizes(old, new):
    model = in_each_mode("x roi _ sizes", {"x": ramp(old)}, {"sizes": [1, new]})
    assert_matches_onnxruntime(model, "reference", {"x": ramp(old)})


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_free_sizes(device, request):
    if device == "gpu":
        request.getfixturevalue("gpu")
    nodes = [node("Shape", "like", "sizes")]
    for way, rounding in zip(TRANSFORMATIONS, itertools.cycle(ROUNDINGS)):
        nodes.append(node("Resize", "x roi _ sizes", way, coordinate_transformation_mode=way, nearest_mode=rounding))
    inputs = {"x": (np.float32, [1, "old"]), "like": (np.float32, [1, "new"])}
    pairs = itertools.permutations(range(1, 30), 2)
    feeds = [{"x": ramp(old), "like": ramp(new)} for old, new in itertools.islice(pairs, 0, None, 7)]
    assert_matches_onnxruntime(model_of(nodes, inputs, {"roi": ROI}, " ".join(TRANSFORMATIONS)), device, *feeds)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_aspect_ratio(policy):
    nodes = [node("Resize", "x _ _ sizes", keep_aspect_ratio_policy=policy, nearest_mode="floor")]
    model = model_of(nodes, {"x": (np.float32, ["h", "w"])}, {"sizes": [7, 9]})
    feeds = [{"x": ramp(h * w).reshape(h, w)} for h in (6, 10, 14) for w in (5, 10, 15, 18)]
    assert_matches_onnxruntime(model, "reference", *feeds)


@pytest.mark.parametrize(
    ("op_type", "opset", "scale"), [("Upsample", 9, 1.2), ("Resize", 10, 1.6), ("Resize", 10, 0.6)]
)
def test_older_opsets(op_type, opset, scale):
    model = model_of([node(op_type, "x scales")], {"x": ramp(30)}, {"scales": np.float32([1, scale])}, opset=opset)
    assert_matches_onnxruntime(model, "reference", {"x": ramp(30)})


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_scale_that_changes_no_size_copies(mode):
    model = model_of([node("Resize", "x _ s", mode=mode)], {"x": (np.float32, [1, "n"])}, {"s": np.float32([1, 1.09])})
    assert_matches_onnxruntime(model, "reference", {"x": ramp(10)}, {"x": ramp(30)})

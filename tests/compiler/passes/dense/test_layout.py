"""Channels stay last through the layers between convolutions, which give what ONNX Runtime gives."""

import re

import numpy as np
import onnx.parser
import onnxruntime
import pytest
from onnx import numpy_helper

import niello

CONSTANTS = {
    "groups": [0, 4, -1],
    "tokens": [0, 32, -1],
    "double": np.float32([1, 1, 2, 2]),
    "four": np.float32([1, 2, 3, 4]),
    "each": np.linspace(-1, 1, 32, dtype=np.float32),
}
LAYERS = {
    "exported group norm": "s = Shape(a) g = Reshape(a, groups) n = InstanceNormalization(g, four, four)"
    "b = Reshape(n, s)",
    "group norm": "b = GroupNormalization<num_groups=8>(a, each, each)",
    "one group": "b = GroupNormalization<num_groups=1>(a, each, each)",
    "enlarged group norm": 'u = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(a, , double)'
    "b = GroupNormalization<num_groups=8>(u, each, each)",
    "bilinear": 'b = Resize<mode="linear">(a, , double)',
    "tokens": "s = Shape(a) f = Reshape(a, tokens) t = Transpose<perm=[0, 2, 1]>(f) n = LayerNormalization(t, each)"
    "u = Transpose<perm=[0, 2, 1]>(n) b = Reshape(u, s)",
}


def agree(body, channels=32, **weights):
    header = f'<ir_version: 10, opset_import: ["" : 21]> g (float[n, {channels}, h, w] x) => (float[n, c, i, j] y)'
    model, rng = onnx.parser.parse_model(f"{header} {{ {body} }}"), np.random.default_rng(0)
    arrays = CONSTANTS | {name: rng.standard_normal(shape, np.float32) / 8 for name, shape in weights.items()}
    model.graph.initializer.extend(numpy_helper.from_array(np.array(x), k) for k, x in arrays.items() if k in body)
    ours, theirs = niello.load(model), onnxruntime.InferenceSession(model.SerializeToString())
    for batch, *space in [(2, 5, 19), (1, 1, 1), (1, 12, 8), (1, 2, 300)]:
        feeds = {"x": rng.standard_normal((batch, channels, *space), np.float32)}
        np.testing.assert_allclose(ours.run(feeds)["y"], theirs.run(None, feeds)[0], rtol=1e-4, atol=1e-4)
    return ours.explain()


@pytest.mark.parametrize("layer", LAYERS)
def test_only_the_input_and_the_output_are_transposed(layer):
    explanation = agree(f"a = Conv(x, w1) {LAYERS[layer]} y = Conv(b, w2)", w1=(32, 32, 1, 1), w2=(16, 32, 1, 1))
    assert len(re.findall(r"= transpose.*: float32\[n,", explanation.ir("optimized"))) == 2


@pytest.mark.parametrize(("members", "channels", "stride"), [(2, 10, 1), (4, 36, 2), (8, 136, 1)])
def test_small_groups_share_a_vector(members, channels, stride):
    body = f"y = Conv<group={channels // members}, pads=[1, 1, 1, 1], strides=[{stride}, {stride}]>(x, w1)"
    assert "sliding_depthwise" in str(agree(body, channels, w1=(channels, members, 3, 3)))


@pytest.mark.parametrize("channels", [2, 3])
def test_images_with_few_channels_at_both_ends(channels):
    body = "a = Conv<pads=[1, 1, 1, 1]>(x, w1) y = Conv<pads=[1, 1, 1, 1]>(a, w2)"
    agree(body, channels, w1=(24, channels, 3, 3), w2=(channels, 24, 3, 3))


def test_concatenated_channels():
    body = "a = Conv(x, w1) b = Conv(x, w2) c = Concat<axis=1>(a, x, b) r = Relu(c) y = Conv(r, w3)"
    agree(body, w1=(96, 32, 1, 1), w2=(64, 32, 1, 1), w3=(16, 192, 1, 1))


@pytest.mark.parametrize(("taps", "outputs"), [(31, 1), (24, 1), (3, 2), (17, 4)])
def test_wide_windows_and_several_outputs_for_each_channel(taps, outputs):
    body = f"y = Conv<group=20, pads=[0, {taps - 2}, 1, 1]>(x, w1)"
    assert "sliding_depthwise" in str(agree(body, 20, w1=(20 * outputs, 1, 2, taps)))

"""Two graphs in a row: one turns pixels into features, which stay on the device, and the other classifies them."""

import sys

import numpy as np

import niello
from niello.webnn import MLContext, MLGraph, MLGraphBuilder, ml

BATCH, SIDE, FEATURES, CLASSES = 4, 32, 16, 10


def build_encoder(context: MLContext, filters: np.ndarray) -> MLGraph:
    builder = MLGraphBuilder(context)
    pixels = builder.input("pixels", data_type="uint8", shape=["batch", SIDE, SIDE, 3])
    image = builder.linear(builder.cast(pixels, "float32"), alpha=1 / 255, beta=-0.5)
    patches = builder.conv2d(
        image, builder.constant(filters), strides=[4, 4], input_layout="nhwc", filter_layout="hwio"
    )
    return builder.build({"features": builder.reduce_mean(builder.relu(patches), axes=[1, 2])}, label="encoder")


def build_classifier(context: MLContext, weights: np.ndarray) -> MLGraph:
    builder = MLGraphBuilder(context)
    features = builder.input("features", data_type="float32", shape=["batch", FEATURES])
    scores = builder.matmul(features, builder.constant(weights))
    return builder.build({"probabilities": builder.softmax(scores, 1)}, label="classifier")


def with_numpy(pixels: np.ndarray, filters: np.ndarray, weights: np.ndarray) -> np.ndarray:
    patches = (pixels / 255 - 0.5).reshape(BATCH, SIDE // 4, 4, SIDE // 4, 4, 3)
    features = np.maximum(np.einsum("nyhxwi,hwio->nyxo", patches, filters), 0).mean((1, 2))
    odds = np.exp(features @ weights)
    return odds / odds.sum(1, keepdims=True)


def main(device: str = "cpu") -> None:
    rng = np.random.default_rng(0)
    images = rng.integers(0, 256, (BATCH, SIDE, SIDE, 3), np.uint8)
    filters = rng.standard_normal((4, 4, 3, FEATURES), np.float32)
    weights = rng.standard_normal((FEATURES, CLASSES), np.float32)

    with ml.create_context(device_type=device) as context, niello.trace() as trace:
        encoder, classifier = build_encoder(context, filters), build_classifier(context, weights)
        pixels = context.create_tensor(data_type="uint8", shape=images.shape, writable=True)
        features = context.create_tensor(data_type="float32", shape=[BATCH, FEATURES])
        probabilities = context.create_tensor(data_type="float32", shape=[BATCH, CLASSES], readable=True)

        context.write_tensor(pixels, images)
        context.dispatch(encoder, {"pixels": pixels}, {"features": features})
        context.dispatch(classifier, {"features": features}, {"probabilities": probabilities})
        result = context.read_tensor(probabilities)

    np.testing.assert_allclose(result, with_numpy(images, filters, weights), atol=1e-5)
    print(f"classes {result.argmax(1)}, from {len(trace.launches)} kernels in {trace.submissions} submission")


if __name__ == "__main__":
    main(*sys.argv[1:])

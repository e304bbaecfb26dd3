"""Runs a model over a Ray Data set, on a Ray instance of its own that talks only to this machine.

On a cluster, call `ray.init()` as usual and keep `score`.
"""

import os
import site
import tempfile
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

# Ray reads these when it is imported.
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On Linux too: take loopback, and do not probe for an address.

import numpy as np
import onnx.numpy_helper
import onnx.parser
import ray

import niello
from niello.ray import Predictor

CLASSIFIER = """
<ir_version: 10, opset_import: ["" : 20]>
classifier (float[rows, 64] features) => (float[rows, 10] scores) {
    logits = MatMul(features, weights)
    scores = Softmax(logits)
}
"""


def score(dataset, model, workers=2, cores_each=1):
    """The model travels to each worker as a pickle, compiled already."""
    return dataset.map_batches(
        Predictor,
        fn_constructor_args=(model,),
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=cores_each,
        batch_size=256,
    )


@contextmanager
def local_ray(cpus):
    with tempfile.TemporaryDirectory() as home:
        # Even with usage reports and the dashboard off, Ray asks the clouds' metadata servers where it runs, unless
        # it finds a cluster's configuration in the home folder. So its processes get a home that has an empty one.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        with mock.patch.dict(os.environ, HOME=home, PYTHONUSERBASE=site.getuserbase()):
            ray.init(
                address="local",
                num_cpus=cpus,
                resources={"TPU": 0},  # A machine with one would ask the metadata server about it.
                include_dashboard=False,
                object_store_memory=100 << 20,
                _temp_dir=home,
            )
            try:
                yield
            finally:
                ray.shutdown()


def main():
    rng = np.random.default_rng(0)
    weights, features = rng.standard_normal((64, 10), np.float32), rng.standard_normal((2000, 64), np.float32)
    proto = onnx.parser.parse_model(CLASSIFIER)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))
    model = niello.load(proto)

    with local_ray(cpus=2):
        rows = [{"id": number, "features": row} for number, row in enumerate(features)]
        results = score(ray.data.from_items(rows, override_num_blocks=4), model).take_all()

    results.sort(key=lambda row: row["id"])
    exponentials = np.exp(features.astype(float) @ weights)
    expected = exponentials / exponentials.sum(1, keepdims=True)
    np.testing.assert_allclose([row["scores"] for row in results], expected, atol=1e-5)
    print(f"scored {len(results)} rows, as NumPy does")


if __name__ == "__main__":
    main()

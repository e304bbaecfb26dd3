"""Ray Data. One test starts a local instance, since that takes a while."""

import ipaddress
import os
from pathlib import Path

import numpy as np
import pytest
from onnx_models import assert_close, floats, model_of, node
from processes import environment, python

import niello

pytest.importorskip("ray")
from niello.ray import Predictor

EXAMPLES = Path(__file__).parents[2] / "examples"

# Each of Ray's Python processes notes the hosts that it means to reach, and is stopped short of any but this one.
GUARD = """
import pathlib, sys

def audit(event, arguments):
    if event == "socket.getaddrinfo" or (event in ("socket.connect", "socket.sendto") and type(arguments[1]) is tuple):
        host = arguments[0] if event == "socket.getaddrinfo" else arguments[1][0]
        with pathlib.Path(__file__).with_name("hosts").open("a") as file:
            print(host, file=file)
        if host not in ("127.0.0.1", "::1", "localhost"):
            raise OSError(f"{host} is not this machine")

sys.addaudithook(audit)
"""

SCRIPT = """
import contextlib, ray_batches, ray
from niello.ray import Predictor

class Counting(Predictor):
    def __call__(self, batch):
        return {"threads": [self._model._device.threads]}

def score(dataset, model, score=ray_batches.score):
    print("address", ray.util.get_node_ip_address())
    pool = ray.data.ActorPoolStrategy(size=1)
    counted = dataset.limit(1).map_batches(Counting, fn_constructor_args=(model,), compute=pool, num_cpus=1)
    print("threads", counted.take_all()[0]["threads"])
    return score(dataset, model)

ray_batches.score = score
ray_batches.main()
"""


def test_the_example_runs_on_its_share_of_the_cores_and_stays_on_this_machine(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(GUARD)
    (tmp_path / "hosts").touch()
    path = os.pathsep.join([str(tmp_path), str(EXAMPLES), environment()["PYTHONPATH"]])
    process = python("-c", SCRIPT, PYTHONPATH=path, NIELLO_THREADS="7")
    assert process.returncode == 0, process.stderr
    lines = process.stdout.splitlines()
    assert {"threads 1", "scored 2000 rows, as NumPy does"} <= set(lines)
    (address,) = (line.split()[1] for line in lines if line.startswith("address"))
    hosts = {address, *(tmp_path / "hosts").read_text().split()} - {"localhost"}
    assert all(ipaddress.ip_address(host).is_loopback for host in hosts)


@pytest.fixture(scope="module")
def model():
    nodes = [node("Neg", "x"), node("Shape", "x", "shape")]
    return niello.load(model_of(nodes, {"x": (np.float32, ["n", "width"])}, outputs="y shape"))


def column_of(*rows):
    column = np.empty(len(rows), object)
    column[:] = list(rows)
    return column


def test_columns_of_lists_feed_and_other_columns_stay(model):
    x = floats(3, 4)
    result = Predictor(model, outputs=["y"])({"name": np.array(list("abc")), "x": column_of(*x)})
    assert list(result) == ["name", "y"]
    assert_close(result["y"], -x)


def test_what_does_not_fit_is_named(model):
    with pytest.raises(ValueError, match="no output 'z'"):
        Predictor(model, outputs=["z"])
    with pytest.raises(ValueError, match=r"no column feeds the input 'x'.*'X'"):
        Predictor(model)({"X": floats(3, 4)})
    with pytest.raises(niello.ShapeError, match=r"'shape'.*3 rows"):
        Predictor(model)({"x": floats(3, 4)})
    with pytest.raises(niello.ShapeError, match="column 'x' differ"):
        Predictor(model)({"x": column_of(floats(2), floats(3))})

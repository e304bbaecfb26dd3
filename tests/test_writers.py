"""Nothing that is made from a model takes the place of its files, or is open to more readers than they are."""

import os

import numpy as np
import onnx
import pytest
from onnx_models import floats, model_of, node

import niello

X = floats(4)
MODULE = (
    "func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> { %y = math.absf %x : tensor<4xf32> return %y : tensor<4xf32> }"
)


def traced(model):
    with niello.trace() as trace:
        model.run({model.inputs[0].name: X})
    return trace


WRITERS = {
    "save": lambda model: model.save,
    "explanation": lambda model: model.explain().save_html,
    "trace": lambda model: traced(model).save_html,
    "perfetto": lambda model: traced(model).save_perfetto,
}


@pytest.fixture(params=WRITERS)
def writer(request):
    return lambda path: WRITERS[request.param](niello.load(path, device="reference"))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = model_of([node("Mul", "x w")], {"x": X}, {"w": np.float32([1, 2, 3, 4])})
    onnx.save(model, "m.onnx", save_as_external_data=True, location="m.data", size_threshold=0)
    (tmp_path / "m.mlir").write_text(MODULE)


@pytest.mark.parametrize(("source", "output"), [("m.onnx", "m.onnx"), ("m.onnx", "m.data"), ("m.mlir", "m.mlir")])
def test_an_input_is_never_overwritten(writer, tmp_path, source, output):
    before = (tmp_path / output).read_bytes()
    with pytest.raises(niello.NielloError, match="would overwrite the input"):
        writer(source)(output)
    assert (tmp_path / output).read_bytes() == before


@pytest.mark.parametrize(
    ("data", "older", "expected"), [(0o644, 0o640, 0o640), (0o600, 0o644, 0o600), (0o600, 0, 0o600)]
)
def test_what_comes_from_private_weights_is_private(writer, tmp_path, data, older, expected):
    os.chmod("m.onnx", 0o644)
    os.chmod("m.data", data)
    if older:
        (tmp_path / "out").touch(older)
    writer("m.onnx")("out")
    assert os.stat("out").st_mode & 0o777 == expected

"""Files that are damaged or are something else, and external data."""

import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx_models import assert_close, code, floats, model_of, node, on_each_device, one_operator, run

import niello
from niello.errors import FormatError, MissingFileError, UnsupportedError

X, WEIGHTS = floats(3, 40), floats(40, 40)


def linear():
    return one_operator("MatMul", {"x": X}, {"w": WEIGHTS})


def load(source):
    return niello.load(source, device="reference")


def save_with_external_data(folder, location="weights.bin", **entries):
    """Write the model, but not its data."""
    model = linear()
    (tensor,) = model.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_a_path_bytes_and_a_proto_are_all_models(tmp_path):
    onnx.save(linear(), tmp_path / "model.onnx")
    for source in (tmp_path / "model.onnx", str(tmp_path / "model.onnx"), linear().SerializeToString(), linear()):
        assert_close(run(source, {"x": X}, "reference")[0], X @ WEIGHTS)


def test_later_changes_to_a_proto_do_not_reach_the_model():
    proto = model_of([node("Add", "x z", "sum"), node("Mul", "sum w")], dict.fromkeys("xz", (np.float32, [None])))
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([2]), "w"))
    model = load(proto)
    proto.graph.initializer[0].raw_data = bytes(4)
    proto.graph.node[0].op_type = "Sub"
    assert model.run({"x": np.float32([1, 2]), "z": np.float32([1])})["y"].tolist() == [4, 6]


def test_a_missing_file(tmp_path):
    with pytest.raises(MissingFileError, match=r"absent\.onnx"):
        load(tmp_path / "absent.onnx")


def test_a_folder(tmp_path):
    (tmp_path / "folder.onnx").mkdir()
    with pytest.raises(FormatError, match="folder"):
        load(tmp_path / "folder.onnx")


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        (b"", "empty"),
        (b"These are my notes.\n", "not an ONNX model"),
        (b'{"model_type": "bert"}', "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n", "Git LFS pointer"),
        (b"<!DOCTYPE html><html></html>", "web page"),
        (bytes(100), "not an ONNX model"),
    ],
)
def test_a_file_of_another_kind(tmp_path, contents, message):
    (tmp_path / "model.onnx").write_bytes(contents)
    with pytest.raises(FormatError, match=message):
        load(tmp_path / "model.onnx")


def test_a_pytorch_checkpoint(tmp_path):
    with zipfile.ZipFile(tmp_path / "model.onnx", "w") as archive:
        archive.writestr("archive/data.pkl", b"")
    with pytest.raises(FormatError, match="PyTorch checkpoint"):
        load(tmp_path / "model.onnx")


def test_a_file_cut_short_anywhere():
    data = one_operator("Add", {"x": floats(2)}, {"w": floats(2)}).SerializeToString()
    for length in range(1, len(data)):
        with pytest.raises(FormatError, match="truncated"):
            load(data[:length])


def test_a_damaged_byte_gives_a_model_or_a_clear_error():
    nodes = [node("Conv", "x w", "a", pads=[1, 1], name="conv"), node("Reshape", "a s", "b"), node("Softmax", "b")]
    model = model_of(nodes, {"x": (np.float32, ["n", 1, 4])}, {"w": floats(1, 1, 3), "s": [0, -1]})
    data = model.SerializeToString()
    for position in range(len(data)):
        for flipped in (0x01, 0x10, 0x80):
            damaged = bytearray(data)
            damaged[position] ^= flipped
            try:
                load(bytes(damaged))
            except niello.NielloError as error:
                assert str(error)


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "int32", "uint32", "int64", "float16", "float32", "float64"]
)
def test_elements_may_be_listed_instead_of_raw(dtype):
    values = np.array([[0, 1], [1, -3]]).astype(dtype)
    model = model_of([node("Identity", "w")], {})
    model.graph.initializer.append(helper.make_tensor("w", code(dtype), [2, 2], values.ravel().tolist()))
    assert_close(run(model, {}, "reference")[0], values)


@pytest.mark.parametrize(
    "fields", [{"raw_data": bytes(7)}, {"raw_data": bytes(12)}, {"float_data": [1]}, {}, {"dims": [-1, -2]}]
)
def test_tensor_data_of_the_wrong_length(fields):
    model = model_of([node("Identity", "w")], {})
    model.graph.initializer.add(**{"name": "w", "data_type": TensorProto.FLOAT, "dims": [2], **fields})
    for source in (model, model.SerializeToString()):
        with pytest.raises(FormatError, match="initializer 'w'"):
            load(source)


@pytest.mark.parametrize("name", ["COMPLEX128", "STRING", "COMPLEX64"])
def test_unsupported_element_types(name):
    as_input = one_operator("Identity", {"x": X})
    as_input.graph.input[0].type.tensor_type.elem_type = getattr(TensorProto, name)
    for model in (as_input, one_operator("Cast", {"x": X}, to=getattr(TensorProto, name))):
        with pytest.raises(UnsupportedError, match=name.lower()):
            load(model)


@pytest.mark.parametrize("opset", [6, 999])
def test_unsupported_opsets(opset):
    with pytest.raises(UnsupportedError, match=f"opset {opset}"):
        load(one_operator("Relu", {"x": X}, opset=opset))


@on_each_device
@pytest.mark.parametrize("offset", [0, 3, 4, 4096])
def test_external_data_at_any_offset(tmp_path, device, offset):
    path = save_with_external_data(tmp_path, "data/weights.bin", offset=offset, length=WEIGHTS.nbytes)
    (tmp_path / "data").mkdir()
    (tmp_path / "data/weights.bin").write_bytes(bytes(offset) + WEIGHTS.tobytes() + bytes(5))
    assert_close(run(path, {"x": X}, device)[0], X @ WEIGHTS)


@on_each_device
def test_changed_external_data_is_noticed(tmp_path, device):
    path = save_with_external_data(tmp_path)
    for weights in (WEIGHTS, -WEIGHTS):
        (tmp_path / "new.bin").write_bytes(weights.tobytes())
        (tmp_path / "new.bin").replace(tmp_path / "weights.bin")
        assert_close(run(path, {"x": X}, device)[0], X @ weights)


def test_missing_external_data(tmp_path):
    path = save_with_external_data(tmp_path)
    for source in (path, path.read_bytes()):
        with pytest.raises(MissingFileError, match=r"weights\.bin"):
            load(source)


@pytest.mark.parametrize(
    ("size", "entries", "message"),
    [
        (0, {}, "too short"),
        (WEIGHTS.nbytes - 1, {}, "too short"),
        (WEIGHTS.nbytes, {"offset": 4}, "too short"),
        (WEIGHTS.nbytes, {"length": 8}, "8 are stored"),
        (WEIGHTS.nbytes, {"offset": -4}, "whole numbers"),
        (WEIGHTS.nbytes, {"length": "all"}, "whole numbers"),
    ],
)
def test_external_data_of_the_wrong_extent(tmp_path, size, entries, message):
    (tmp_path / "weights.bin").write_bytes(bytes(size))
    with pytest.raises(FormatError, match=message):
        load(save_with_external_data(tmp_path, **entries))


@pytest.mark.parametrize("location", ["../other.bin", "data/../../other.bin", "{outside}", "link.bin"])
def test_external_data_outside_the_folder(tmp_path, location):
    outside = tmp_path / "other.bin"
    outside.write_bytes(WEIGHTS.tobytes())
    path = save_with_external_data(tmp_path / "model", location.format(outside=outside))
    (tmp_path / "model/link.bin").symlink_to(outside)
    with pytest.raises(FormatError, match="outside the model's folder"):
        load(path)


def test_external_data_beyond_four_gigabytes(tmp_path):
    """The file is sparse, and the model uses only the end of its one huge tensor."""
    rows = 2**25
    nodes = [node("Slice", "table start end", "w"), node("MatMul", "x w")]
    model = model_of(nodes, {"x": X}, {"start": [rows - 40], "end": [rows]})
    table = model.graph.initializer.add(name="table", dims=[rows, 40], data_type=code(X.dtype))
    table.data_location = TensorProto.EXTERNAL
    table.external_data.add(key="location", value="weights.bin")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with (tmp_path / "weights.bin").open("wb") as file:
        file.seek((rows - 40) * WEIGHTS[0].nbytes)
        file.write(WEIGHTS.tobytes())
    assert_close(run(tmp_path / "model.onnx", {"x": X}, "cpu")[0], X @ WEIGHTS)


def test_the_links_of_a_hugging_face_snapshot_are_followed(tmp_path):
    blobs, snapshot = tmp_path / "models--owner--name/blobs", tmp_path / "models--owner--name/snapshots/abc/onnx"
    save_with_external_data(blobs).rename(blobs / "1")
    (blobs / "2").write_bytes(WEIGHTS.tobytes())
    snapshot.mkdir(parents=True)
    (snapshot / "model.onnx").symlink_to("../../../blobs/1")
    (snapshot / "weights.bin").symlink_to("../../../blobs/2")
    assert_close(run(snapshot / "model.onnx", {"x": X}, "reference")[0], X @ WEIGHTS)

"""`hf://` addresses, with a folder standing in for the hub."""

import shutil

import huggingface_hub
import numpy as np
import onnx
import pytest
from onnx_models import assert_close, floats, graph_of, model_of, node

import niello

X, W, V = floats(5), floats(5, seed=1), floats(5, seed=2)


@pytest.fixture
def requests(tmp_path, monkeypatch, empty_cache):
    """The hub has one model, and the weights of its branch are in a file of their own."""
    branches = {
        "then_branch": graph_of([node("Add", "x v", "sum")], constants={"v": V}),
        "else_branch": graph_of([node("Neg", "x", "negated")]),
    }
    nodes = [node("If", "yes", "chosen", **branches), node("Mul", "chosen w")]
    (tmp_path / "hub/onnx").mkdir(parents=True)
    options = {"save_as_external_data": True, "all_tensors_to_one_file": False, "size_threshold": 0}
    onnx.save(model_of(nodes, {"x": X}, {"w": W, "yes": np.True_}), tmp_path / "hub/onnx/model.onnx", **options)
    made = []

    def download(repository, name, revision, **options):
        made.append((repository, revision, name))
        (tmp_path / "local/onnx").mkdir(parents=True, exist_ok=True)
        return shutil.copy(tmp_path / "hub" / name, tmp_path / "local" / name)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return made


def check(address):
    assert_close(niello.load(address, device="reference").run({"x": X})["y"], (X + V) * W)


def test_a_model_comes_with_all_its_external_data_and_only_once(requests):
    for _ in range(2):
        check("hf://owner/repo@v2/onnx/model.onnx")
    assert sorted(requests) == [("owner/repo", "v2", f"onnx/{name}") for name in ("model.onnx", "v", "w", "yes")]


def test_a_file_that_was_deleted_is_fetched_again(requests, tmp_path):
    check("hf://owner/repo/onnx/model.onnx")
    (tmp_path / "local/onnx/w").unlink()
    check("hf://owner/repo/onnx/model.onnx")


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://owner/repo", "not of the form"),
        ("hf://owner/repo/absent.onnx", "cannot get absent.onnx"),
        ("ftp://nowhere.invalid/model.onnx", "download it first"),
        ("model\0.onnx", "not a path"),
    ],
)
def test_a_bad_address(requests, address, message):
    with pytest.raises(niello.NielloError, match=message):
        niello.load(address, device="reference")


def test_dots_in_a_path_follow_links_as_the_system_does(requests, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "hub/onnx")
    check(tmp_path / "link/../onnx/model.onnx")

"""`hf://` addresses, with a server on loopback standing in for the hub."""

import hashlib
import http.server
import re
import shutil
import threading
from urllib.parse import unquote

import numpy as np
import onnx
import pytest
from huggingface_hub import constants
from onnx_models import assert_close, floats, graph_of, model_of, node
from processes import run_script

import niello
from niello.runtime.storage import cache

X, W = floats(5), floats(5, seed=1)
OLD, NEW = "a" * 40, "b" * 40
V = {OLD: floats(5, seed=2), NEW: floats(5, seed=3)}
ADDRESS = "hf://owner/repo/onnx/model.onnx"


class Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        hub, parts = self.server, re.fullmatch(r"(?:/datasets)?/owner/repo/resolve/([^/]+)/(.+)", self.path)
        revision, name = map(unquote, parts.groups()) if parts else ("", "")
        commit = hub.refs.get(revision, revision)
        file = hub.folder / commit / name
        data = file.read_bytes() if file.is_file() else b""
        hub.requests.append(self.path)
        hub.on_request(name)
        self.send_response(hub.status if data else 404)
        if hub.status == 200:
            self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha1(data).hexdigest())
        self.send_header("Content-Length", str(len(data)))
        if not data:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.end_headers()
        return data

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


def publish(folder, v):
    """The weights of the model's branch are in a file of their own, and its graph is the same in every commit."""
    branches = {
        "then_branch": graph_of([node("Add", "x v", "sum")], constants={"v": v}),
        "else_branch": graph_of([node("Neg", "x", "negated")]),
    }
    nodes = [node("If", "yes", "chosen", **branches), node("Mul", "chosen w")]
    folder.mkdir(parents=True)
    options = {"save_as_external_data": True, "all_tensors_to_one_file": False, "size_threshold": 0}
    onnx.save(model_of(nodes, {"x": X}, {"w": W, "yes": np.True_}), folder / "model.onnx", **options)


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch, empty_cache):
    for commit, v in V.items():
        publish(tmp_path / "hub" / commit / "onnx", v)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder, server.refs, server.requests, server.status = tmp_path / "hub", {"main": OLD}, [], 200
        server.on_request = lambda name: None
        endpoint = f"http://127.0.0.1:{server.server_port}"
        for name, value in {"HF_ENDPOINT": endpoint, "HF_HUB_CACHE": tmp_path / "local", "no_proxy": "*"}.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        # The client has read those variables already.
        template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        chosen = {"ENDPOINT": endpoint, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_CACHE": tmp_path / "local"}
        for name, value in {**chosen, "HF_HUB_OFFLINE": False, "HF_HUB_DISABLE_TELEMETRY": True}.items():
            monkeypatch.setattr(constants, name, value)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def check(address, commit):
    assert_close(niello.load(address, device="reference").run({"x": X})["y"], (X + V[commit]) * W)


def test_a_branch_that_moves_is_followed(hub):
    for commit in (OLD, NEW, OLD):
        hub.refs["main"] = commit
        check(ADDRESS, commit)


def test_a_broken_commit_does_not_hide_the_next(hub):
    (hub.folder / OLD / "onnx/model.onnx").write_text("not yet")
    with pytest.raises(niello.FormatError):
        check(ADDRESS, OLD)
    hub.refs["main"] = NEW
    check(ADDRESS, NEW)


def test_all_files_come_from_one_commit(hub):
    hub.on_request = lambda name: name and hub.refs.update(main=NEW)
    check(ADDRESS, OLD)
    check(ADDRESS, NEW)


def test_a_warm_start_asks_once_and_without_the_client(hub):
    check(ADDRESS, OLD)
    hub.requests.clear()
    script = "import sys, niello; niello.load(sys.argv[1], device='reference'); print('huggingface_hub' in sys.modules)"
    assert run_script(script, ADDRESS) == "False"
    assert hub.requests == ["/owner/repo/resolve/main/onnx/model.onnx"]


def test_the_hub_is_not_asked_again_about_a_commit_nor_when_offline(hub, monkeypatch):
    check(pinned := f"hf://owner/repo@{NEW}/onnx/model.onnx", NEW)
    check(ADDRESS, OLD)
    hub.requests.clear()
    check(pinned, NEW)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    check(ADDRESS, OLD)
    assert not hub.requests


@pytest.mark.parametrize("trouble", ["gone", "failing"])
def test_the_last_commit_serves_while_the_hub_is_down(hub, trouble):
    for commit in (OLD, NEW):
        hub.refs["main"] = commit
        check(ADDRESS, commit)
    hub.status = 503
    if trouble == "gone":
        hub.shutdown()
        hub.server_close()
    check(ADDRESS, NEW)
    cache.clear()
    check(ADDRESS, NEW)


def test_a_hub_that_never_answers(hub, monkeypatch):
    check(ADDRESS, OLD)
    monkeypatch.setattr("niello.loading.hub._PATIENCE_SECONDS", 0.2)
    hub.on_request = lambda name: threading.Event().wait()
    check(ADDRESS, OLD)


@pytest.mark.parametrize(
    ("repository", "revision"),
    [
        ("owner/repo@v2", "v2"),
        ("owner/repo@refs/pr/3", "refs/pr/3"),
        ("owner/repo@refs%2Fpr%2F3", "refs/pr/3"),
        ("models/owner/repo@feature%2Fx", "feature/x"),
        ("datasets/owner/repo@v2", "v2"),
    ],
)
def test_revisions_as_the_hub_spells_them(hub, repository, revision):
    hub.refs[revision] = NEW
    check(f"hf://{repository}/onnx/model.onnx", NEW)


def test_a_file_that_was_deleted_is_fetched_again(tmp_path):
    check(ADDRESS, OLD)
    next((tmp_path / "local").rglob("w")).unlink()
    check(ADDRESS, OLD)


def test_a_program_is_not_loaded_under_the_name_of_onnx(hub):
    folder = hub.folder / OLD / "onnx"
    niello.load(folder / "model.onnx", device="reference").save(folder / "model.niello")
    shutil.copy(folder / "model.niello", folder / "model.onnx")
    check("hf://owner/repo/onnx/model.niello", OLD)
    with pytest.raises(niello.FormatError, match="is a program"):
        niello.load(ADDRESS)


@pytest.mark.parametrize(
    ("address", "message"),
    [
        ("hf://owner/repo", "not of the form"),
        ("hf://owner", "not of the form"),
        ("hf://owner/repo/absent.onnx", "cannot get absent.onnx"),
        ("ftp://nowhere.invalid/model.onnx", "download it first"),
        ("model\0.onnx", "not a path"),
    ],
)
def test_a_bad_address(address, message):
    with pytest.raises(niello.NielloError, match=message):
        niello.load(address, device="reference")


def test_dots_in_a_path_follow_links_as_the_system_does(hub, tmp_path):
    (tmp_path / "link").symlink_to(hub.folder / OLD / "onnx")
    check(tmp_path / "link/../onnx/model.onnx", OLD)

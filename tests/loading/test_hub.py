"""`hf://` addresses, with a server on loopback standing in for the hub."""

import hashlib
import http.server
import json
import re
import shutil
import threading
from urllib.parse import unquote

import numpy as np
import onnx
import pytest
from huggingface_hub import constants
from language_models import divergence, logits_of, tiny, write_gguf
from onnx_models import assert_close, floats, graph_of, model_of, node
from processes import run_script
from vocabularies import decoder, tokenizer_of, write_folder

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
        if not (parts := re.fullmatch(r"/api/models/owner/repo(?:/revision/([^?]+))?\??", self.path)):
            self.wfile.write(self.do_HEAD())
            return
        revision = unquote(parts[1] or "main")
        folder = self.server.folder / self.server.refs.get(revision, revision)
        files = [{"rfilename": str(path.relative_to(folder))} for path in folder.rglob("*") if path.is_file()]
        self.send_response(self.server.status)
        self.end_headers()
        self.wfile.write(json.dumps({"id": "owner/repo", "sha": folder.name, "siblings": files}).encode())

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


def test_a_refusal_is_not_taken_for_a_lost_connection(hub):
    hub.status = 403
    with pytest.raises(FileNotFoundError, match="403 Forbidden"):
        check(ADDRESS, OLD)


def test_a_dot_in_an_address_is_no_folder():
    check("hf://owner/repo/./onnx/model.onnx", OLD)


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
        ("hf://owner/other", "cannot get the list of files"),
        ("hf://owner/repo/absent", "there is no hf://owner/repo/absent"),
        ("hf://owner/repo/model.gguf", "niello generate hf://owner/repo/model.gguf"),
        ("model.safetensors", "niello generate model.safetensors"),
        ("owner/repo-1.5", "write hf://owner/repo-1.5"),
        ("owner/repo/model.onnx", "write hf://owner/repo/model.onnx"),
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


def test_a_repository_stands_for_its_only_model(hub):
    (hub.folder / OLD / "program.niello").write_text("never chosen")
    for address in ("hf://owner/repo", "hf://owner/repo/onnx/", f"hf://owner/repo@{OLD}"):
        check(address, OLD)
    shutil.copy(hub.folder / NEW / "onnx/model.onnx", hub.folder / NEW / "small.onnx")
    hub.refs["main"] = NEW
    with pytest.raises(niello.NielloError, match=f"has 2 models.*\n  {ADDRESS}\n  hf://owner/repo/small.onnx"):
        niello.load("hf://owner/repo")


def check_decoder(address, reference):
    model = niello.llm.load(address, device="reference")
    assert divergence(logits_of(reference, [5, 6])[-1], model.session().feed([5, 6])) < 1e-5
    return model


@pytest.mark.parametrize("path", ["", "/model-00002-of-00002.safetensors", "/config.json"])
def test_sharded_safetensors_come_with_their_tokenizer_and_nothing_else(hub, tmp_path, path):
    reference, folder = decoder(), hub.folder / OLD
    tokenizer = write_folder(folder, tokenizer_of("gpt-2"), reference)
    (folder / "model.safetensors").unlink()
    reference.save_pretrained(folder, max_shard_size="300KB")
    (folder / "consolidated.safetensors").write_text("the same again")
    assert check_decoder(f"hf://owner/repo{path}", reference).encode("Rome") == tokenizer.encode("Rome")
    assert not [request for request in hub.requests if "onnx" in request or "consolidated" in request]
    hub.status = 503
    cache.clear()
    assert check_decoder(f"hf://owner/repo{path}", reference).encode("Rome") == tokenizer.encode("Rome")


def test_a_repository_of_gguf_files(hub):
    reference = tiny()
    for commit in (OLD, NEW):
        write_gguf(reference, hub.folder / commit / "big.gguf", split_max_tensors=8)
    check_decoder("hf://owner/repo", reference)
    write_gguf(reference, hub.folder / NEW / "small.gguf")
    hub.refs["main"] = NEW
    with pytest.raises(niello.NielloError, match=r"has 2 models.*\n.*/big-00001-of-00003.gguf\n.*/small.gguf"):
        niello.llm.load("hf://owner/repo")
    check_decoder("hf://owner/repo/small.gguf", reference)


def test_an_unknown_architecture_is_refused_before_its_weights_are_fetched(hub):
    (hub.folder / OLD / "config.json").write_text('{"model_type": "mamba"}')
    (hub.folder / OLD / "model.safetensors").write_text("gigabytes")
    with pytest.raises(niello.UnsupportedError, match="its architecture is 'mamba'"):
        niello.llm.load("hf://owner/repo")
    assert not [request for request in hub.requests if "safetensors" in request]

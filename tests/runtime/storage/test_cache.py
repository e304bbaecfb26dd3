import json
import os
import shutil
import threading
import time
import types
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import assert_close, floats, model_of, node
from processes import run_script

import niello
from niello.runtime.storage import cache

FEEDS = {"x": floats(3, 40)}


def save(path, seed=0, rows=3, **options):
    """Write a model, and return its result for FEEDS."""
    w = floats(rows, 40, seed=seed)
    onnx.save(model_of([node("Mul", "x w")], {"x": (np.float32, ["n", 40])}, {"w": w}), path, **options)
    time.sleep(0.05)  # A file that has only just been written is not trusted to stay as it is.
    return FEEDS["x"][:rows] * w if rows <= 3 else None


def compiled_by(path, expected):
    with niello.trace() as trace:
        assert_close(niello.load(path).run(FEEDS)["y"], expected)
    return trace.compiled


def entries(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


@pytest.fixture
def path(tmp_path, empty_cache):
    return tmp_path / "model.onnx"


def test_a_warm_start_compiles_nothing_and_imports_little(path):
    assert compiled_by(path, save(path)) == 1
    script = """
        import json, sys, numpy, niello

        with niello.trace() as trace:
            niello.load(sys.argv[1]).run({"x": numpy.ones((3, 40), "float32")})
        print(json.dumps([trace.compiled, list(sys.modules)]))
    """
    compiled, modules = json.loads(run_script(script, path))
    assert compiled == 0
    assert not {"onnx", "mlir", "scipy", "huggingface_hub", "typer", "rich"} & set(modules)


def test_a_changed_model_is_noticed_though_its_size_and_time_are_the_same(path):
    compiled_by(path, save(path))
    before = path.stat()
    expected = save(path, seed=1)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert compiled_by(path, expected) == 0


def test_changed_and_missing_external_data_are_noticed(path):
    compiled_by(path, save(path, save_as_external_data=True, location="weights", size_threshold=0))
    path.with_name("weights").write_bytes(np.ones((3, 40), np.float32).tobytes())
    compiled_by(path, FEEDS["x"])
    path.with_name("weights").unlink()
    with pytest.raises(FileNotFoundError, match="weights"):
        niello.load(path)


def test_a_link_that_moves_to_another_model_is_followed(path):
    for seed in (0, 1):
        expected = save(version := path.with_name(f"{seed}.onnx"), seed)
        path.unlink(missing_ok=True)
        path.symlink_to(version)
        compiled_by(path, expected)


EXTERNAL = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}


def test_snapshots_that_share_a_graph_keep_their_own_weights(path):
    store, current, loaded = path.with_name("models--a--b"), path.with_name("current"), []
    (store / "blobs").mkdir(parents=True)
    for seed in (0, 1):
        (snapshot := store / "snapshots" / str(seed)).mkdir(parents=True)
        loaded.append([snapshot, save(snapshot / path.name, seed, **EXTERNAL)])
        (snapshot / path.name).replace(store / "blobs/graph")
        (snapshot / path.name).symlink_to("../../blobs/graph")
    for snapshot, expected in loaded * 2:
        current.unlink(missing_ok=True)
        current.symlink_to(snapshot)
        compiled_by(current / path.name, expected)


def test_weights_that_are_replaced_while_the_model_is_read(path, monkeypatch):
    from niello.onnx import reader

    save(path, **EXTERNAL)
    path.with_name("ones").write_bytes(np.ones((3, 40), np.float32).tobytes())

    def read_and_replace(source, read=reader.read):
        monkeypatch.setattr(reader, "read", read)
        model = read(source)
        path.with_name("ones").replace(path.with_name("weights"))
        return model

    monkeypatch.setattr(reader, "read", read_and_replace)
    for _ in range(2):
        compiled_by(path, FEEDS["x"])


def test_an_image_whose_files_all_have_one_time(path, monkeypatch):
    def status(name):
        return types.SimpleNamespace(st_ino=1, st_size=os.stat(name).st_size, st_mtime_ns=0, st_ctime_ns=0)

    monkeypatch.setattr("niello.engine.model.fingerprints.os", types.SimpleNamespace(stat=status))
    for seed in (0, 1):
        compiled_by(path, save(path, seed))


def test_a_pipe_is_read_each_time(path):
    os.mkfifo(pipe := path.with_name("pipe"))
    for seed in (0, 1):
        expected = save(path, seed)
        threading.Thread(target=pipe.write_bytes, args=[path.read_bytes()], daemon=True).start()
        compiled_by(pipe, expected)


DAMAGE = {
    "emptied": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "a bit of the header": lambda data: data[:12] + bytes([data[12] ^ 1]) + data[13:],
    "a bit of the code": lambda data: data[:-200] + bytes([data[-200] ^ 1]) + data[-199:],
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_entries_are_made_again(path, empty_cache, damage):
    compiled_by(path, expected := save(path))
    for entry in entries(empty_cache):
        entry.write_bytes(DAMAGE[damage](entry.read_bytes()))
    assert [compiled_by(path, expected) for _ in range(2)] == [1, 0]


def test_a_folder_that_cannot_be_made(path, empty_cache):
    empty_cache.write_text("a file in the way")
    assert compiled_by(path, save(path)) == 1


def test_a_read_only_cache_is_still_read(path, empty_cache, monkeypatch):
    def refuse(*arguments, **options):
        raise PermissionError("read-only")

    compiled_by(path, expected := save(path))
    before = entries(empty_cache)
    shutil.copy(path, other := path.with_name("other.onnx"))
    time.sleep(0.05)
    for name in ("replace", "utime"):  # Permissions would not stop the superuser.
        monkeypatch.setattr(os, name, refuse)
    assert [compiled_by(each, expected) for each in (path, other)] == [0, 0]
    assert entries(empty_cache) == before


def test_entries_are_as_readable_as_any_new_file(path, empty_cache):
    """A cache that is filled while an image is built is then read by another user."""
    compiled_by(path, save(path))
    assert {entry.stat().st_mode for entry in entries(empty_cache)} == {path.stat().st_mode}


@pytest.mark.parametrize("private", ["model.onnx", "weights", ".", "in memory", "saved"])
def test_nothing_from_a_private_model_is_readable_by_others(tmp_path, empty_cache, private):
    (folder := tmp_path / "models").mkdir()
    expected = save(source := folder / "model.onnx", **EXTERNAL)
    for name in ("model.onnx", "weights"):
        (folder / name).chmod(0o644)
    if private == "in memory":
        source = onnx.load(source)
    elif private == "saved":
        niello.load(source, device="reference").save(source := folder / "model.niello")
        source.chmod(0o600)
    else:
        (folder / private).chmod(0o700)
    compiled_by(source, expected)
    assert {entry.stat().st_mode & 0o077 for entry in entries(empty_cache)} == {0}


def test_the_entries_used_longest_ago_make_room(path, empty_cache, monkeypatch):
    monkeypatch.setenv("NIELLO_CACHE_MB", "1")
    plans = []
    for name in "abac":  # Two of them fit.
        if not (model := path.with_name(name)).exists():
            save(model, rows=2500)
        niello.load(model)
        time.sleep(0.02)
        plans.append(set(entries(empty_cache / "plans")))
    assert sum(entry.stat().st_size for entry in entries(empty_cache)) <= 2**20
    assert plans[3] & plans[1] == plans[0]


def test_clearing_leaves_other_files_and_loaded_models(path, empty_cache):
    save(path, rows=10_000)
    _, model = niello.load(path), niello.load(path)
    others = [empty_cache / name for name in ("kernels/.notes.tmp", "perf.db", "plans/house.pdf")]
    for other in others:
        other.write_text("mine")
    cache.clear()
    assert entries(empty_cache) == others
    assert_close(model.run({"x": np.ones((10_000, 40), np.float32)})["y"], floats(10_000, 40))


def test_an_edit_to_niello_recompiles_only_what_it_shapes(path, tmp_path):
    copy = shutil.copytree(Path(niello.__file__).parent, tmp_path / "edited" / "niello")
    script = """
        import sys
        sys.path.insert(0, sys.argv[2])
        import niello
        with niello.trace() as trace:
            niello.load(sys.argv[1])
        print(trace.compiled, "niello.compiler.pipeline" in sys.modules)
    """

    def after_editing(name):
        with (copy / name / "__init__.py").open("a") as file:
            file.write("# An edit.\n")
        return run_script(script, path, copy.parent)

    save(path)
    assert after_editing("ir") == "1 True"
    assert after_editing("cli") == after_editing("torch") == "0 False"
    assert after_editing("onnx") == "0 True"
    assert after_editing("compiler") == "1 True"

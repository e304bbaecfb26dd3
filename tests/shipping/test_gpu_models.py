"""Saved GPU models on other adapters and without a compiler, and the kit that takes the benchmarks to any GPU."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from onnx_models import assert_close, floats, model_of, node, run_onnxruntime
from processes import TIMEOUT, environment, python

import niello
from niello.tuning import PerfDb

pytestmark = pytest.mark.usefixtures("gpu")

FEEDS = {"x": floats(3, 200), "ids": np.array([2, 0])}
PROTO = model_of(
    [node("Gather", "x ids", "rows"), node("Add", "rows z", "shifted"), node("Softmax", "shifted")],
    {"x": FEEDS["x"], "ids": (np.int64, ["n"]), "z": (np.float32, ["m", 200])},
)
FEEDS["z"] = floats(2, 200, seed=1)
ONLY = """
import importlib.abc, sys, warnings
warnings.filterwarnings("ignore", ".* software adapter")
class Only(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path=None, target=None):
        if path is None and name not in {{*sys.stdlib_module_names, *{0!r}}} and not name.startswith("_"):
            raise ModuleNotFoundError(f"No module named {{name!r}}", name=name)
sys.meta_path.insert(0, Only())
"""
WHEELS = ["niello", "numpy", "ml_dtypes", "wgpu", "cffi", "pycparser", "rendercanvas"]


def test_it_runs_on_any_adapter_that_has_what_it_needs(gpu, limit, tmp_path, empty_cache):
    limit(name="Larger", shared_bytes=2**16, bindings=1000, buffer_bytes=2**31, loop_limit=0, is_software=False)
    niello.load(PROTO, device="gpu").save(path := tmp_path / "model.niello")
    for features, is_enough in [({"subgroups"} & set(gpu.features), True), ((), not gpu.has("subgroups"))]:
        limit(**vars(gpu) | {"name": "Lesser", "features": tuple(features), "threads": 256, "bindings": 10})
        with niello.trace() as trace:
            assert_close(niello.load(path, device="gpu").run(FEEDS)["y"], *run_onnxruntime(PROTO, FEEDS))
        assert (trace.compiled == 0) == is_enough


def test_it_needs_no_compiler_and_says_when_it_would(gpu, tmp_path):
    niello.load(PROTO, device="gpu").save(path := tmp_path / "model.niello")
    np.savez(tmp_path / "feeds.npz", **FEEDS)
    script = """
import numpy as np, niello
path, feeds = sys.argv[1], dict(np.load(sys.argv[2]))
model = niello.load(path, device="gpu")
np.save(sys.argv[3], model.run(feeds)["y"])
stretched = feeds | {"z": feeds["z"][:1]}
for attempt in (lambda: model.run(stretched), lambda: niello.load(path, device="gpu", precision="bf16")):
    try:
        attempt()
    except niello.UnsupportedError as error:
        print(error)
"""
    process = python("-c", ONLY.format(WHEELS) + script, path, tmp_path / "feeds.npz", tmp_path / "y.npy")
    assert process.returncode == 0, process.stderr
    assert_close(np.load(tmp_path / "y.npy"), *run_onnxruntime(PROTO, FEEDS))
    sizes, precision = process.stdout.splitlines()
    assert "compiled again, since none of its plans is for these sizes; but the compiler is not" in sizes
    assert "since it was saved with another precision" in precision


def test_the_kit_runs_without_a_compiler(gpu, tmp_path, monkeypatch):
    """With this environment's libraries in place of the wheels that pip would fetch."""
    from benchmarks.gpu_kit import packing

    monkeypatch.setattr(packing, "_fetch_wheels", lambda *_: None)
    monkeypatch.setenv("NIELLO_CACHE_DIR", str(tmp_path / "restored afterwards"))
    packing.main([str(kit := tmp_path / "kit"), "--small", "--rows", "product", "BFS"])
    hide = "import runpy, sys; sys.modules.update(mlir=None, llvmlite=None, scipy=None, onnx=None); "
    command = [sys.executable, "-c", f"{hide}sys.path.insert(0, '.'); runpy.run_path('run.py', run_name='__main__')"]
    process = subprocess.run(command, cwd=kit, env=environment(), capture_output=True, text=True, timeout=TIMEOUT)
    assert process.returncode == 0, process.stdout + process.stderr
    assert [line.split("|")[1].strip() for line in Path(kit, "results.md").read_text().splitlines()[-2:]] == [
        "product",
        "BFS",
    ]
    entries = (kit / "perfdb.txt").read_text()
    assert PerfDb(tmp_path / "perf.db").import_text(entries) > 0 and gpu.name in entries and "gpu_matmul" in entries

"""`.niello` files: with their code, and compiled again from their graphs."""

import json
import os
import resource
import signal
import struct
import zlib
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx_models import assert_close, floats, model_of, node, run_onnxruntime
from processes import python, run_script
from workloads import branching, convolutions, dense_layer

import niello
from niello.compiler.backends.cpu import tiling
from niello.compiler.backends.cpu.backend import BACKEND as CPU
from niello.compiler.backends.cpu.solvers.nests import NestConfig
from niello.engine.model.saved import SavedModel
from niello.onnx import backend as onnx_backend
from niello.runtime.devices.cpu import target
from niello.tuning import PerfDb

F32 = np.float32


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.niello"


@pytest.fixture
def become_another_release(monkeypatch):
    """Saved code stops counting. The kernel cache goes on working, which only saves time."""
    read = SavedModel.__init__

    def foreign(self, *arguments):
        read(self, *arguments)
        self._code = self._code and {**self._code, "build": "another", "table": None, "blobs": None}

    return lambda: monkeypatch.setattr(SavedModel, "__init__", foreign)


def assert_same(model, proto, feed_sets):
    for feeds in feed_sets:
        for actual, expected in zip(model.run(feeds).values(), run_onnxruntime(proto, feeds), strict=True):
            assert_close(actual, expected, 1e-4, 1e-4)


def test_a_new_process_with_no_cache_compiles_nothing_and_imports_little(path, tmp_path):
    proto, feed_sets = branching()
    model = niello.load(proto)
    expected = model.run(feed_sets[-1])["y"]  # It needs a second plan, which is saved too.
    model.save(path)
    np.savez(tmp_path / "feeds", **feed_sets[-1])
    script = """
        import json, sys, numpy, niello

        with niello.trace() as trace:
            y = niello.load(sys.argv[1]).run(dict(numpy.load(sys.argv[2])))["y"]
        print(json.dumps([trace.compiled, y.tolist(), list(sys.modules)]))
    """
    folder = tmp_path / "cache"
    compiled, y, modules = json.loads(run_script(script, path, tmp_path / "feeds.npz", NIELLO_CACHE_DIR=str(folder)))
    assert (compiled, y, folder.exists()) == (0, expected.tolist(), False)
    assert not {"mlir", "onnx", "niello.compiler", "scipy"} & set(modules)


@pytest.mark.parametrize("workload", [branching, convolutions])
@pytest.mark.parametrize("change", ["none", "release", "device"])
def test_nothing_is_lost(path, become_another_release, workload, change):
    proto, feed_sets = workload()
    (original := niello.load(proto)).save(path)
    if change == "release":
        become_another_release()
    model = niello.load(path, device="reference" if change == "device" else "cpu")
    assert (model.inputs, model.outputs) == (original.inputs, original.outputs)
    assert change == "device" or model.explain().kernels == original.explain().kernels
    assert_same(model, proto, feed_sets)


@pytest.mark.skipif(target.host().architecture != "x86_64", reason="names x86 CPUs")
def test_code_is_used_only_on_a_cpu_that_it_suits(path, monkeypatch):
    proto, feed_sets = dense_layer(40, 50)

    def loaded_on(saved_for, cpu):
        monkeypatch.setenv("NIELLO_CPU", saved_for)
        niello.load(proto).save(path)
        monkeypatch.setenv("NIELLO_CPU", cpu)
        model = niello.load(path)
        assert_same(model, proto, feed_sets)
        return {step.kernel.target.name for step in model._plan.steps}

    assert loaded_on("aarch64", "nehalem") == {"nehalem"}
    assert loaded_on("native", "nehalem") == {"nehalem"}
    assert loaded_on("nehalem", "x86-64-v2") == {"nehalem"}


@pytest.mark.filterwarnings("ignore:.*software adapter")
def test_a_file_moves_between_the_cpu_and_the_gpu(path, gpu, monkeypatch, tmp_path):
    proto, feed_sets = dense_layer()
    niello.load(proto).save(path)
    assert_same(model := niello.load(path, device="gpu"), proto, feed_sets)
    model.save(path)
    assert_same(niello.load(path), proto, feed_sets)
    monkeypatch.setenv("NIELLO_CACHE_DIR", str(tmp_path / "empty"))
    with niello.trace() as trace:
        assert_same(niello.load(path, device="gpu"), proto, feed_sets)
    assert trace.compiled == 0


def test_a_model_saved_from_the_reference_device_compiles_when_it_is_loaded(path):
    proto, feed_sets = dense_layer()
    niello.load(proto, device="reference").save(path)
    assert_same(niello.load(path), proto, feed_sets)


def test_weights_are_stored_once_and_need_no_other_file(path, tmp_path, become_another_release):
    nodes = [
        node("Conv", "x filter", "c"),
        node("Flatten", "c", "f"),
        node("Gemm", "f transposed", "g", transB=1),
        node("MatMul", "g plain", "m"),
        node("Add", "m table"),
    ]
    weights = {"filter": (128, 200, 2, 2), "transposed": (509, 128), "plain": (509, 251), "table": (400, 251)}
    weights = {name: floats(*shape) / 20 for name, shape in weights.items()}
    proto, feeds = model_of(nodes, {"x": (F32, [1, 200, 2, 2])}, weights), {"x": floats(1, 200, 2, 2)}
    source = tmp_path / "source" / "m.onnx"
    source.parent.mkdir()
    onnx.save(onnx.load_from_string(proto.SerializeToString()), source, save_as_external_data=True, location="data")
    niello.load(source).save(path)
    for file in source.parent.iterdir():
        file.unlink()
    assert path.stat().st_size < 1.15 * sum(array.nbytes for array in weights.values())
    become_another_release()
    assert_same(niello.load(path), proto, [feeds])


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "int8", "uint64", "bool"])
@pytest.mark.parametrize("rows", [0, 2, 2000])
def test_weights_of_each_type_come_back_bit_for_bit(path, dtype, rows):
    size = np.dtype(dtype).itemsize
    table = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, (rows, size), np.uint8).view(dtype)
    niello.load(model_of([node("Identity", "table")], {}, {"table": table}), device="reference").save(path)
    (result,) = niello.load(path, device="reference").run({}).values()
    assert (result.dtype, result.shape, result.tobytes()) == (table.dtype, table.shape, table.tobytes())


def test_saving_leaves_the_callers_proto_alone_and_does_not_follow_it(path, become_another_release):
    proto, feed_sets = dense_layer()
    before, model = proto.SerializeToString(), niello.load(proto)
    assert proto.SerializeToString() == before
    proto.graph.Clear()
    model.save(path)
    become_another_release()
    assert_same(niello.load(path), onnx.load_from_string(before), feed_sets)


def test_precision_is_kept_unless_another_is_asked_for(path, monkeypatch, become_another_release):
    monkeypatch.setattr(tiling, "multiplies_bfloat16", lambda target: True)
    proto, (feeds, *_) = dense_layer(64, 48)
    exact, rounded = (niello.load(proto, precision=x).run(feeds)["y"].tolist() for x in ("f32", "bf16"))
    assert exact != rounded
    niello.load(proto, precision="bf16").save(path)
    assert niello.load(path, precision="f32").run(feeds)["y"].tolist() == exact
    assert niello.load(path).run(feeds)["y"].tolist() == rounded
    become_another_release()
    assert niello.load(path).run(feeds)["y"].tolist() == rounded


def test_tuning_is_kept_without_the_perf_db(path, empty_cache, become_another_release):
    proto, config = model_of([node("Relu", "x")], {"x": (F32, ["n"])}), NestConfig(2, 512)
    PerfDb().store(niello.load(proto).signatures[0], CPU.solver("elementwise"), config, [100])
    niello.load(proto).save(path)
    (empty_cache / "perf.db").unlink()
    for step in (lambda: None, become_another_release):
        step()
        with niello.trace() as trace:
            niello.load(path).run({"x": floats(100)})
        assert [launch.config for launch in trace.launches] == [str(config)]


def test_a_loaded_model_outlives_its_file_and_saves_again(path):
    proto, feed_sets = branching()
    niello.load(proto).save(path)
    model, data = niello.load(path), path.read_bytes()
    path.write_bytes(b"")
    model.save(path)
    assert_same(niello.load(path), proto, feed_sets[:1])
    path.unlink()
    assert_same(model, proto, feed_sets)
    assert_same(niello.load(data, trusted=True), proto, feed_sets[:1])


def test_a_program_is_loaded_only_for_a_caller_who_asks_for_one(path):
    proto, feed_sets = dense_layer()
    niello.load(proto).save(path)
    data, renamed, link = path.read_bytes(), path.with_name("renamed.onnx"), path.with_name("link.onnx")
    renamed.write_bytes(data)
    link.symlink_to(path)
    for source in (renamed, link, data, memoryview(data)):
        for load in (niello.load, niello.onnx.InferenceSession, onnx_backend.prepare):
            with pytest.raises(niello.FormatError, match=r"is a program and not ONNX.*trusted=True"):
                load(source)
        assert_same(niello.load(source, trusted=True), proto, feed_sets[:1])
    assert "is a program" in python("-m", "niello", "run", renamed).stderr


def test_a_module_is_not_run_under_the_name_of_onnx(tmp_path):
    (path := tmp_path / "m.onnx").write_text(
        "func.func @f(%x: tensor<3xf32>) -> tensor<3xf32> { return %x : tensor<3xf32> }"
    )
    for source in (path, path.read_bytes()):
        with pytest.raises(niello.FormatError, match="not an ONNX model"):
            niello.load(source)


def test_a_source_that_has_changed_is_not_mixed_in(path, tmp_path):
    onnx.save(dense_layer()[0], source := tmp_path / "m.onnx")
    model = niello.load(source)
    onnx.save(dense_layer(5, 5)[0], source)
    with pytest.raises(niello.FormatError, match="has changed"):
        model.save(path)


def test_an_exported_program(path, become_another_release):
    torch = pytest.importorskip("torch")
    import niello.torch

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.head = torch.nn.Embedding(50, 24), torch.nn.Linear(24, 50)
            self.head.weight = self.words.weight

        def forward(self, input, keep):
            x = self.words(input) + torch.arange(input.shape[1], device=input.device)[:, None] / input.shape[1]
            scores = self.head(x).masked_fill(~keep[..., None], -torch.inf).to(torch.float64)
            return scores.max(-1).values, x.transpose(0, 1).contiguous()[keep.T], input.shape[0] * 2

    def feeds(*shape):
        ids = torch.randint(50, shape)
        return {"input": ids, "keep": ids % 3 > 0}

    net, sizes = Net(), {0: torch.export.Dim("batch", max=9), 1: torch.export.Dim("length")}
    original = niello.torch.load(torch.export.export(net, (), feeds(2, 5), dynamic_shapes=[sizes] * 2))
    original.save(path)
    become_another_release()
    model, given = niello.load(path), feeds(3, 7)
    assert (model.inputs, model.outputs) == (original.inputs, original.outputs)
    assert model.explain().kernels == original.explain().kernels
    for actual, expected in zip(model.run(given).values(), net(**given), strict=True):
        assert_close(actual, torch.as_tensor(expected).detach().numpy())
    with pytest.raises(niello.ShapeError, match="exported for"):
        model.run(feeds(10, 2))


def test_stablehlo(path, become_another_release):
    jax = pytest.importorskip("jax")
    import niello.stablehlo

    w, x = floats(192, 192) / 14, floats(5, 192)

    def function(x):
        return jax.lax.fori_loop(0, 3, lambda _, y: jax.lax.erf(y @ w), x)

    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 192"), F32)
    niello.stablehlo.load(jax.export.export(jax.jit(function))(shape).mlir_module()).save(path)
    assert path.stat().st_size < 1.5 * w.nbytes
    become_another_release()
    assert_close(niello.load(path).run({"arg0": x})["result0"], np.asarray(function(x)))


def test_a_linalg_module(path, tmp_path, monkeypatch, become_another_release):
    from mlir_modules import MATMUL

    (source := tmp_path / "m.mlir").write_text(MATMUL["tensor"]("?", 5, 3))
    niello.load(source).save(path)
    source.unlink()
    a, b, c = floats(4, 3), floats(3, 5), floats(4, 5)
    with monkeypatch.context() as patch, niello.trace() as trace:
        patch.setenv("NIELLO_CACHE_DIR", str(tmp_path / "empty"))
        models = [niello.load(path)]
    assert trace.compiled == 0
    become_another_release()
    for model in (*models, niello.load(path), niello.load(path, device="reference")):
        assert_close(model.run({"arg0": a, "arg1": b, "arg2": c})["result0"], a @ b + c)


def with_version(data, version):
    return data[:8] + struct.pack("<I", version) + data[12:]


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 4]) + data[place + 1 :]


BAD_FILES = {
    "is empty": lambda data: b"",
    "truncated: it has only 5 bytes": lambda data: data[:5],
    r"truncated or damaged: it has \d+ of its": lambda data: data[:-1],
    "does not match its header": lambda data: data + b"\n",
    "checksum": lambda data: flipped(data, len(data) // 2),
    "version 2.*upgrade": lambda data: with_version(data, 2),
    "not a saved Niello model": lambda data: data.replace(b"\n", b"\r\n"),
}


@pytest.mark.parametrize("message", BAD_FILES)
def test_a_bad_file_is_named(path, message):
    niello.load(dense_layer()[0]).save(path)
    path.write_bytes(BAD_FILES[message](path.read_bytes()))
    with pytest.raises(niello.FormatError, match=f"model.niello .*{message}"):
        niello.load(path)


def test_a_failed_save_leaves_the_old_file(path):
    model = niello.load(dense_layer()[0])
    path.write_text("old")
    limits, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    try:
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
        with pytest.raises(niello.NielloError, match=r"cannot write .*model\.niello: File too large"):
            model.save(path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert (os.listdir(path.parent), path.read_text()) == ([path.name], "old")
    for bad in (path.parent, path.parent / "absent" / "m.niello"):
        with pytest.raises(OSError, match=f"cannot write {bad}"):
            model.save(bad)


def test_a_private_file_stays_private(path):
    path.touch(0o600)
    niello.load(dense_layer()[0]).save(path)
    assert path.stat().st_mode & 0o777 == 0o600


def test_the_commands(path, tmp_path):
    proto, feed_sets = branching()
    onnx.save(proto, source := tmp_path / "m.onnx")
    assert python("-m", "niello", "compile", source, "-o", path, "--shape", "m=4", "--shape", "n=1").returncode == 0
    np.savez(given := tmp_path / "in.npz", **feed_sets[-1])
    empty, result = tmp_path / "cache", tmp_path / "out.npz"
    run = python("-m", "niello", "run", path, "--inputs", given, "--output", result, NIELLO_CACHE_DIR=str(empty))
    assert (run.returncode, empty.exists()) == (0, False)
    assert_close(np.load(result)["y"], run_onnxruntime(proto, feed_sets[-1])[0])
    refusal = python("-m", "niello", "compile", source, "-o", source)
    assert (refusal.returncode, onnx.load(source)) == (2, proto)


# The files of version 1 were written once. Never write them again: every release must open these very bytes.
VERSION_1 = Path(__file__).parent / "version1"
WEIGHTS = (np.arange(20 * 18).reshape(20, 18) % 7 - 3).astype(F32)


@pytest.mark.parametrize("kind", ["onnx", "aten", "stablehlo", "mlir"])
@pytest.mark.parametrize("device", ["cpu", "reference"])
def test_a_file_of_version_1(kind, device):
    """Each computes relu(x @ WEIGHTS) for any number of rows."""
    if kind in ("aten", "stablehlo"):
        pytest.importorskip("torch" if kind == "aten" else "jax")
    model = niello.load(VERSION_1 / f"{kind}.niello", device=device)
    for x in (floats(1, 20), floats(9, 20)):
        (y,) = model.run({model.inputs[0].name: x}).values()
        assert_close(y, np.maximum(x @ WEIGHTS, 0))


def test_the_manual_is_enough_to_read_a_file():
    data = (VERSION_1 / "onnx.niello").read_bytes()
    magic, version, checksum, length, end = struct.unpack("<8sIIQQ", data[:32])
    assert (magic, version, checksum, length) == (b"\x89NIELLO\n", 1, zlib.crc32(data[16:]), len(data))
    contents, blobs, end = json.loads(data[32 : 32 + end]), [], 32 + end
    for size in contents["blobs"]:
        end += -end % 64 + size
        blobs.append(data[end - size : end])
    (initializer,) = onnx.load_from_string(blobs[contents["graph"]["text"]]).graph.initializer
    tensor = contents["graph"]["tensors"][int(initializer.external_data[0].value)]
    (batch, count, rows, width), columns, axes = (tensor["panels"][key] for key in ("shape", "columns", "axes"))
    panels = np.frombuffer(blobs[tensor["blob"]], tensor["dtype"]).reshape(batch, count, rows, width)
    matrices = panels.swapaxes(1, 2).reshape(batch, rows, count * width)[..., :columns]
    weights = matrices.reshape([tensor["shape"][axis] for axis in axes]).transpose(np.argsort(axes))
    assert_close(weights, WEIGHTS.T)

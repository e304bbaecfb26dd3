"""Code for Arm, executed under qemu-user, which `make arm` prepares. It does not show Arm's ordering of memory."""

import importlib.util
import pickle
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import processes
import pytest
import scipy.sparse
from onnx import helper
from onnx_models import assert_close, floats, model_of, node, run_onnxruntime

import niello
from niello.runtime.devices.cpu import cores, system, target

ARM = Path(__file__).parents[4] / ".cache" / "arm"
# By Niello's name: qemu's, and the instructions that its 8-bit and its bfloat16 products take.
CORES = {
    "cortex-a72": ("cortex-a72", None, None),
    "neoverse-n1": ("neoverse-n1", "sdot", None),
    "neoverse-v1": ("max", "smmla", "bfmmla"),
}
ROWS = 1, 2, 7, 67

EMULATED = """
import pickle, sys
import niello
from niello import algorithms, graphblas
from niello.runtime.devices.cpu import target

folder, sys.executable = sys.argv[1:]  # MLIR runs natively, and generates for the CPU that this process finds.
feeds, (rows, columns) = pickle.load(open(f"{folder}/given", "rb"))
with niello.trace() as trace:
    models = {name: niello.load(f"{folder}/{name}.niello", threads=2) for name in feeds}
    results = {name: [model.run(each)["y"] for each in feeds[name]] for name, model in models.items()}
assert trace.compiled == 0 and all(x._step.kernel.target != target.host() for x in trace.launches)
results["levels"] = algorithms.bfs(graphblas.Matrix.from_coo(rows, columns, True), 0).to_dense(-1)
pickle.dump((results, target.host().enabled), open(f"{folder}/found", "wb"))
"""


def integers(low, high, *shape):
    return np.random.default_rng(shape).integers(low, high, shape)


def whole(rows, depth):
    """Each block of 32 is whole multiples of a 127th of its largest, so that rounding it to 8 bits loses nothing."""
    return np.float32(np.where(np.arange(depth) % 32, integers(-127, 128, rows, depth), 127) / 128)


def float_model():
    nodes = [
        node("MatMul", "x w", "h"),
        node("Gelu", "h", "q"),
        node("Transpose", "q", "k"),
        node("MatMul", "q k", "s"),
    ]
    nodes += [node("Softmax", "s", "p"), node("MatMul", "p q", "m"), node("LayerNormalization", "m g")]
    constants = {"w": floats(70, 40) / 16, "g": floats(40)}
    return model_of(nodes, {"x": (np.float32, ["rows", 70])}, constants, opset=20), lambda rows: floats(rows, 70)


def eight_bit_model():
    constants = {"w": np.int8(integers(-128, 128, 76, 50)), "zero": np.uint8(3)}  # An odd number of steps.
    model = model_of([node("MatMulInteger", "x w zero")], {"x": (np.uint8, ["rows", 76])}, constants)
    return model, lambda rows: np.uint8(integers(0, 256, rows, 76))


def block_model(level=4):
    nodes, constants = [], {"s": floats(70, 3) / 99}
    for bits in 4, 8:
        options = {"K": 96, "N": 70, "bits": bits, "block_size": 32, "accuracy_level": level, "domain": "com.microsoft"}
        nodes.append(node("MatMulNBits", f"x b{bits} s", f"y{bits}", **options))
        constants[f"b{bits}"] = np.uint8(integers(0, 256, 70, 3, 4 * bits))
    model = model_of([*nodes, node("Add", "y4 y8")], {"x": (np.float32, ["rows", 96])}, constants)
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return model, lambda rows: whole(rows, 96)


def loop_model():
    constants = {"w": floats(1, 64, 12) / 4, "r": floats(1, 64, 16) / 4}
    model = model_of([node("LSTM", "x w r", hidden_size=16)], {"x": (np.float32, ["rows", 2, 12])}, constants)
    return model, lambda rows: floats(rows, 2, 12)


def bfloat16_model():
    constants = {"w": np.float32(floats(70, 40).astype(ml_dtypes.bfloat16))}
    return model_of([node("MatMul", "x w")], {"x": (np.float32, ["rows", 70])}, constants), lambda rows: whole(rows, 70)


KINDS = {
    "float": float_model,
    "8-bit": eight_bit_model,
    "blocks": block_model,
    "loop": loop_model,
    "bf16": bfloat16_model,
}


def emulate(cpu, folder):
    native = folder / "python"
    path = shlex.quote(processes.environment()["PYTHONPATH"])
    native.write_text(
        f'#!/bin/sh\nunset PYTHONHOME LD_LIBRARY_PATH\nPYTHONPATH={path} exec {shlex.quote(sys.executable)} "$@"\n'
    )
    native.chmod(0o700)
    (folder / "mlir").symlink_to(importlib.util.find_spec("mlir").submodule_search_locations[0])  # Only looked for.
    python, source = ARM / "python", Path(niello.__file__).parents[1]
    variables = {
        "PYTHONHOME": python,
        "PYTHONPATH": f"{source}:{ARM / 'site'}:{folder}",
        "LD_LIBRARY_PATH": python / "lib",
    }
    command = ["qemu-aarch64", "-cpu", cpu, "-L", python / "aarch64-conda-linux-gnu" / "sysroot", "-U", "NIELLO_CPU"]
    command += [word for name, value in variables.items() for word in ("-E", f"{name}={value}")]
    command += [python / "bin" / "python3.11", "-c", EMULATED, folder, native]
    process = subprocess.run(command, capture_output=True, text=True, timeout=processes.TIMEOUT)
    assert process.returncode == 0, process.stderr
    return pickle.loads((folder / "found").read_bytes())


@pytest.mark.parametrize("core", CORES)
def test_a_model_of_each_kind_runs(core, tmp_path, monkeypatch, unavailable):
    if not (shutil.which("qemu-aarch64") and (ARM / ".installed").exists()):
        unavailable("install qemu-user, and run `make arm`")
    monkeypatch.setenv("NIELLO_CPU", core)
    cpu, for_bytes, for_bfloat16 = CORES[core]
    feeds = {}
    for kind, make in KINDS.items():
        source, draw = make()
        model = niello.load(source, precision="bf16" if kind == "bf16" else "f32")
        model.save(tmp_path / f"{kind}.niello")
        feeds[kind] = [{"x": draw(rows)} for rows in ROWS]
        if instruction := {"8-bit": for_bytes, "blocks": for_bytes, "bf16": for_bfloat16}.get(kind):
            assert re.search(rf"\s{instruction}\sv", model.explain().ir("asm"))
    edges = scipy.sparse.random_array((300, 300), density=0.02, rng=0) + scipy.sparse.eye_array(300)
    (tmp_path / "given").write_bytes(pickle.dumps((feeds, edges.tocoo().coords)))

    results, features = emulate(cpu, tmp_path)
    assert features & {"dotprod", "i8mm", "bf16"} == target.named(core).enabled - {"neon"}
    for kind, make in (KINDS | {"blocks": lambda: block_model(level=0)}).items():
        for given, actual in zip(feeds[kind], results[kind], strict=True):
            assert_close(actual, *run_onnxruntime(make()[0], given), atol=5e-5)
    hops = scipy.sparse.csgraph.shortest_path(edges, unweighted=True, indices=0)
    np.testing.assert_array_equal(results["levels"], np.where(np.isinf(hops), -1, hops))


@pytest.mark.skipif(target.host().architecture != "x86_64", reason="on Arm, a named core gets this machine's system")
def test_code_for_a_mac_is_mach_o_and_runs_nowhere_else(monkeypatch):
    monkeypatch.setenv("NIELLO_CPU", "apple-m2")
    kernels = [step.kernel for step in niello.load(block_model()[0])._plan.steps]
    assert {image[:4] for x in kernels for image in (*x.binary.code, *x.launcher)} == {b"\xcf\xfa\xed\xfe"}
    assert target.named("apple-m2").missing_on(target.named("neoverse-v1")) == ["macOS"]


def test_a_mac_is_asked_for_its_features_and_its_fast_cores(monkeypatch):
    answers = {"hw.optional.arm.FEAT_DotProd": 1, "hw.perflevel0.physicalcpu": 6}
    answers |= {"hw.perflevel0.l2cachesize": 12 << 20, "hw.perflevel0.cpusperl2": 3}
    monkeypatch.setattr(system, "is_macos", lambda: True)
    monkeypatch.setattr(system, "sysctl", lambda name: answers.get(name, 0))
    assert system.arm_features() == {"dotprod": True, "i8mm": False, "bf16": False}
    assert (cores.available(), system.l2_bytes()) == (6, 4 << 20)

"""Code for other CPUs than this one."""

import dataclasses
import re

import pytest
from onnx_models import assert_close, run_onnxruntime
from workloads import WORKLOADS, dense_layer, mixed_types

import niello
from niello.runtime.devices.cpu import target


def check(workload):
    source, feed_sets = workload()
    model = niello.load(source)
    for feeds in feed_sets:
        for actual, expected in zip(model.run(feeds).values(), run_onnxruntime(source, feeds), strict=True):
            assert_close(actual, expected, atol=1e-4)


def can_run(name):
    return not target.named(name).missing_on(target.host())


@pytest.mark.parametrize("workload", WORKLOADS)
@pytest.mark.parametrize("name", ["nehalem", "haswell", "skylake-avx512"])
def test_code_for_a_named_cpu_runs(name, workload, monkeypatch):
    if not can_run(name):
        pytest.skip(f"this machine cannot run code for {name}")
    monkeypatch.setenv("NIELLO_CPU", name)
    check(workload)


@pytest.mark.parametrize("workload", WORKLOADS)
def test_the_shapes_for_avx512_run_on_any_cpu(workload, monkeypatch):
    """LLVM splits the vectors, so the tiles, panels and masks are AVX-512's and the instructions are the host's."""
    wide = dataclasses.replace(target.host(), vector_bytes=64, registers=32)
    monkeypatch.setattr(target, "current", lambda: wide)
    check(workload)


def innermost_loops(assembly):
    blocks = re.split(r"^(?=\.LBB\w+:)", assembly, flags=re.MULTILINE)
    return [found[0] for block in blocks if (found := re.match(r"(\.LBB\w+):.*\s\1$", block, re.DOTALL | re.MULTILINE))]


@pytest.mark.parametrize(("name", "register", "fewest_sums"), [("skylake-avx512", "zmm", 16), ("haswell", "ymm", 10)])
def test_a_tile_keeps_its_sums_in_whole_registers(name, register, fewest_sums, monkeypatch):
    fma, spill = rf"vfmadd\w+ps\s.*(%{register}\d+)$", r"mm.*\(%rsp\)|\(%rsp\).*mm"
    monkeypatch.setenv("NIELLO_CPU", name)
    assembly = niello.load(dense_layer(256, 256)[0]).explain().ir("asm")
    tiles = [loop for loop in innermost_loops(assembly) if re.search(fma, loop, re.MULTILINE) and "div" not in loop]
    assert max(len(set(re.findall(fma, loop, re.MULTILINE))) for loop in tiles) >= fewest_sums
    assert not [line for loop in tiles for line in loop.splitlines() if re.search(spill, line)]


@pytest.mark.parametrize("workload", WORKLOADS)
@pytest.mark.parametrize("name", ["aarch64", "skylake-avx512"])
def test_kernels_compile_on_any_machine(name, workload, monkeypatch):
    monkeypatch.setenv("NIELLO_CPU", name)
    assert f"for {name}" in str(niello.load(workload()[0]).explain())


@pytest.mark.parametrize("name", ["aarch64", "haswell", "skylake-avx512"])
def test_code_that_this_machine_cannot_run_is_refused(name, monkeypatch):
    if can_run(name):
        pytest.skip(f"this machine can run code for {name}")
    monkeypatch.setenv("NIELLO_CPU", name)
    source, feed_sets = mixed_types()
    with pytest.raises(niello.DeviceError, match=f"cannot run code for {name}: it lacks"):
        niello.load(source).run(feed_sets[0])


def test_an_unknown_cpu(monkeypatch):
    monkeypatch.setenv("NIELLO_CPU", "pentium9")
    with pytest.raises(niello.NielloError, match=r"NIELLO_CPU='pentium9'.*haswell"):
        niello.load(mixed_types()[0])

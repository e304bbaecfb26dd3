"""Times are given, not measured: one config is made to look twice as fast as all the others."""

import dataclasses
import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx_models import assert_close, floats, model_of, node

import niello
from niello.compiler.backends.cpu.backend import BACKEND as CPU
from niello.compiler.backends.cpu.solvers.nests import ElementwiseSolver, NestConfig
from niello.compiler.backends.solver import Solution
from niello.runtime.devices.cpu.device import CpuDevice
from niello.runtime.storage import cache
from niello.tuning import HEURISTIC_INIT_REQUEST, PerfDb

FEEDS = {"x": floats(100)}
EXPECTED = np.maximum(FEEDS["x"], 0)
SOLVER = CPU.solver("elementwise")
FAST = NestConfig(vectors=8, block=4096)


@pytest.fixture
def path(tmp_path, monkeypatch):
    """A model's file. The kernel cache is shared with other tests, but the perf-db is not."""
    shared_cache, own_cache = niello.settings.cache_dir(), tmp_path / "cache"
    (shared_cache / "kernels").mkdir(parents=True, exist_ok=True)
    own_cache.mkdir()
    (own_cache / "kernels").symlink_to(shared_cache / "kernels")
    monkeypatch.setenv("NIELLO_CACHE_DIR", str(own_cache))
    onnx.save(model_of([node("Relu", "x")], {"x": (np.float32, ["n"])}), file := tmp_path / "relu.onnx")
    return file


@pytest.fixture
def clock(monkeypatch):
    """Set `.seconds` to a function of a kernel and of whether it runs on its own, outside the model."""

    class Clock:
        @staticmethod
        def seconds(kernel, is_alone):
            return 0.01 if kernel.config == str(FAST) else 0.02

    def submit(device, jobs, seconds, real=CpuDevice.submit):
        real(device, jobs, None)
        if seconds is not None:
            seconds += [Clock.seconds(step.kernel, len(jobs) > 1) for job in jobs for step in job.program.stage.steps]

    monkeypatch.setattr(CpuDevice, "submit", submit)
    return Clock


def config_used(model, size=100):
    with niello.trace() as trace:
        assert_close(model.run({"x": (x := floats(size))})["y"], np.maximum(x, 0))
    return trace.launches[-1].config


def python(code, *arguments):
    return subprocess.run([sys.executable, *code, *map(str, arguments)], capture_output=True, text=True)


NEW_PROCESS = """
import sys, numpy as np, niello
with niello.trace() as trace:
    niello.load(sys.argv[1]).run({"x": np.ones(100, np.float32)})
print(trace.launches[0].config, len(trace.launches), trace.compiled, "sqlite3" in sys.modules)
"""


def test_the_winner_is_used_at_once_but_only_in_its_bucket(path, clock):
    model = niello.load(path)
    default = config_used(model)
    report = model.tune(FEEDS)
    assert [config_used(model, size) for size in (64, 65, 128, 129)] == [default, str(FAST), str(FAST), default]
    assert (report.seconds_before, report.seconds_after) == (0.02, 0.01)
    assert str(FAST) in str(report) and "2.00x" in str(report)
    assert [(kernel.config, kernel.seconds) for kernel in model.explain(FEEDS).kernels] == [(str(FAST), 0.01)]


def test_a_new_process_uses_the_winner_and_then_starts_without_opening_the_perf_db(path, clock):
    niello.load(path).tune(FEEDS)
    assert python(["-c", NEW_PROCESS], path).stdout.split() == [str(FAST), "1", "0", "True"]
    assert python(["-c", NEW_PROCESS], path).stdout.split() == [str(FAST), "1", "0", "False"]


def test_a_stored_plan_follows_the_perf_db(path):
    model = niello.load(path)
    default, (signature,) = config_used(model), model.signatures
    for config in (FAST, NestConfig(1, 512), HEURISTIC_INIT_REQUEST, FAST):
        PerfDb().store(signature, SOLVER, config, [100])
        assert config_used(niello.load(path)) == (default if config == HEURISTIC_INIT_REQUEST else str(config))
    PerfDb().path.unlink()
    assert config_used(niello.load(path)) == default


def test_a_poor_entry_gives_way_to_the_default_even_where_no_search_is_worth_it(path, clock, monkeypatch):
    model, poor = niello.load(path), NestConfig(1, 16)
    default = config_used(model)
    PerfDb().store(model.signatures[0], SOLVER, poor, [100])
    clock.seconds = lambda kernel, is_alone: 2 if kernel.config == str(poor) else 1
    monkeypatch.setattr("niello.compiler.search.tuner._SMALLEST_SHARE", 2)
    report = (model := niello.load(path)).tune(FEEDS)
    assert (report.seconds_before, report.seconds_after) == (2, 1)
    assert config_used(model) == config_used(niello.load(path)) == default


@pytest.mark.parametrize(("alone", "in_the_model"), [(0.99, 0.99), (0.5, 1.1)])
def test_the_default_stays_unless_a_winner_is_clearly_faster_in_the_model(path, clock, alone, in_the_model):
    clock.seconds = lambda kernel, is_alone: (alone if is_alone else in_the_model) if kernel.config == str(FAST) else 1
    model = niello.load(path)
    default = config_used(model)
    model.tune(FEEDS)
    assert config_used(model) == default
    assert PerfDb().load(model.signatures[0], SOLVER, [100]) == HEURISTIC_INIT_REQUEST


def test_candidates_that_are_wrong_or_do_not_compile_are_dropped(path, clock, monkeypatch):
    (negation,) = niello.load(model_of([node("Neg", "x")], {"x": (np.float32, ["n"])})).signatures

    class Wrong(ElementwiseSolver):
        name = "wrong"

        def get_solution(self, signature, target, config):
            return super().get_solution(negation, target, config)

    class Broken(ElementwiseSolver):
        name = "broken"

        def get_solution(self, signature, target, config):
            return Solution("niello.compiler.backends.cpu.kernels.nests:missing", signature, target, {})

    monkeypatch.setattr(CPU, "solvers", [*CPU.solvers, Broken(), Wrong()])
    clock.seconds = lambda kernel, is_alone: 0.001 if kernel.solver == "wrong" else 1
    model = niello.load(path)
    assert [kernel.solver for kernel in model.tune(FEEDS).kernels] == ["elementwise"]
    assert_close(model.run(FEEDS)["y"], EXPECTED)


def test_the_costliest_kernel_goes_first_and_an_interrupt_loses_nothing(path, clock):
    def seconds(kernel, is_alone):
        is_cheap = "neg" in kernel.signature.text
        if is_cheap and is_alone:
            raise KeyboardInterrupt
        return (1 if is_cheap else 10) / (2 if kernel.config == str(FAST) else 1)

    clock.seconds = seconds
    inputs = {"a": (np.float32, ["m"]), "x": (np.float32, ["n"])}
    model = niello.load(model_of([node("Neg", "a", "b"), node("Relu", "x")], inputs, outputs="b y"))
    with pytest.raises(KeyboardInterrupt):
        model.tune(feeds := {"a": floats(7), **FEEDS})
    assert model.explain(feeds).kernels[1].config == config_used(niello.load(path)) == str(FAST)


def test_find_mode_searches_once_for_each_bucket(path, clock, monkeypatch):
    monkeypatch.setenv("NIELLO_FIND", "search")
    assert config_used(niello.load(path)) == str(FAST)
    clock.seconds = lambda kernel, is_alone: pytest.fail("searched again") if is_alone else 1
    assert config_used(niello.load(path), 120) == str(FAST)
    monkeypatch.setenv("NIELLO_FIND", "everything")
    with pytest.raises(niello.NielloError, match="NIELLO_FIND"):
        niello.load(path).run(FEEDS)


def test_an_entry_that_is_no_longer_valid_is_skipped_with_a_warning(path):
    model, database = niello.load(path), PerfDb()
    database.store(model.signatures[0], SOLVER, FAST, [100])
    text = database.export_text()
    for old, new in [("vectors=8", "vectors=7"), ("vectors", "lanes"), ("elementwise", "gone"), ('"128"', '"x"')]:
        database.path.unlink()
        database.import_text(text.replace(old, new))
        with pytest.warns(UserWarning, match="not valid"):
            assert config_used(niello.load(path)) == config_used(model)


def test_an_entry_for_another_cpu_is_not_used(path):
    model = niello.load(path)
    other = dataclasses.replace(niello.runtime.devices.cpu.target.current(), name="other")
    PerfDb(target=other).store(model.signatures[0], SOLVER, FAST, [100])
    assert config_used(niello.load(path)) == config_used(model) != str(FAST)


def test_a_perf_db_that_cannot_be_written_costs_only_a_warning(path, clock):
    PerfDb().path.mkdir()
    model = niello.load(path)
    with pytest.warns(UserWarning, match="perf.db"):
        model.tune(FEEDS)
    assert config_used(model) == str(FAST)


def test_no_time_means_no_search_and_a_bad_time_is_refused(path):
    model = niello.load(path)
    assert [kernel.candidates for kernel in model.tune(FEEDS, seconds=0).kernels] == [0]
    assert niello.load(path, device="reference").tune(FEEDS).kernels == ()
    for seconds in (-1, float("nan"), "60", None):
        with pytest.raises(niello.NielloError, match="seconds"):
            model.tune(FEEDS, seconds=seconds)


def test_scatters_and_sizes_that_depend_on_data(path):
    nodes = [node("NonZero", "x", "i"), node("Transpose", "i", "t"), node("GatherND", "x t", "g")]
    model = niello.load(model_of([*nodes, node("ScatterND", "x t g", reduction="add")], FEEDS))
    assert model.tune({"x": EXPECTED}, seconds=1).kernels
    assert_close(model.run({"x": EXPECTED})["y"], 2 * EXPECTED)


def test_the_commands(path, tmp_path):
    command = ["-m", "niello"]
    tuned = python(command, "tune", path, "--seconds", 2, "--shape", "n=100")
    assert tuned.returncode == 0 and "before" in tuned.stdout, tuned.stderr
    (exported := tmp_path / "tuned.txt").write_text(python(command, "perfdb", "export").stdout)
    PerfDb().path.unlink()
    assert "imported 1 " in python(command, "perfdb", "import", exported).stdout
    refused = python(command, "perfdb", "import", path)
    assert refused.returncode == 2 and path.name in refused.stderr and "Traceback" not in refused.stderr
    os.unlink(PerfDb().path.with_name("kernels"))
    assert cache.usage("plans").entries and python(command, "cache", "clear").returncode == 0
    assert (cache.usage("plans").entries, len(PerfDb())) == (0, 1)

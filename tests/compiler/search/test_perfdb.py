import contextlib
import sqlite3
import subprocess
import sys

import numpy as np
import pytest
from onnx_models import model_of, node
from processes import python

import niello
from niello.compiler.backends.cpu.backend import BACKEND as CPU
from niello.compiler.backends.cpu.solvers.nests import NestConfig
from niello.compiler.backends.gpu.solvers.dense import GpuGeneralSolver
from niello.tuning import HEURISTIC_INIT_REQUEST, PerfDb

SOLVER, CONFIG = CPU.solver("elementwise"), NestConfig(2, 512)

WRITER = """
import json, sys
from niello.tuning import PerfDb
database = PerfDb(sys.argv[1])
header = PerfDb(sys.argv[1] + ".none").export_text()
for number in range(int(sys.argv[3])):
    entry = {"target": sys.argv[2], "signature": "s", "bucket": str(number), "solver": "s", "config": ""}
    database.import_text(header + json.dumps(entry))
    print(number, flush=True)
"""


@pytest.fixture(scope="module")
def signature():
    return niello.load(model_of([node("Relu", "x")], {"x": (np.float32, ["n"])})).signatures[0]


@pytest.fixture
def database(tmp_path, signature):
    database = PerfDb(tmp_path / "new folder" / "perf.db")
    database.store(signature, SOLVER, CONFIG, [100])
    return database


def writer(path, name, count):
    command = [sys.executable, "-W", "error", "-c", WRITER, path, name, str(count)]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def test_sizes_share_an_entry_within_a_power_of_two(database, signature):
    assert [database.load(signature, SOLVER, [size]) for size in (64, 65, 128, 129)] == [None, CONFIG, CONFIG, None]


def test_what_is_not_valid_is_not_stored(database, signature):
    for solver, config, sizes in [
        (SOLVER, NestConfig(3, 1), [1]),
        (SOLVER, NestConfig(1, 2**64), [1]),
        (CPU.solver("conv"), CONFIG, [1]),
        (GpuGeneralSolver(), HEURISTIC_INIT_REQUEST, [1]),
        (SOLVER, CONFIG, []),
    ]:
        with pytest.raises(niello.NielloError):
            database.store(signature, solver, config, sizes)
    assert len(database) == 1


def test_text_carries_it_to_another_machine(database, signature, tmp_path):
    other = PerfDb(tmp_path / "other.db")
    assert other.import_text(database.export_text()) == other.import_text(database.export_text()) == len(other) == 1
    assert other.load(signature, SOLVER, [100]) == CONFIG


@pytest.mark.parametrize("line", ["{", "[1]", '{"target": "x"}', "null"])
def test_a_bad_line_is_named_and_nothing_is_imported(database, tmp_path, line):
    other = PerfDb(tmp_path / "other.db")
    with pytest.raises(niello.FormatError, match="line 3"):
        other.import_text(database.export_text() + line)
    assert len(other) == 0


@pytest.mark.parametrize(
    "damage", [lambda data: b"junk" * 999, lambda data: data[:5000], lambda data: data[:100] + bytes(len(data) - 100)]
)
def test_a_damaged_file_is_set_aside(database, signature, damage):
    database.path.write_bytes(damaged := damage(database.path.read_bytes()))
    with pytest.warns(UserWarning, match="damaged"):
        assert database.load(signature, SOLVER, [100]) is None
    assert [file.read_bytes() for file in database.path.parent.glob("perf.db.damaged-*")] == [damaged]
    database.store(signature, SOLVER, CONFIG, [100])
    assert len(database) == 1


@pytest.mark.parametrize("version", [0, 1, 7])
@pytest.mark.parametrize("table", ["notes (text)", "configs (name, value)"])
def test_a_database_of_another_program_is_left_alone(signature, empty_cache, version, table):
    empty_cache.mkdir()
    with contextlib.closing(sqlite3.connect(path := empty_cache / "perf.db")) as connection:
        connection.executescript(f"CREATE TABLE {table}; PRAGMA user_version = {version}")
    before = path.read_bytes()
    for use in (PerfDb().export_text, lambda: PerfDb().store(signature, SOLVER, CONFIG, [1])):
        with pytest.raises(niello.NielloError, match=r"another program|version 7"):
            use()
    assert [file.read_bytes() for file in empty_cache.iterdir()] == [before]


def test_a_file_that_was_named_by_mistake_stays(signature, tmp_path):
    (path := tmp_path / "notes.txt").write_text("mine" * 99)
    with pytest.raises(niello.NielloError, match="not a database"):
        PerfDb(path).store(signature, SOLVER, CONFIG, [1])
    assert path.read_text() == "mine" * 99


def test_loading_a_model_keeps_the_lock_of_a_write(signature, empty_cache):
    PerfDb().store(signature, SOLVER, CONFIG, [1])
    rival = "import sqlite3, sys; sqlite3.connect(sys.argv[1], 0).execute('BEGIN IMMEDIATE')"
    with contextlib.closing(sqlite3.connect(PerfDb().path, isolation_level=None)) as connection:
        connection.execute("BEGIN IMMEDIATE")
        niello.load(model_of([node("Relu", "x")], {"x": (np.float32, ["n"])}))
        assert "database is locked" in python("-c", rival, PerfDb().path).stderr


def test_a_newer_schema_is_left_alone(database, signature):
    with contextlib.closing(sqlite3.connect(database.path)) as connection:
        connection.execute("PRAGMA user_version = 99")
    before = database.path.read_bytes()
    with pytest.raises(niello.NielloError, match="version 99"):
        database.store(signature, SOLVER, CONFIG, [1])
    assert database.path.read_bytes() == before


def test_processes_write_at_once_and_a_kill_loses_nothing_stored(tmp_path):
    path = tmp_path / "perf.db"
    with writer(path, "a", 15) as first, writer(path, "b", 15) as second, writer(path, "killed", 10**6) as killed:
        for _ in range(15):
            assert killed.stdout.readline()
        killed.kill()
        assert (first.wait(), second.wait()) == (0, 0)
    text = PerfDb(path).export_text()
    assert text.count('"a"') == text.count('"b"') == 15 <= text.count('"killed"')

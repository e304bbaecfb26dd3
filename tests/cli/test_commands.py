import contextlib
import os
import pty
import stat
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx_models import assert_close, floats, model_of, node
from processes import environment

import niello
from niello.cli import peers

TABLE = floats(9, 4)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nodes = [node("Gather", "table ids", "rows", name="embed"), node("Relu", "rows", "out/0", name="activate")]
    onnx.save(model_of(nodes, {"ids": (np.int64, ["batch", "length"])}, {"table": TABLE}), "m.onnx")
    nodes = [node("Det", "x", "d", name="first"), node("StringNormalizer", "d", name="second")]
    onnx.save(model_of(nodes, {"x": TABLE}), "unsupported.onnx")
    for name, ids in {"in": [[8, 2]], "range": [[9]], "rank": [1], "type": [[1.5]], "objects": [[None]]}.items():
        np.savez(name, ids=ids)
    np.savez("name", tokens=[[1]])
    Path("cut.onnx").write_bytes(Path("m.onnx").read_bytes()[:99])
    Path("cut.npz").write_bytes(Path("in.npz").read_bytes()[:99])
    # The method of compression is at this place in the directory's entry, and 99 is none that Python knows.
    archive = bytearray(Path("in.npz").read_bytes())
    archive[archive.index(b"PK\1\2") + 10] = 99
    Path("method.npz").write_bytes(archive)


@pytest.fixture
def command(invoke):
    """What a command line printed on its way to `status`: output, or else errors."""

    def run(line, status=0):
        output, errors = invoke(line.split(), status)
        assert bool(errors) == bool(status), errors
        return errors or output

    return run


def test_run_reads_and_writes_arrays(command):
    assert "verified" in command("run m.onnx --inputs in.npz --output out.npz --verify")
    assert_close(np.load("out.npz")["out/0"], np.maximum(TABLE[[[8, 2]]], 0))


@pytest.mark.parametrize(
    ("options", "shape"),
    [("", [1, 32, 4]), ("--shape ids=3,5", [3, 5, 4]), ("--shape length=0 --device reference", [1, 0, 4])],
)
def test_run_makes_up_inputs(command, options, shape):
    assert str(shape) in command(f"run m.onnx {options}")


@pytest.mark.parametrize("line", ["run m.onnx", "explain m.onnx", "bench m.onnx --against= --rounds 1"])
def test_made_up_inputs_are_said_to_be(command, line):
    assert "made-up inputs" in command(line)
    assert "made-up" not in command(f"{line} --inputs in.npz")


def test_info_compiles_nothing(command, empty_cache):
    rows = [line.split(maxsplit=3) for line in command("info m.onnx").splitlines()]
    assert rows == [["input", "ids", "int64", "[batch, length]"], ["output", "out/0", "float32", "[batch, length, 4]"]]
    assert not empty_cache.exists()


def test_run_reads_and_writes_bfloat16(command):
    x = TABLE.astype(ml_dtypes.bfloat16)
    onnx.save(model_of([node("Neg", "x")], {"x": x}), "half.onnx")
    np.savez("half", x=x)
    assert "verified" in command("run half.onnx --inputs half.npz --output out.npz --verify")
    assert (np.load("out.npz")["y"].view(x.dtype) == -x).all()


def test_output_goes_through_links_and_pipes(command):
    os.symlink("real.npz", "link.npz")
    command("run m.onnx --output link.npz")
    assert Path("link.npz").is_symlink() and "out/0" in np.load("real.npz")
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        command("run m.onnx --output pipe")
        assert stat.S_ISFIFO(os.stat("pipe").st_mode) and pipe.read(2) == b"PK"


@pytest.mark.parametrize("line", ["run m.onnx --output=", "explain m.onnx --html=", "compile m.onnx --output="])
@pytest.mark.parametrize("output", ["m.onnx", "~/m.onnx", "link"])
def test_no_output_takes_the_place_of_the_model(command, monkeypatch, tmp_path, line, output):
    monkeypatch.setenv("HOME", str(tmp_path))
    os.symlink("m.onnx", "link")
    before = Path("m.onnx").read_bytes()
    assert "would overwrite" in command(line + output, status=2)
    assert Path("m.onnx").read_bytes() == before


@pytest.mark.parametrize("line", ["run {} --output=", "explain {} --html=", "compile {} --output="])
@pytest.mark.parametrize("output", ["./in.npz", "data.niello", "hard"])
def test_no_output_takes_the_place_of_external_data_or_inputs(command, line, output):
    onnx.save(onnx.load("m.onnx"), "e.onnx", save_as_external_data=True, location="data.niello", size_threshold=0)
    os.link("data.niello", "hard")
    before = Path(output).read_bytes()
    assert "would overwrite" in command(line.format("e.onnx --inputs in.npz") + output, status=2)
    assert Path(output).read_bytes() == before


def test_a_saved_model_gives_way_only_to_its_new_form(command):
    command("compile m.onnx")
    command("compile m.niello")
    assert "would overwrite" in command("run m.niello --output m.niello", status=2)


def test_an_output_may_be_in_the_home_folder(command, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("edges.txt").write_text("1 2\n2 3\n")
    command("compile m.onnx --output=~/m.niello")
    command("graph bfs edges.txt --device reference --output=~/levels.csv")
    assert Path("m.niello").is_file() and Path("levels.csv").is_file()


@pytest.mark.parametrize("error", [1e-2, np.nan])
def test_verify_fails_on_a_wrong_result(command, monkeypatch, error):
    run, errors = niello.Model.run, [0, error]
    monkeypatch.setattr(niello.Model, "run", lambda *arguments: {"y": run(*arguments)["out/0"] + errors.pop()})
    assert "differ from the reference" in command("run m.onnx --verify", status=1)


def test_bench(command):
    rows = command("bench m.onnx --against onnxruntime --rounds 1 --threads 1").splitlines()
    assert [row.split()[0] for row in rows] == ["1", "runtime", "niello", "onnxruntime"]
    assert float(rows[-1].split()[-1]) == 0


@pytest.mark.parametrize("answer", [{"out/0": np.full((1, 32, 4), 9, np.float32)}, {"out/0": TABLE}, {}])
def test_bench_gives_no_ratio_for_other_outputs(command, monkeypatch, answer):
    monkeypatch.setitem(peers.PEERS, "onnxruntime", lambda *_: lambda feeds: answer)
    *_, row, verdict = command("bench m.onnx --against onnxruntime --rounds 1").splitlines()
    assert row.split()[-2] == "none" and "disagree with those of onnxruntime" in verdict


def test_version_and_help(command):
    assert command("--version") == f"niello {niello.__version__}\n"
    commands = command("-h").partition("Commands:")[2]
    assert "explain" in commands and "..." not in commands


def test_explain(command):
    text = command("explain m.onnx --shape ids=2,3")
    assert "embed, activate" in text and "1 launches" in text and " ms" in text


def test_explain_writes_a_page(command):
    assert "1 launches" in command("explain m.onnx --html report.html")
    assert "<h1>m.onnx</h1>" in Path("report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(("stage", "word"), [("graph", "embed"), ("payload", "@kernel"), ("asm", "kernel:")])
def test_explain_shows_ir(command, stage, word):
    assert word in command(f"explain m.onnx --ir {stage}")


def test_demo_and_doctor(command):
    assert command("demo").count("verified") == 2
    report = command("doctor")
    assert niello.__version__ in report and os.environ["NIELLO_CACHE_DIR"] in report and "verified" in report


def test_cache_info_and_clear(command, empty_cache):
    empty = command("cache info")
    command("run m.onnx")
    assert str(empty_cache) in command("cache info") != empty
    assert "removed" in command("cache clear")
    assert command("cache info") == empty


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("run absent.onnx", "absent.onnx"),
        ("bench absent.onnx", "absent.onnx"),
        ("explain cut.onnx", "truncated"),
        ("explain m.onnx --html missing/report.html", "cannot write missing/report.html"),
        ("run in.npz", "in.npz"),
        ("run .", "folder"),
        ("run unsupported.onnx", "second"),
        ("run m.onnx --inputs absent.npz", "absent.npz"),
        ("run m.onnx --inputs cut.npz", "truncated"),
        ("run m.onnx --inputs method.npz", "method.npz"),
        ("run m.onnx --inputs objects.npz", "objects.npz"),
        ("run m.onnx --inputs name.npz", "no input 'tokens'"),
        ("run m.onnx --inputs rank.npz", "rank 2"),
        ("run m.onnx --inputs type.npz", "float64"),
        ("run m.onnx --inputs range.npz", "embed: index 9"),
        ("run m.onnx --inputs in.npz --shape ids=1,2", "--shape"),
        ("run m.onnx --shape ids=-1,2", "--shape"),
        ("run m.onnx --shape tokens=1,2", "'tokens'"),
        ("run m.onnx --shape ids=7", "rank 2"),
        ("run m.onnx --shape ids=99999999,99999999", "allocate"),
        (f"run m.onnx --shape ids=1,{2**70}", "cannot make up"),
        ("run m.onnx --output absent/out.npz", "cannot write absent/out.npz"),
        ("run m.onnx --output .", "cannot write"),
        ("run m.onnx --device tpu", "'tpu'"),
        ("run m.onnx --threads 0", "threads"),
        ("run m.onnx --threads many", "--threads"),
        ("run m.onnx --fast", "--fast"),
        ("run", "MODEL"),
        ("walk", "'walk'"),
        ("bench m.onnx --against tvm", "'tvm'"),
        ("explain m.onnx --ir ptx", "'ptx'"),
    ],
)
def test_bad_input_gets_one_line(command, line, cause):
    (message,) = command(line, status=2).splitlines()
    assert message.startswith("niello: ") and cause in message


@pytest.mark.parametrize("name", ["NIELLO_THREADS", "NIELLO_CPU", "NIELLO_DEBUG", "NIELLO_CACHE_MB"])
def test_a_bad_setting_is_named(command, monkeypatch, name):
    monkeypatch.setenv(name, "lots")
    assert name in command("run m.onnx", status=2)


def test_running_out_of_memory(command, monkeypatch):
    def exhausted(*arguments):
        raise MemoryError

    monkeypatch.setattr(niello.Model, "run", exhausted)
    assert command("run m.onnx", status=2) == "niello: out of memory\n"


def test_a_terminal_shows_progress_while_compiling(empty_cache):
    screen, terminal = pty.openpty()
    arguments = [sys.executable, "-m", "niello", "run", "m.onnx"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=terminal, env=environment(TERM="xterm")) as process:
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError), open(screen, "rb", buffering=0) as file:  # Linux ends it with an error.
            while chunk := file.read(4096):
                shown += chunk
        assert b"Compiling" not in process.stdout.read()
    assert process.returncode == 0
    assert b"Compiling kernels" in shown and b"100%" in shown


def test_a_perf_db_that_powershell_saved(command, empty_cache):
    entry = '{"target": "t", "signature": "s", "bucket": "8", "solver": "elementwise", "config": ""}'
    Path("db.txt").write_text(text := f"# Niello perf-db, version 1\n{entry}\n", "utf-16", newline="\r\n")
    command("perfdb import db.txt")
    assert command("perfdb export").strip() == text.strip()

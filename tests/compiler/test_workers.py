"""MLIR runs in other processes, whose deaths must not be the caller's."""

import re
import sys
from pathlib import Path

import pytest
from onnx_models import model_of, node
from processes import run_script


def unary(op_type):
    return model_of([node(op_type, "x")], {"x": ("float32", ["n"])})


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_killed_workers_are_replaced(tmp_path, empty_cache):
    for op_type in ("Neg", "Abs"):
        (tmp_path / op_type).write_bytes(unary(op_type).SerializeToString())
    script = """
        import os, pathlib, signal, sys, niello

        def children():
            for path in pathlib.Path("/proc").glob("[0-9]*/stat"):
                try:
                    if int(path.read_text().rpartition(")")[2].split()[1]) == os.getpid():
                        yield int(path.parent.name)
                except OSError:
                    pass

        niello.load(sys.argv[1] + "/Neg")
        assert (workers := list(children()))
        for worker in workers:
            os.killpg(worker, signal.SIGKILL)
        assert niello.load(sys.argv[1] + "/Abs").run({"x": [-2]})["y"] == 2
        print(*children())
    """
    left = run_script(script, tmp_path).split()
    assert left and not any(Path("/proc", number).exists() for number in left)


def test_a_worker_that_aborts_gives_an_error_and_a_reproducer(tmp_path, empty_cache):
    (tmp_path / "model.onnx").write_bytes(unary("Neg").SerializeToString())
    (tmp_path / "sitecustomize.py").write_text(
        "import os, resource, sys\n"
        "if os.path.exists(__file__ + '.armed'):\n"
        "    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        "    print('Assertion failed', file=sys.stderr, flush=True)\n"
        "    os.abort()\n"
    )
    script = """
        import pathlib, sys, niello

        sys.path.insert(0, sys.argv[1])  # Workers inherit it.
        (switch := pathlib.Path(sys.argv[1], "sitecustomize.py.armed")).touch()
        try:
            niello.load(sys.argv[1] + "/model.onnx")
        except niello.CompileError as error:
            print(error)
        switch.unlink()
        assert niello.load(sys.argv[1] + "/model.onnx").run({"x": [2]})["y"] == -2
    """
    message = run_script(script, tmp_path, TMPDIR=str(tmp_path))
    assert "Assertion failed" in message
    assert "Assertion failed" in Path(re.search(r"reproducer is in (.+)", message)[1]).read_text()

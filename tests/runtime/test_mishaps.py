"""Crowds, kills, full disks and Ctrl-C cost at most a recompile."""

import os
import select
import signal
import subprocess
import sys
import textwrap
import time

import numpy as np
import onnx
import pytest
from onnx_models import assert_close, model_of, node
from processes import TIMEOUT, environment, python, run_script

import niello
from niello.runtime.storage import cache

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and resource limits")

WEIGHTS = np.arange(50_000, dtype=np.float32)

PRELUDE = """
import os, pathlib, resource, signal, sys, threading, time
import numpy as np
import niello

cpus = sorted(os.sched_getaffinity(0))
os.sched_setaffinity(0, [cpus[os.getpid() % len(cpus)]])  # So that it starts one worker.

def check(model=None, rows=2):
    y = (model or niello.load(sys.argv[1])).run({"a": np.ones((2, 1), "f"), "b": np.ones((rows, 1), "f")})["y"]
    assert (y == 2 * np.arange(50_000)).all()

def children():
    tasks = pathlib.Path("/proc/self/task").iterdir()
    return [int(number) for task in tasks for number in (task / "children").read_text().split()]
"""


@pytest.fixture
def path(tmp_path, empty_cache):
    inputs = {"a": (np.float32, ["m", 1]), "b": (np.float32, ["n", 1])}
    onnx.save(model_of([node("Add", "a b", "s"), node("Mul", "s w")], inputs, {"w": WEIGHTS}), tmp_path / "m.onnx")
    time.sleep(0.05)  # A file that has only just been written is not trusted to stay as it is.
    return tmp_path / "m.onnx"


def script(body):
    return PRELUDE + textwrap.dedent(body)


def compiled_by(path):
    with niello.trace() as trace:
        ones = np.ones((1, 1), np.float32)
        assert_close(niello.load(path).run({"a": ones, "b": ones})["y"][0], 2 * WEIGHTS)
    return trace.compiled


def test_eight_processes_share_an_empty_cache(path, empty_cache):
    command = [sys.executable, "-c", script("print(flush=True); sys.stdin.read(); check()"), path]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    processes = [subprocess.Popen(command, env=environment(NIELLO_DEBUG="1"), **pipes) for _ in range(8)]
    for process in processes:
        process.stdout.readline()
    for process in processes:  # They all start at once.
        process.stdin.close()
    for process in processes:
        with process:
            errors = process.stderr.read()
            assert process.wait(TIMEOUT) == 0 and b"cache" not in errors, errors
    assert compiled_by(path) == 0
    assert not list(empty_cache.rglob(".*"))


def test_a_worker_that_is_killed_at_its_task(path):
    body = """
        from niello.compiler import workers

        workers.prestart()
        (worker,) = children()
        os.killpg(worker, signal.SIGSTOP)

        def kill_once_busy():
            while workers._idle:
                time.sleep(0.01)
            os.killpg(worker, signal.SIGKILL)

        workers.prestart = lambda *_: None
        threading.Thread(target=kill_once_busy).start()
        check()
        assert worker not in children()
    """
    run_script(script(body), path)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGKILL", "SIGINT"])
def test_a_busy_worker_dies_with_its_parent(tmp_path, name):
    body = """
        from niello.compiler import workers

        signal.signal(signal.SIGINT, signal.default_int_handler)
        workers.prestart()
        if not os.fork():  # It outlives the parent, and must not keep the worker alive.
            os.close(1), os.close(2), os.read(0, 1), os._exit(0)
        task = f"open({sys.argv[1]!r}, 'w').write(str(__import__('os').getpid())); sum(range(10**11))"  # With the GIL.
        list(workers.run([workers.Errand("builtins:exec", (task,))]))
    """
    os.mkfifo(pipe := tmp_path / "pipe")
    command, pipes = [sys.executable, "-c", script(body), pipe], dict.fromkeys(("stdin", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=environment(), **pipes) as parent:
        worker = os.pidfd_open(int(pipe.read_text()))
        parent.send_signal(getattr(signal, name))
        if not (has_died := select.select([worker], [], [], 60)[0]):
            signal.pidfd_send_signal(worker, signal.SIGKILL)
        os.close(worker)
    assert has_died


def test_a_kill_in_the_middle_of_a_write(path, empty_cache):
    body = """
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))  # Kernels fit, and the plan does not.
        check()
    """
    assert python("-B", "-c", script(body), path).returncode == -signal.SIGXFSZ
    assert [entry.stat().st_size for entry in (empty_cache / "plans").iterdir()] == [100_000]
    assert [compiled_by(path), compiled_by(path)] == [0, 0]
    cache.clear()
    assert not list((empty_cache / "plans").iterdir())


def test_a_full_disk(path, empty_cache):
    body = "resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)); check()"
    run_script(script(body), path, PYTHONDONTWRITEBYTECODE="1")
    assert not [entry for entry in empty_cache.rglob("*") if entry.is_file()]


def test_ctrl_c_while_compiling_and_while_running(path):
    body = """
        from niello.runtime import progress

        def interrupted(work):
            try:
                work()
            except KeyboardInterrupt:
                return True

        signal.signal(signal.SIGINT, signal.default_int_handler)
        def press(delay): threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()

        with progress.watch(lambda task, done, total: done or press(0)):
            assert interrupted(lambda: (check(), time.sleep(600)))
        check(model := niello.load(sys.argv[1], threads=2))

        def run_for_ever(delay):
            press(delay)
            while True:
                check(model)

        for turn in range(40):
            assert interrupted(lambda: run_for_ever(0.01 + turn / 5000))
            check(model)
    """
    run_script(script(body), path)
    assert compiled_by(path) == 0


def test_ctrl_c_ends_a_command_without_a_traceback(path):
    body = """
        from niello.cli import main
        from niello.runtime import progress

        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.argv[1:1] = ["run"]
        with progress.watch(lambda *_: os.kill(os.getpid(), signal.SIGINT)):
            main()
    """
    process = python("-c", script(body), path)
    assert (process.returncode, process.stderr.strip()) == (130, "")


def test_a_child_forked_while_another_thread_compiles(path):
    body = """
        from niello.runtime import progress

        model, is_compiling, may_go_on = niello.load(sys.argv[1]), threading.Event(), threading.Event()

        def compile_slowly():
            with progress.watch(lambda *_: (is_compiling.set(), may_go_on.wait())):
                check(model, rows=1)  # A broadcast needs another plan.

        (thread := threading.Thread(target=compile_slowly)).start()
        is_compiling.wait()
        child = os.fork()
        may_go_on.set()
        if not child:
            signal.alarm(500)
            check(model, rows=1)
            os._exit(0)
        thread.join()
        assert os.waitpid(child, 0)[1] == 0
    """
    run_script(script(body), path)


def test_children_forked_while_another_thread_uses_a_context():
    body = """
        from niello.webnn import MLGraphBuilder, ml

        builder = MLGraphBuilder(context := ml.create_context(threads=1))
        graph = builder.build({"y": builder.neg(builder.input("x", data_type="float32", shape=[500_000]))})

        def negate():
            x, y = (context.create_tensor("float32", [500_000], readable=True, writable=True) for _ in range(2))
            context.write_tensor(x, np.ones(500_000, "f"))
            context.dispatch(graph, {"x": x}, {"y": y})
            return (context.read_tensor(y) == -1).all()

        threading.Thread(target=lambda: all(iter(negate, None)), daemon=True).start()
        for _ in range(20):
            time.sleep(0.002)
            if not (child := os.fork()):
                signal.alarm(60)
                os._exit(not negate())
            assert os.waitpid(child, 0)[1] == 0
        os._exit(0)
    """
    run_script(script(body))

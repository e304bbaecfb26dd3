"""A long-lived process neither grows nor spins. Times here are CPU times, which a busy machine does not stretch."""

import json
import sys
import textwrap

import onnx
import pytest
from processes import run_script
from workloads import dense_layer

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and affinity masks")

PRELUDE = """
import gc, json, os, pathlib, sys, threading, time
import numpy as np
import niello

def feeds(rows): return {"x": np.ones((rows, 128), np.float32)}

def growth(work, warm_up, count):
    def held():
        gc.collect()
        kibibytes = next(int(line.split()[1]) for line in open("/proc/self/status") if line.startswith("VmRSS"))
        return np.array([kibibytes, *(len(os.listdir(f"/proc/self/{name}")) for name in ("fd", "task"))])

    for turn in range(warm_up):
        work(turn)
    marks = [held()]
    for start in (warm_up, warm_up + count):  # A leak shows in both, and a table that doubles once in only one.
        for turn in range(start, start + count):
            work(turn)
        marks.append(held())
    print(np.diff(marks, axis=0).min(axis=0).tolist())
"""


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    onnx.save(dense_layer(128, 128)[0], path := tmp_path_factory.mktemp("resources") / "model.onnx")
    return lambda body: json.loads(run_script(PRELUDE + textwrap.dedent(body), path))


def assert_flat(growth):
    kibibytes, files, threads = growth
    assert kibibytes < 1024 and files <= 0 and threads <= 0, growth


def test_100_000_runs(script):
    body = """
        model, batches = niello.load(sys.argv[1], threads=2), [feeds(rows) for rows in range(1, 9)]
        growth(lambda turn: model.run(batches[turn % 8]), 1000, 50_000)
    """
    assert_flat(script(body))


@pytest.mark.parametrize("source", ["path", "bytes", "saved"])
def test_500_loads_and_drops(script, source):
    body = f"""
        path = pathlib.Path(sys.argv[1])
        niello.load(path).save(saved := path.with_suffix(".niello"))
        bytes = path.read_bytes()
        growth(lambda turn: niello.load({source}, threads=2).run(feeds(50)), 100, 250)
    """
    assert_flat(script(body))


def test_an_idle_process_and_its_workers_use_no_cpu(script, empty_cache):
    body = """
        def ticks():
            own = pathlib.Path("/proc/self/task").iterdir()
            processes = ["self", *(x for task in own for x in (task / "children").read_text().split())]
            stats = (open(f"/proc/{x}/stat").read().rpartition(")")[2].split() for x in processes)
            return sum(int(stat[11]) + int(stat[12]) for stat in stats)

        (model := niello.load(sys.argv[1], threads=4)).run(feeds(2000))
        for _ in range(60):  # A worker that got no task may still be starting.
            before = ticks()
            time.sleep(2)
            if (used := ticks() - before) <= 1:
                break
        print(used)
    """
    assert script(body) <= 1


def test_four_threads_on_one_core_take_little_more_of_it_than_one(script):
    body = """
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
        models, batch = [niello.load(sys.argv[1], threads=count) for count in (1, 4)], feeds(1000)

        def cpu_seconds(model):
            time.sleep(0.02)  # The other's threads fall asleep.
            start = time.process_time()
            for _ in range(50):
                model.run(batch)
            return time.process_time() - start

        print(np.min([list(map(cpu_seconds, models)) for _ in range(9)], 0).tolist())
    """
    one, four = script(body)
    assert four <= 1.5 * one

import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx_models import floats, model_of, node
from processes import run_script
from workloads import dense_layer

import niello

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and affinity masks")

# Large enough for the work to be shared.
PRELUDE = """
import os, sys, threading, time
import numpy as np
import niello

feeds = {"x": np.ones((500, 64), np.float32)}
def load(**options): return niello.load(sys.argv[1], **options)
def workers(): return [thread for thread in threading.enumerate() if thread.name.startswith("niello")]
"""


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("threads") / "model.onnx"
    path.write_bytes(dense_layer(64, 96)[0].SerializeToString())
    return path


@pytest.fixture
def script(path):
    return lambda body, **variables: run_script(PRELUDE + textwrap.dedent(body), path, **variables)


def test_results_do_not_depend_on_the_number_of_threads(path):
    feeds = {"x": floats(333, 64)}
    expected = niello.load(path, threads=1).run(feeds)["y"]
    for threads in (2, 3, 17):
        np.testing.assert_array_equal(niello.load(path, threads=threads).run(feeds)["y"], expected)


@pytest.mark.parametrize("threads", [1, 3])
def test_callers_may_share_a_model(path, threads):
    feed_sets = [{"x": floats(rows, 64)} for rows in range(1, 600, 7)] * 4
    alone, shared = niello.load(path, threads=1), niello.load(path, threads=threads)
    with ThreadPoolExecutor(8) as pool:
        for feeds, result in zip(feed_sets, pool.map(shared.run, feed_sets)):
            np.testing.assert_array_equal(result["y"], alone.run(feeds)["y"])


def test_eight_callers_may_need_new_plans_at_once():
    model = niello.load(model_of([node("Add", "a b")], {"a": ("float32", ["m"]), "b": ("float32", ["n"])}))
    feed_sets = [{"a": floats(m), "b": floats(n, seed=1)} for k in range(2, 40) for m, n in [(k, 1), (1, k), (k, k)]]
    with ThreadPoolExecutor(8) as pool:
        for feeds, result in zip(feed_sets, pool.map(model.run, feed_sets)):
            np.testing.assert_array_equal(result["y"], feeds["a"] + feeds["b"])


@pytest.mark.parametrize("threads", [0, -1, 1.5, True, "2", 10**6])
def test_a_bad_number_of_threads(path, threads):
    with pytest.raises(niello.NielloError, match="threads"):
        niello.load(path, threads=threads)


@on_linux
@pytest.mark.parametrize(("variable", "expected"), [("", "0"), ("3", "2")])
def test_the_default_follows_the_affinity_mask_unless_it_is_set(script, variable, expected):
    body = """
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        load().run(feeds)
        print(len(workers()))
    """
    assert script(body, NIELLO_THREADS=variable) == expected


@on_linux
def test_threads_sleep_when_idle_and_wake_for_work(script):
    script("""
        model = load(threads=3)
        model.run(feeds)

        def status():
            lines = [line for x in workers() for line in open(f"/proc/self/task/{x.native_id}/status")]
            return [line for line in lines if line.startswith("State") or "ctxt_switches" in line]

        def once_asleep():
            while True:
                before = status()
                time.sleep(0.1)
                if status() == before and sum("sleeping" in line for line in before) == 2:
                    return before

        asleep = once_asleep()
        model.run(feeds)
        assert once_asleep() != asleep
    """)


def test_a_forked_child_runs_and_loads_while_its_parent_is_busy(script):
    script("""
        import signal

        model = load(threads=2)
        expected = model.run(feeds)["y"]

        def keep_busy():
            while not done:
                model.run(feeds)
                load(threads=2).run(feeds)

        done, busy = False, threading.Thread(target=keep_busy)
        busy.start()
        try:
            for _ in range(20):
                if not (child := os.fork()):
                    signal.alarm(120)
                    os._exit(sum((x.run(feeds)["y"] != expected).any() for x in (model, load(threads=2))))
                assert os.waitpid(child, 0)[1] == 0
        finally:
            done = True
    """)


def test_exit_is_clean_while_a_daemon_thread_runs_a_model(script):
    script("""
        model, started = load(threads=2), threading.Event()
        large = {"x": np.ones((50_000, 64), np.float32)}

        def run_for_ever():
            while model.run(large):
                started.set()

        threading.Thread(target=run_for_ever, daemon=True).start()
        started.wait()
    """)


def test_a_model_runs_in_an_exit_handler(script):
    body = """
        import atexit

        atexit.register(lambda: print(model.run(feeds)["y"].shape))
        model = load(threads=2)
        model.run(feeds)
    """
    assert script(body) == "(500, 96)"


def test_a_system_that_has_no_more_threads_to_give(script):
    script("""
        model, start = load(threads=4), threading.Thread.start

        def start_only_one(thread):
            if workers():
                raise RuntimeError("can't start new thread")
            start(thread)

        threading.Thread.start = start_only_one
        try:
            model.run(feeds)
            raise SystemExit("it ran")
        except niello.DeviceError as error:
            assert "4 threads" in str(error) and not workers()
        threading.Thread.start = start
        model.run(feeds)
    """)

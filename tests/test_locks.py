"""A fork waits for the threads that are inside a lock."""

import subprocess
import sys

# Two threads nest two locks in opposite orders, by turns, and use a pool and make new locks while they are inside.
FORKS = """
import os, threading, time
from niello import locks
from concurrent.futures import ThreadPoolExecutor

first, second, turn, pair = locks.new(), locks.new(), threading.Lock(), [0, 0]

def churn(outer, inner):
    while True:
        with turn, outer:
            pair[0] += 1
            with ThreadPoolExecutor(1) as pool:
                pool.submit(locks.new).result()
            with inner:
                pair[1] += 1
        time.sleep(0.0001)

for order in [(first, second), (second, first)]:
    threading.Thread(target=churn, args=order, daemon=True).start()
for _ in range(30):
    if not (child := os.fork()):
        os._exit(not (pair[0] == pair[1] and first.acquire(False) and second.acquire(False) and locks.new()))
    assert os.waitpid(child, 0)[1] == 0
os._exit(0)
"""


def test_a_child_finds_each_lock_free_and_what_it_guards_whole():
    subprocess.run([sys.executable, "-W", "ignore", "-c", FORKS], check=True, timeout=120)


def test_a_fork_does_not_wait_for_a_property_that_is_being_computed():
    script = """
import os, signal, threading
from niello import locks

class Slow:
    def __init__(self, work): self.work = work
    value = locks.cached_property(lambda self: self.work())

has_begun = threading.Event()
threading.Thread(target=lambda: Slow(lambda: (has_begun.set(), threading.Event().wait())).value, daemon=True).start()
has_begun.wait()
if not os.fork():
    signal.alarm(60)
    os._exit(Slow(int).value)
assert os.wait()[1] == 0
"""
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], check=True, timeout=120)

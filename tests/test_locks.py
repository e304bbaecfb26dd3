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

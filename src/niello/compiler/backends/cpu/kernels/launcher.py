"""Generates the launcher, which runs a table's kernels on a team of threads, as laid out in `cpu.abi`.

The leader deals each step's items into one share for each thread. A thread takes half of what is left of its own
share at a time, and then takes from the far end of the others'. A step is over when its items are done, not when all
threads have reported, so a thread that is asleep or has no core delays nobody.
"""

from __future__ import annotations

from mlir import ir
from mlir.dialects import llvm

from niello.compiler.backends.cpu.kernels import entries
from niello.compiler.backends.cpu.kernels.frame import Generated
from niello.compiler.emit import control
from niello.compiler.emit.control import Local, branches, call, each, repeat, when
from niello.compiler.emit.pointers import BYTE, Pointer
from niello.compiler.emit.registers import Reg, constant
from niello.ir.dtypes import INT32, INT64
from niello.runtime.devices.cpu import abi
from niello.runtime.devices.cpu.abi import Call, Scratch, Team
from niello.runtime.devices.cpu.target import CpuTarget

# A waiting thread first spins, then yields its core between looks, and after about a millisecond goes to sleep.
_SPINS = 256
_LOOKS_AT_OWN_SHARE = 128
_LOOKS_BEFORE_SLEEP = 2500
_PREFETCHED_WORDS = 24  # Of a call, while its items are being claimed.


def generate(signature: None, target: CpuTarget) -> Generated:
    module = ir.Module.create()
    with ir.InsertionPoint(module.body):
        _define_run_items()
        _define_help()
        _define_share(target)
        _define_fork()
        _define_dismiss()
        _define_give_back()
        entries.define_launch()
        _define_serve(target)
        _define_visit()
    return Generated(module)


def _define_run_items() -> None:
    with control.function("run_items", ["pointer", "pointer", "word", "word", "word"]) as (
        team,
        step,
        thread,
        begin,
        end,
    ):
        scratch = (Pointer.at(team[Team.SCRATCH], BYTE) + thread * team[Team.SCRATCH_STRIDE]).cast(INT64)
        with when(scratch[Scratch.STEP_SERIAL].differs(step[Call.SERIAL])):
            scratch[Scratch.STEP_SERIAL] = step[Call.SERIAL]
            scratch[Scratch.MEMO] = 0
            scratch[Scratch.FAULT_CHECK] = 0
        call(Pointer.at(step[Call.KERNEL]), step + Call.ARGUMENTS, begin, end, scratch)
        with when(scratch[Scratch.FAULT_CHECK].differs(0)):
            (team + Team.FAULTY_SCRATCH).release(scratch.address)


def _share_of(team: Pointer, thread: Reg) -> Pointer:
    return team + (thread * abi.SHARE_STRIDE + Team.SHARES)


def _define_help() -> None:
    """help(team, thread) runs items until none is left to take, and returns how many it ran.

    The step, and even its address, is read only after items are claimed: neither changes while they are unfinished.
    """
    with control.function("help", ["pointer", "word"], returns_word=True) as (team, thread):
        done, threads, step = Local(0), team[Team.THREADS], Pointer.at(team[Team.SHARED_CALL])
        for distance in each(0, threads):
            owner, before = thread + distance, done.get()
            share, is_own = _share_of(team, (owner < threads).select(owner, owner - threads)), distance.equals(0)
            with repeat() as again:
                seen = share.acquire()
                begin, end = seen & 0xFFFFFFFF, seen >> 32
                with when(begin < end):
                    again.set(True)
                    for word in range(0, _PREFETCHED_WORDS, 8):
                        (step + word).prefetch()
                    count = (end - begin + 1) >> 1
                    with when(share.compare_exchange(seen, is_own.select(seen + count, seen - (count << 32)))):
                        first = is_own.select(begin, end - count)
                        call("run_items", team, Pointer.at(team[Team.SHARED_CALL]), thread, first, first + count)
                        done.set(done.get() + count)
            # The leader waits for all but its own.
            with when((done.get() > before) & (thread > 0)):
                (team + Team.ITEMS_LEFT).fetch_add(before - done.get())
        control.give(done.get())


def _define_share(target: CpuTarget) -> None:
    with control.function("share", ["pointer", "word"]) as (team, items):
        threads = team[Team.THREADS]
        (team + Team.ITEMS_LEFT).release(items)
        for thread in each(0, threads):
            _share_of(team, thread).release((thread * items // threads) | (((thread + 1) * items // threads) << 32))
        with when(team[Team.BORROW].differs(0) & team[Team.HAS_BORROWED].equals(0)):
            team[Team.HAS_BORROWED], team[Team.VISITORS] = 1, 0
            call(Pointer.at(team[Team.BORROW]), team[Team.VISIT], team, threads)
        with when((team + Team.HAS_SLEEPERS).acquire().differs(0)):
            call("pthread_mutex_lock", team + Team.MUTEX)
            (team + Team.HAS_SLEEPERS).release(0)
            call("pthread_mutex_unlock", team + Team.MUTEX)
            call("pthread_cond_broadcast", team + Team.CONDITION)
        own, looks = call("help", team, 0, returns_word=True), Local(0)
        with repeat() as again, when((team + Team.ITEMS_LEFT).acquire() > own):
            again.set(True)
            _wait(looks, target)


def _define_fork() -> None:
    with control.function("fork", ["pointer", "word", "word"]) as (team, phase, items):
        own, shared = (Pointer.at(team[word]) for word in (Team.OWN_CALL, Team.SHARED_CALL))
        for word in each(0, own[Call.ARGUMENT_COUNT] + Call.ARGUMENTS):
            shared[word] = own[word]
        shared[Call.PHASE] = phase
        for shares in branches((items > 1) & (team[Team.THREADS] > 1)):
            if shares:
                call("share", team, items)
            else:
                call("run_items", team, shared, 0, 0, items)


def _define_serve(target: CpuTarget) -> None:
    with control.function("serve", ["pointer", "word"]) as (team, thread):
        looks = Local(0)
        with repeat() as again:
            # Watching the other shares would take their cache lines from their owners.
            seen = _share_of(team, thread).acquire()
            has_reason = ((seen & 0xFFFFFFFF) < (seen >> 32)) | (looks.get() % _LOOKS_AT_OWN_SHARE).equals(0)
            with when(has_reason), when(call("help", team, thread, returns_word=True) > 0):
                looks.set(1)
            _wait(looks, target)
            with when(looks.get() > _LOOKS_BEFORE_SLEEP):
                looks.set(0)
                # Missing a wake-up costs only this thread's help with one step.
                call("pthread_mutex_lock", team + Team.MUTEX)
                (team + Team.HAS_SLEEPERS).release(1)
                with when((team + Team.STOP).acquire().equals(0)):
                    call("pthread_cond_wait", team + Team.CONDITION, team + Team.MUTEX)
                call("pthread_mutex_unlock", team + Team.MUTEX)
            again.set((team + Team.STOP).acquire().equals(0))


def _define_visit() -> None:
    with control.function("visit", ["pointer"]) as (team,):
        call("serve", team, (team + Team.VISITORS).fetch_add(constant(1)) + 1)


def _define_dismiss() -> None:
    with control.function("dismiss", ["pointer"]) as (team,):
        call("pthread_mutex_lock", team + Team.MUTEX)
        (team + Team.STOP).release(1)
        call("pthread_mutex_unlock", team + Team.MUTEX)
        call("pthread_cond_broadcast", team + Team.CONDITION)


def _define_give_back() -> None:
    with control.function("give_back", ["pointer"]) as (team,), when(team[Team.HAS_BORROWED].differs(0)):
        call("dismiss", team)
        call(Pointer.at(team[Team.GIVE_BACK]))
        team[Team.HAS_BORROWED], team[Team.STOP] = 0, 0


def _wait(looks: Local, target: CpuTarget) -> None:
    looks.set(looks.get() + 1)
    for spins in branches(looks.get() < _SPINS):
        if not spins:
            call("sched_yield")
        elif target.architecture == "x86_64":
            llvm.call_intrinsic(None, "llvm.x86.sse2.pause", [], [], [])
        else:
            llvm.call_intrinsic(None, "llvm.aarch64.hint", [constant(1, INT32).value], [], [])  # YIELD

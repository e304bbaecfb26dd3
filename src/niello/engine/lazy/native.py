"""Runs a loop's script: it puts the stores in the registers, serves the requests, and takes the stores back."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from niello.engine.lazy import access, queue
from niello.engine.lazy.binding import ctrl_c_put_off, remember
from niello.engine.lazy.places import Place
from niello.engine.lazy.program import ROUND, Program
from niello.engine.lazy.scripting import BANK, COUNT, SCALAR, USED, Finished, Lacking, Loop, Missing, Ran
from niello.engine.lazy.storage import VectorStore
from niello.engine.lazy.values import Form, Lazy, lost
from niello.errors import DeviceError
from niello.ir import dims
from niello.ir.dtypes import Array, DType
from niello.runtime import trace
from niello.runtime.devices.cpu.launching import address_of
from niello.runtime.devices.cpu.script import Performance
from niello.runtime.plan import Code
from niello.runtime.target import Target

_REPORTED_ROUNDS = 200  # A trace gets these one by one, and the rest added up.


class LackingError(Exception):
    """A required scalar was empty."""

    def __init__(self, slot: int) -> None:
        self.slot = slot


def can_run(program: Program, place: Place) -> bool:
    """A new matrix needs memory in an amount that only its round can tell."""
    changing = (*program.state, *range(program.first_result, len(program.slots)))
    return hasattr(place.device, "script") and all(len(program.slots[slot].shape) < 2 for slot in changing)


def run(program: Program, place: Place, state: list[Lazy], fixed: Sequence[Lazy], most_rounds: int) -> int:
    """Ctrl-C lets the round end. Any other error loses the state, since that may have been updated in part."""
    rounds, goes_on = 0, True
    while goes_on and rounds < most_rounds:
        with queue.lock, ctrl_c_put_off() as interrupts:
            for number, value in enumerate(state):
                state[number] = access.owned(value)
            for value in (*state, *fixed):
                if type(value.store) is VectorStore:
                    queue.on_the_host(value)
            key = program, *(value.form for value in fixed)
            # One that an error has left half written is not put back.
            device: Any = place.device
            loop = place.loops.pop(key, None) or Loop(program, place, device.script(_launcher(device.target)))
            rounds, goes_on = _Run(loop, state, fixed).finish(rounds, most_rounds, interrupts)
            remember(place.loops, key, loop)
    return rounds


@functools.cache
def _launcher(target: Target) -> Code:
    from niello.compiler import kernels

    return kernels.launcher_for(target)


class _Run:
    def __init__(self, loop: Loop, state: list[Lazy], fixed: Sequence[Lazy]) -> None:
        self._loop, self._state, self._fixed = loop, state, fixed
        self._is_traced = bool(trace.active)
        self._performance = Performance(loop.script, self._is_traced)
        self._performance.position = loop.block_for(loop.start([x.form for x in (*state, *fixed)]), fixed)
        self._stores: dict[int, VectorStore] = {}  # By the addresses of their values.
        self._banks: set[int] = set()
        for slot, value in enumerate([*state, *fixed], ROUND + 1):
            self._hand_in(slot, value)
        self._borrowed = {loop.own_bank(slot) for slot, x in zip(loop.program.fixed, fixed) if x.count and x.shape}
        self._fill_banks()

    def finish(self, rounds: int, most_rounds: int, interrupts: Sequence[object]) -> tuple[int, bool]:
        """The rounds so far, and whether the condition still holds."""
        loop, registers = self._loop, self._performance.registers
        registers[loop.round], registers[loop.limit] = rounds, most_rounds
        registers[loop.watched] = _REPORTED_ROUNDS * self._is_traced
        for value in self._state:
            value.store = None
            queue.release(value)
        try:
            finished = self._serve(interrupts)
        except BaseException as error:
            problem = DeviceError(f"this value was lost, because {type(error).__name__} came in a loop that updates it")
            self._state[:] = [lost(value.shape, value.dtype, problem) for value in self._state]
            raise
        self._state[:] = map(self._take, loop.program.state, finished.forms)
        for bank in self._banks - self._borrowed:
            self._store_in(bank).recycle()
        if self._is_traced:
            steps, clock = loop.script.template.steps, self._performance.clock
            trace.note_submission(steps, clock.seconds, clock.runs)
        return int(self._performance.registers[loop.round]), finished.goes_on

    def _serve(self, interrupts: Sequence[object]) -> Finished:
        loop, performance = self._loop, self._performance
        while True:
            match request := performance.resume():
                case Finished():
                    return request
                case Missing(jump, situation):
                    performance.position = loop.block_for(situation, self._fixed)
                    loop.script.aim(jump, performance.position)
                    self._fill_banks()
                case Lacking(slot):
                    raise LackingError(slot)
                case Ran(steps, frontiers):
                    registers, (nanoseconds, runs) = performance.registers, performance.clock.take(steps).T
                    counts = {
                        key: int(registers[x.base]) if x.base >= 0 else dims.evaluate(x.offset, {})
                        for key, x in frontiers.items()
                    }
                    with trace.expecting(counts):
                        trace.note_launches(
                            loop.script.template.steps[steps], (nanoseconds * 1e-9).tolist(), runs.tolist()
                        )
            if interrupts:
                performance.registers[loop.limit] = 0

    def _hand_in(self, slot: int, value: Lazy) -> None:
        if value.count and len(value.shape) < 2:
            numbers = self._loop.numbers(slot)
            self._performance.registers[numbers + COUNT] = value.count
            if value.shape:
                self._put(self._loop.own_bank(slot), value.store)
            else:
                self._scalar(slot, value.dtype)[0] = value.store

    def _scalar(self, slot: int, dtype: DType) -> Array:
        register = self._loop.numbers(slot) + SCALAR
        return self._performance.registers[register : register + 1].view(dtype)

    def _put(self, bank: int, store: VectorStore) -> None:
        addresses = [address_of(buffer) for buffer in (store.values, store.present, store.indices)]
        self._performance.registers[bank : bank + len(BANK)] = (
            *addresses,
            store.used if store.listed else store.pool.size,
        )
        self._stores[addresses[0]] = store
        self._banks.add(bank)

    def _fill_banks(self) -> None:
        for bank, (pool, is_listed) in self._loop.pools.items():
            if bank not in self._banks:
                self._put(bank, pool.take(is_listed))

    def _store_in(self, bank: int) -> VectorStore:
        registers = self._performance.registers
        store = self._stores[int(registers[bank])]
        store.used = int(registers[bank + USED])
        store.listed = store.used < store.pool.size
        return store

    def _take(self, slot: int, form: Form) -> Lazy:
        if form.layout == "empty":
            return Lazy(form.shape, form.dtype, form, 0, None)
        if form.layout == "scalar":
            return access.scalar(self._scalar(slot, form.dtype).item(0), form.dtype)
        store = self._store_in(bank := self._loop.own_bank(slot))
        self._banks.remove(bank)
        count = self._performance.registers[self._loop.numbers(slot) + COUNT] if form.layout == "bitmap" else store.used
        return Lazy(form.shape, form.dtype, form, int(count), store)

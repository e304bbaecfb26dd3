"""Writes a loop as a script for the launcher, one block at a time, as its rounds get there.

A block is written for one situation: how far the round has come, and the form of each value. It runs the plans that the
queue would, and branches wherever the queue would look at a count. A vector's store is a bank of four registers, and
a round hands its state to the next by exchanging banks.
"""

from __future__ import annotations

import contextlib
from collections.abc import Container, Hashable, Sequence
from enum import Enum, auto
from typing import Any, NamedTuple

from niello.engine.lazy import direction, queue, segment
from niello.engine.lazy.binding import SegmentPlan
from niello.engine.lazy.places import Place
from niello.engine.lazy.program import ROUND, Program
from niello.engine.lazy.segment import EDGES_FROM, RELIST, Computed, Field, Home, Role, Spare, Statement
from niello.engine.lazy.storage import Pool, pool_of
from niello.engine.lazy.values import Form, Lazy, Operation, Product, empty_form, scalar_form
from niello.ir import dims
from niello.ir.dtypes import INT32, INT64, DType
from niello.runtime.devices.cpu.launching import address_of
from niello.runtime.devices.cpu.script import Opcode, Script, Value

# In a bank. `USED` is a listing's count, and else the size, so that whoever lists there next wipes the whole bitmap.
BANK = Field.VALUES, Field.PRESENT, Field.INDICES, Field.USED
USED = BANK.index(Field.USED)
COUNT, SCALAR = 0, 1  # Among a value's own registers.

# A result with entries at so few of its indices gets a listing again, or every later round would cost its size.
_THIN = 64
_COST_UNITS = 1024
_LEAST_WORK = 1 << 13  # That a round is taken for, between looks at the clock.


class _Left(Enum):
    """How a kernel has left a result whose form is still to be found."""

    SCALAR = auto()
    LISTED = auto()
    UPDATED = auto()
    REWRITTEN = auto()
    THIN = auto()


class Situation(NamedTuple):
    next_slot: int
    forms: tuple[Form | None, ...]  # None for what is pending, or no longer needed.
    banks: tuple[int, ...]  # 0 for what has no store.
    unsettled: tuple[tuple[int, _Left], ...] = ()
    answers: frozenset[tuple[Hashable, bool]] = frozenset()  # What the branches so far say about the next segment.

    def having(self, slot: int, form: Form | None, bank: int | None = None) -> Situation:
        banks = self.banks if bank is None else (*self.banks[:slot], bank, *self.banks[slot + 1 :])
        return self._replace(forms=(*self.forms[:slot], form, *self.forms[slot + 1 :]), banks=banks)


class Missing(NamedTuple):
    jump: int
    situation: Situation


class Finished(NamedTuple):
    forms: tuple[Form, ...]  # Of the state.
    goes_on: bool  # Whether it was only the limit on its rounds that ended it.


class Lacking(NamedTuple):
    slot: int


class Ran(NamedTuple):
    """Only a trace wants to know."""

    steps: slice
    frontiers: dict[tuple[str, str], Value]


class Loop:
    """A program's script, for one set of fixed inputs' forms. It has the addresses of their matrices."""

    def __init__(self, program: Program, place: Place, script: Script) -> None:
        self.program, self.place, self.script = program, place, script
        self.blocks: dict[Situation, int] = {}
        self.pools: dict[int, tuple[Pool, bool]] = {}  # For each bank that needs a store, and whether a listed one.
        self.limit, self.watched = script.registers("most rounds"), script.registers("rounds to report")
        self.round = self.numbers(ROUND) + SCALAR

    def numbers(self, name: Hashable) -> int:
        return self.script.registers(("numbers", name), 2)

    def bank(self, name: Hashable, dtype: DType, size: int, is_listed: bool = True) -> int:
        bank = self.script.registers(("bank", name, dtype, size), len(BANK))
        if bank not in self.pools:
            self.pools[bank] = pool_of(dtype, size), is_listed
        return bank

    def own_bank(self, slot: int) -> int:
        shape, dtype, *_ = self.program.slots[slot]
        return self.bank(slot, dtype, *shape) if len(shape) == 1 else 0

    def start(self, forms: Sequence[Form | None]) -> Situation:
        """Of a round, given the forms of the state and of the other inputs."""
        first, results = self.program.first_result, len(self.program.slots) - self.program.first_result
        banks = (self.own_bank(k) if form and form.layout != "empty" else 0 for k, form in enumerate(forms, ROUND + 1))
        return Situation(first, (scalar_form(INT64), *forms, *[None] * results), (0, *banks, *[0] * results))

    def block_for(self, situation: Situation, fixed: Sequence[Lazy]) -> int:
        if situation not in self.blocks:
            self.blocks[situation] = self.script.template.position
            _Block(self, situation, fixed).write()
        return self.blocks[situation]


class _UndecidedError(Exception):
    """The block has ended in a branch."""


class _Block:
    """It is also the judge for its segments."""

    def __init__(self, loop: Loop, situation: Situation, fixed: Sequence[Lazy]) -> None:
        self._loop, self._program, self._script, self._at = loop, loop.program, loop.script, situation
        self._fixed = dict(zip(loop.program.fixed, fixed))
        self._slots: dict[Lazy, int] = {}  # For the values that stand in for those of a run.
        self._missing: list[Missing] = []

    def write(self) -> None:
        with contextlib.suppress(_UndecidedError):
            while self._go_on():
                pass
        for missing in self._missing:
            self._script.aim(missing.jump, self._script.ask(missing))

    def _go_on(self) -> bool:
        at = self._at
        if at.unsettled:
            self._at = at._replace(unsettled=at.unsettled[1:])
            return self._settle(*at.unsettled[0])
        for slot in self._program.required:
            if (form := at.forms[slot]) and form.layout == "empty":
                self._script.ask(Lacking(slot))
                return False
        if at.next_slot == len(at.forms):
            self._end_round()
            return False
        self._segment()
        return True

    def _jump(self, situation: Situation, a: Value | None = None, b: Value | int = 0) -> None:
        """If `a` is at most `b`, or is not given."""
        jump = self._script.template.add(Opcode.JUMP, 0, a or Value(0), Value(b) if isinstance(b, int) else b)
        if situation in self._loop.blocks:
            self._script.aim(jump, self._loop.blocks[situation])
        else:
            self._missing.append(Missing(jump, situation))

    def _set(self, register: int, value: Value) -> None:
        self._script.template.add(Opcode.MAX, register, value, value)

    def _count(self, slot: int) -> Value:
        form = self._at.forms[slot]
        assert form is not None
        if form.layout in ("empty", "full"):
            return Value(form.shape[0] if form.layout == "full" else 0)
        return Value(0, self._at.banks[slot] + USED if form.layout == "list" else self._loop.numbers(slot) + COUNT)

    def _settle(self, slot: int, left: _Left) -> bool:
        """Branch on a result's count, as `VectorStore.form_for` does."""
        at, (shape, dtype, *_) = self._at, self._program.slots[slot]
        count, empty = Value(0, self._loop.numbers(slot) + COUNT), at.having(slot, empty_form(shape, dtype), 0)
        if left is _Left.THIN:
            self.give_listing(self._stand_ins()[slot])
            return True
        if left is _Left.SCALAR:
            self._jump(at.having(slot, scalar_form(dtype)), Value(1), count)
            self._jump(empty)
            return False
        pool, used = pool_of(dtype, shape[0]), Value(0, at.banks[slot] + USED)
        self._jump(empty, used if left is _Left.LISTED else count)
        if left is _Left.LISTED:
            self._jump(at.having(slot, pool.list_form), used, pool.longest_listing)
            self._set(count.base, used)
            self._set(used.base, Value(pool.size))
        bitmap = at.having(slot, pool.bitmap_form)
        if left is _Left.REWRITTEN:
            self._jump(bitmap._replace(unsettled=((slot, _Left.THIN), *at.unsettled)), count, pool.size // _THIN)
        self._jump(bitmap, count, pool.size - 1)
        self._jump(at.having(slot, pool.full_form))
        return False

    def _end_round(self) -> None:
        loop, at, template, condition = self._loop, self._at, self._script.template, self._program.condition
        banks, numbers = list(at.banks), {slot: loop.numbers(slot) for slot in (condition,) if slot is not None}
        for slot, source in zip(self._program.state, self._program.following):
            if (bank := banks[source]) and bank != (own := loop.own_bank(slot)):
                for pair in range(0, len(BANK), 2):
                    template.add(Opcode.EXCHANGE, own + pair, Value(bank + pair))
                banks = [{own: bank, bank: own}.get(other, other) for other in banks]
            if (form := at.forms[source]) and form.layout in ("bitmap", "scalar"):
                numbers[source] = loop.numbers(slot)
                template.add(Opcode.EXCHANGE, numbers[source], Value(loop.numbers(source)))
        self._set(loop.round, Value(1, loop.round))
        forms = tuple(form for source in self._program.following if (form := at.forms[source]))
        if condition is not None and (form := at.forms[condition]):
            if form.layout == "empty":
                self._script.ask(Finished(forms, goes_on=False))
                return
            if form.layout == "scalar":
                self._script.ask(Finished(forms, goes_on=False), Value(1), Value(0, numbers[condition] + SCALAR))
        longest = max(extent for slot in self._program.slots for extent in (_LEAST_WORK, *slot.shape))
        template.add(Opcode.POLL, 0, Value(0), Value(max(longest // 4, _LEAST_WORK)))
        following = loop.start([*forms, *(value.form for value in self._fixed.values())])
        self._jump(following, Value(1, loop.round), Value(0, loop.limit))
        self._script.ask(Finished(forms, goes_on=True))

    def _stand_ins(self) -> list[Lazy]:
        """For each slot, a value with its form or with its pending operation. Matrices stand for themselves."""
        values: list[Lazy] = []
        for number, (slot, form) in enumerate(zip(self._program.slots, self._at.forms)):
            value = Lazy(slot.shape, slot.dtype, form, int(form is not None and form.layout != "empty"), None)
            if number >= self._at.next_slot:
                value.operation, value.operands = slot.operation, tuple(values[k] for k in slot.operands)
            values.append(self._fixed[number] if len(slot.shape) == 2 else value)
            self._slots[values[-1]] = number
        return values

    def _segment(self) -> None:
        first, uses = self._at.next_slot, self._program.last_uses
        statements = queue.next_segment(self._stand_ins()[first : first + queue.MOST_PENDING], self)
        end, first_step = first + len(statements), len(self._script.template.steps)
        frontiers = {
            key: Value(vector.shape[0]) if vector.operation else self._count(self._slots[vector])
            for key, vector in segment.frontiers(statements).items()
        }
        held = {value for value, slot in self._slots.items() if uses.get(slot, 0) >= end}
        plan, inputs = self._run(statements, held, range(first, end), first)
        ran = Ran(slice(first_step, len(self._script.template.steps)), frontiers)
        self._script.ask(ran, Value(0, self._loop.watched), Value(0, self._loop.round))
        before, unsettled = self._at, []
        for number, home, counted, _ in plan.results:
            slot, (shape, dtype, *_) = first + number, self._program.slots[first + number]
            if isinstance(home, Spare):
                bank, left = self._loop.own_bank(slot), _Left.LISTED if home.is_listed else _Left.REWRITTEN
            elif isinstance(home, Computed):
                bank = before.banks[self._slots[inputs[home.number]]]
                left = _Left.LISTED if home in plan.extended else _Left.UPDATED
            else:
                bank, left = 0, _Left.SCALAR
            if left is _Left.REWRITTEN or (left is _Left.UPDATED and _is_listed(inputs[home.number])):
                self._set(bank + USED, Value(shape[0]))
            if counted:
                unsettled.append((slot, left))
            known = pool_of(dtype, shape[0]).full_form if bank else empty_form(shape, dtype)
            self._at = self._at.having(slot, None if counted else known, bank)
        for slot in range(end):
            if uses.get(slot, 0) < end:
                self._at = self._at.having(slot, None, 0)
        self._at = self._at._replace(next_slot=end, unsettled=tuple(unsettled), answers=frozenset())

    def _run(
        self, statements: Sequence[Statement], held: Container[Lazy], names: Sequence[Hashable], site: Hashable
    ) -> tuple[SegmentPlan, list[Lazy]]:
        """Each result goes to the registers with its name. Slabs that only pass a value on belong to the `site`."""
        results, loop = {result for result, _ in statements}, self._loop
        inputs = list(dict.fromkeys(x for _, operands in statements for x in operands if x not in results))
        plan = loop.place.plan_for(statements, inputs, held)
        sizes, stage = (call := plan.call_for(inputs)).sizes, call.program.stage
        owners: dict[Home | None, Hashable] = {home: names[number] for number, home in plan.segment.homes.items()}

        def place(role: Role, is_input: bool) -> Value:
            home, field = role
            if isinstance(home, Computed) and (is_input or field in BANK):
                return self._operand(inputs[home.number], field)
            if not isinstance(home, Spare) or field not in BANK:
                return Script.address(loop.numbers(owners[home]) + (COUNT if field is Field.COUNT else SCALAR))
            name = owners.get(home, (site, home.number))
            return _in_bank(loop.bank(name, home.dtype, dims.evaluate(home.size, sizes), home.is_listed), field)

        tensors = [
            place(role, k < len(plan.compiled.inputs)) if role else Value(0) for k, role in enumerate(plan.roles)
        ]
        self._script.run(stage, plan.compiled.constants, sizes, tensors)
        return plan, inputs

    def _operand(self, value: Lazy, field: Field) -> Value:
        if len(value.shape) == 2:
            return Value(
                address_of(getattr(value.store if field is Field.VALUES else value.store.pattern, field).array)
            )
        slot = self._slots[value]
        if field in BANK:
            return _in_bank(self._at.banks[slot], field)
        if field is Field.COUNT and _is_listed(value):
            return _in_bank(self._at.banks[slot], Field.USED)
        return Script.address(self._loop.numbers(slot) + (COUNT if field is Field.COUNT else SCALAR))

    def _at_once(self, name: Hashable, operation: Operation, operands: tuple[Lazy, ...], like: Any) -> None:
        shape, dtype = like
        result = Lazy(shape, dtype, None, 0, None)
        result.operation = operation
        self._run([(result, operands)], {result, *operands}, [name], name)

    def _decide(self, question: Hashable, a: Value, b: Value | int) -> bool:
        """Whether `a` is at most `b`."""
        for answer in (True, False):
            if (question, answer) in self._at.answers:
                return answer
        self._jump(self._at._replace(answers=self._at.answers | {(question, True)}), a, b)
        self._jump(self._at._replace(answers=self._at.answers | {(question, False)}))
        raise _UndecidedError

    def is_sparse(self, vector: Lazy) -> bool:
        assert vector.form is not None
        if vector.form.layout != "bitmap":
            return _is_listed(vector)
        slot = self._slots[vector]
        return self._decide(("is sparse", slot), self._count(slot), (vector.shape[0] - 1) // 2)

    def should_push(self, product: Product, operands: tuple[Lazy, ...]) -> bool:
        matrix, vector = operands[product.matrix], operands[product.vector]
        names = tuple(map(self._slots.get, operands))
        count = self._count(self._slots[vector])
        costs = self._loop.place.switch_points
        if self._decide(("is short", product, names), count, int(direction.surely_pushed(costs, product, matrix))):
            return True
        (per_edge, per_masked, limit), cost = (
            direction.balance(costs, product, operands),
            self._script.registers("cost", 2),
        )
        if (question := ("is cheaper", product, names)) not in dict(self._at.answers):
            if (pushed := direction.pushed_rows(product, matrix)) and _is_listed(vector):
                dtype = INT64 if pushed.store.pattern.is_long else INT32
                self._at_once(("edges", dtype), EDGES_FROM, (vector, pushed), ((), dtype))
                count = Value(0, self._loop.numbers(("edges", dtype)) + SCALAR)
            else:
                per_edge *= matrix.count / vector.shape[0]
            mask, template = direction.known_mask(product, operands), self._script.template
            masked = self._count(self._slots[mask]) if mask else Value(0)
            for register, (amount, each) in enumerate([(count, per_edge), (masked, per_masked)], cost):
                template.add(Opcode.MUL, register, amount, Value(round(each * _COST_UNITS)))
            template.add(Opcode.ADD, cost, Value(0, cost), Value(0, cost + 1))
        return self._decide(question, Value(0, cost), round(limit * _COST_UNITS) - 1)

    def give_listing(self, vector: Lazy) -> None:
        slot, pool = self._slots[vector], pool_of(vector.dtype, vector.shape[0])
        self._at_once(name := ("listed", slot), RELIST, (vector,), (vector.shape, vector.dtype))
        self._at = self._at.having(slot, pool.list_form, self._loop.bank(name, pool.dtype, pool.size))
        vector.form = pool.list_form


def _is_listed(value: Lazy) -> bool:
    return value.form is not None and value.form.layout == "list"


def _in_bank(bank: int, field: Field) -> Value:
    return Script.address(bank + USED) if field is Field.USED else Value(0, bank + BANK.index(field))

"""Links a branch or a loop, with all the plans inside it, into one table.

A tensor is two registers: the address of a buffer, and its bytes. A round hands its state to the next by exchanging
buffers, so nothing is copied. A size that a kernel writes is loaded into a register, and what depends on it is computed
there. The host is asked only for a larger buffer, and to raise errors.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from niello.ir import dims
from niello.ir.dims import Dim
from niello.ir.guards import Guard
from niello.runtime.devices.cpu.abi import Opcode
from niello.runtime.devices.cpu.table import Template, Value
from niello.runtime.plan import ALIGNMENT, Control, Plan, Stage

_FUNCTIONS = {"div": Opcode.DIV, "mod": Opcode.MOD, "min": Opcode.MIN, "max": Opcode.MAX}

Computed = dict[Dim, Value]  # The sizes that registers hold at some point in the table.


@dataclass(frozen=True)
class Room:
    """A request for a buffer of so many bytes."""

    tensor: int
    needed: Value


@dataclass(frozen=True)
class Scratch:
    needed: Value


@dataclass(frozen=True)
class NegativeSize:
    size: Value


@dataclass(frozen=True)
class BrokenGuard:
    guard: Guard
    measures: Mapping[str, Value]


Request = Room | Scratch | NegativeSize | BrokenGuard


class Linker:
    """`tensors` has the register for each tensor that the control takes or gives, by its number in the plan."""

    def __init__(self, control: Control, known: Collection[str]) -> None:
        self.template, self.register_count, self._known = Template(may_pause=True), 0, frozenset(known)
        self.requests: list[Request] = []
        self.scratch = self._register()  # How much of it there is.
        self._arena = self._tensor()  # Not the team's, which other callers use during a pause.
        self.tensors = {k: self._tensor() for k in dict.fromkeys([*control.operands, *dict(control.results).values()])}
        self._control(control, self.tensors, {})
        self.template.close()

    def _control(self, control: Control, tensors: Mapping[int, int], computed: Computed) -> None:
        steering, *arguments = (tensors[number] for number in control.operands)
        results = [(result, tensors[number]) for result, number in control.results]
        if control.kind == "while":
            self._loop(control.bodies[0], steering, arguments, computed)
            for result, tensor in results:
                self._exchange(tensor, arguments[result])
            return
        template, index, ends = self.template, self._compute(Opcode.LOAD_WORD, Value(0, steering)), []
        for number, body in enumerate(control.bodies):
            others = [(index, Value(number - 1)), (Value(number + 1), index)] if control.bodies[number + 1 :] else []
            skips = [template.add(Opcode.JUMP, 0, *test) for test in others]
            outputs = self._plan(body, arguments, computed)
            for result, tensor in results:
                self._exchange(tensor, outputs[result])
            ends.append(template.add(Opcode.JUMP))
            self._land(skips)
        self._land(ends)

    def _loop(self, body: Plan, condition: int, arguments: Sequence[int], computed: Computed) -> None:
        template = self.template
        skip = template.add(Opcode.JUMP, 0, self._compute(Opcode.LOAD_BOOL, Value(0, condition)), Value(0))
        top = template.position
        condition, *following = self._plan(body, arguments, computed)
        again = self._compute(Opcode.LOAD_BOOL, Value(0, condition))
        # A part of the state may be in the buffer of another, which must not be given away before it is taken.
        for number, tensor in enumerate(following):
            if tensor in arguments and tensor != arguments[number]:
                following[number] = self._tensor()
                self._exchange(following[number], tensor)
        for state, tensor in zip(arguments, following):
            self._exchange(state, tensor)
        template.aim(template.add(Opcode.JUMP, 0, Value(1), again), top)
        self._land([skip])

    def _plan(self, plan: Plan, arguments: Sequence[int], outer: Computed) -> list[int]:
        """Returns the registers of its outputs."""
        tensors = dict(enumerate([*arguments, *(self._tensor() for _ in plan.outputs + plan.carried)]))
        tensors |= {heir: tensors[source] for source, heir in plan.takeovers}
        computed, guards = dict(outer), set(plan.guards)
        for stage in plan.stages:
            for number in stage.writes:
                spec = plan.tensors[number]
                self._ensure(tensors[number], dims.product(spec.shape) * spec.dtype.itemsize, computed)
            self._steps(stage, plan, tensors, computed)
            for control in stage.controls:
                self._control(control, tensors, computed)
            for name, number in stage.measures:
                size = computed[dims.size(name)] = self._compute(Opcode.LOAD_WORD, Value(0, tensors[number]))
                self._ask(NegativeSize(size), Value(0), size)
            measures = {
                x.name: size for dim, size in computed.items() if isinstance(x := dims.as_atom(dim), dims.Symbol)
            }
            for guard in plan.guards:
                if guard in guards and guard.free <= self._known | measures.keys():
                    guards.remove(guard)
                    self._ask(BrokenGuard(guard, measures), self._value(_excess(guard), computed), Value(0))
        return [tensors[len(plan.inputs) + number] for number in range(len(plan.outputs))]

    def _steps(self, stage: Stage, plan: Plan, tensors: Mapping[int, int], computed: Computed) -> None:
        template, starts = self.template, []
        used: Dim = 0
        for size in stage.slots:
            starts.append(self._value(used, computed))
            used += dims.round_up(size, ALIGNMENT)
        self._ensure(self._arena, used, computed)
        slots = [self._sum(Value(0, self._arena), start) for start in starts]
        for step in stage.steps:
            kernel, operands = template.load(step), []
            for place in step.operands:
                if place.kind == "constant":
                    operands.append(template.constant(plan.constants[place.number]))
                else:
                    operands.append(slots[place.number] if place.kind == "slot" else Value(0, tensors[place.number]))
            amounts = kernel.items, kernel.work, kernel.scratch, *map(dims.size, step.sizes)
            items, work, scratch, *sizes = (self._value(amount, computed) for amount in amounts)
            if scratch.base < 0:
                template.need_scratch(scratch.offset)
            else:
                self._ask(Scratch(scratch), scratch, Value(0, self.scratch))
            template.add_step(step, items, work, operands + sizes)

    def _ensure(self, tensor: int, count: Dim, computed: Computed) -> None:
        if count != 0:
            needed = self._value(count, computed)
            self._ask(Room(tensor, needed), needed, Value(0, tensor + 1))

    def _value(self, dim: Dim, computed: Computed) -> Value:
        if dims.free(dim) <= self._known:
            return Value(dim)
        if dim not in computed:
            total = None
            for monomial, coefficient in dims.terms(dim).items():
                late = [atom for atom in monomial if not atom.free <= self._known]
                early = tuple(atom for atom in monomial if atom not in late)
                term = Value(dims.Expr({early: coefficient}) if early else coefficient)
                for factor in (self._atom(atom, computed) for atom in late):
                    term = factor if term == Value(1) else self._compute(Opcode.MUL, term, factor)
                total = term if total is None else self._compute(Opcode.ADD, total, term)
            assert total is not None
            computed[dim] = total
        return computed[dim]

    def _atom(self, atom: dims.Atom, computed: Computed) -> Value:
        dim = dims.Expr({(atom,): 1})
        if dim not in computed:
            assert isinstance(atom, dims.Compound), f"{atom.text} has not been measured"
            sides = self._value(atom.a, computed), self._value(atom.b, computed)
            computed[dim] = self._compute(_FUNCTIONS[atom.function], *sides)
        return computed[dim]

    def _sum(self, a: Value, b: Value) -> Value:
        return Value(a.offset + b.offset, a.base) if b.base < 0 else self._compute(Opcode.ADD, a, b)

    def _compute(self, opcode: Opcode, *operands: Value) -> Value:
        self.template.add(opcode, register := self._register(), *operands)
        return Value(0, register)

    def _ask(self, request: Request, larger: Value, smaller: Value) -> None:
        self.template.add(Opcode.ASK, len(self.requests), larger, smaller)
        self.requests.append(request)

    def _exchange(self, tensor: int, other: int) -> None:
        if tensor != other:
            self.template.add(Opcode.EXCHANGE, tensor, Value(other))

    def _land(self, jumps: Sequence[int]) -> None:
        for jump in jumps:
            self.template.aim(jump, self.template.position)

    def _register(self, count: int = 1) -> int:
        self.register_count += count
        return self.register_count - count

    def _tensor(self) -> int:
        return self._register(2)


def _excess(guard: Guard) -> Dim:
    """A size that is positive where the guard is broken."""
    difference = guard.left - guard.right
    if guard.relation == "<=":
        return difference
    distance = dims.maximum(difference, -difference)
    return distance if guard.relation == "==" else 1 - distance

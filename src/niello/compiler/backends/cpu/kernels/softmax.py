"""One row of an attention, from its raw scores to its weights."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from niello.compiler.backends.cpu.attention import Problem
from niello.compiler.emit import expansions
from niello.compiler.emit.control import Local, each
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import Reg, constant
from niello.ir import scalar
from niello.ir.dtypes import FLOAT32

_LOWEST = float(np.finfo(FLOAT32).min)


def at_row(problem: Problem, scope: Scope, number: Reg) -> Scope:
    """The heads of a group are neighbours, so that a block of rows has queries at much the same position."""
    return scope.bind({problem.row: number // problem.group, problem.member: number % problem.group})


@dataclass(frozen=True)
class Keys:
    """Those from `begin` up to `end`, `width` at a time."""

    problem: Problem
    begin: Reg
    end: Reg
    width: int

    def steps(self, scope: Scope) -> Iterator[tuple[Reg, Scope]]:
        key = self.problem.key
        for inner in scope.steps(key, self.width, (self.begin, self.end), masked=key.extent % self.width != 0):
            yield inner.index(key, first_lane=True), inner

    def score(self, scope: Scope, raw: Callable[[Reg], Pointer], weights: Pointer) -> Reg:
        """Returns the largest. `raw` gives the buffer in which a key has its own place."""
        # It starts finite, so that keys which are all hidden add nothing to those of another part.
        largest = Local(constant(_LOWEST, FLOAT32, self.width))
        scope.lift([self.problem.score])
        for key, inner in self.steps(scope):
            score = inner.where_active(inner.bind(raw=raw(key)).value(self.problem.score), -math.inf)
            (weights + key).store(score)
            # This drops NaN, which reaches every weight of the row through the total all the same.
            largest.set((score > largest.get()).select(score, largest.get()))
        return _largest_lane(largest.get())

    def exponentiate(self, scope: Scope, weights: Pointer, largest: Reg, factor: Pointer) -> Reg:
        """Returns what the weighted values are still to be divided by."""
        total = Local(constant(0, FLOAT32, self.width))
        for key in each(self.begin, self.end, self.width):
            weight = expansions.exp_of_nonpositive((weights + key).load(self.width) - largest)
            (weights + key).store(weight)
            total.set(total.get() + weight)
        if self.problem.is_linear:
            return total.get().reduce(scalar.ADD)
        factor[0] = 1 / total.get().reduce(scalar.ADD)
        scope = scope.bind(weight=weights)
        scope.lift([self.problem.normalize])
        for _, inner in self.steps(scope):
            inner.run([self.problem.normalize])
        return constant(1, FLOAT32)

    def inverse(self, total: Reg) -> Reg:
        """With no keys at all, the result is 0 and not NaN."""
        return (self.end > 0).select(1 / total, 0)


def _largest_lane(x: Reg) -> Reg:
    """None is NaN, so each step is one instruction."""
    while x.width > 1:
        low, high = (x.shuffle(x, range(first, first + x.width // 2)) for first in (0, x.width // 2))
        x = (low > high).select(low, high)
    return x.first_lane()

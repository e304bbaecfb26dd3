"""Attention for a few queries, which reads the keys and values once, where they lie and in their own type.

A work item is one part of the keys of one head, for all the rows that share them. It leaves each row's largest score,
total weight and weighted values, and the thread that finishes last merges the parts. They follow from the sizes alone,
so the result does not depend on the number of threads.
"""

from __future__ import annotations

import math

from niello.compiler.backends.cpu.attention import Problem
from niello.compiler.backends.cpu.kernels.frame import Frame
from niello.compiler.backends.cpu.kernels.softmax import Keys, at_row
from niello.compiler.backends.cpu.kernels.tiles import LINE_BYTES
from niello.compiler.emit import expansions
from niello.compiler.emit.control import Local, each, when
from niello.compiler.emit.emitter import Scope
from niello.compiler.emit.pointers import Pointer
from niello.compiler.emit.registers import Reg, constant, sum_each
from niello.ir import dims, terms
from niello.ir.dims import Dim, Variable
from niello.ir.dtypes import FLOAT32
from niello.ir.terms import Load, Term
from niello.runtime.devices.cpu.abi import Common
from niello.runtime.devices.cpu.target import CpuTarget

_FEWEST_KEYS = 64  # In a part.
_ENOUGH_ITEMS = 64
_MOST_PARTS = 16
_TALLEST = 6
_KEYS_AHEAD = 32


class StreamedAttention:
    def __init__(self, problem: Problem, target: CpuTarget) -> None:
        self.problem, self.lanes = problem, target.lanes(4)
        self.depth, self.columns = (
            dims.evaluate(dims.round_up(x, self.lanes), {}) for x in (problem.depth, problem.columns)
        )
        self.rows = dims.minimum(problem.rows, problem.most_streamed_rows)
        known_rows = problem.rows if isinstance(problem.rows, int) else problem.group
        self.height = -(-known_rows // max(-(-known_rows // _TALLEST), 1)) or 1
        self.vectors = math.gcd(self.columns // self.lanes, target.registers // 8)
        # A row's result is its weighted values, and then its largest score and its total weight.
        self.result_width = self.columns + self.lanes
        heads, room = problem.head.extent, (Common.END - Common.PARTIALS) * 2 // self.result_width
        wanted = dims.minimum(dims.ceil_div(_ENOUGH_ITEMS, heads), _MOST_PARTS) if problem.is_linear else 1
        self.parts = dims.maximum(
            dims.minimum(dims.minimum(wanted, problem.length // _FEWEST_KEYS), room // (heads * problem.rows)), 1
        )
        self.items = heads * self.parts
        self.row_stride = dims.round_up(problem.length, self.lanes) + self.lanes
        self.scratch: dict[str, Dim] = {
            "queries": self.rows * self.depth,
            "keys": self.lanes * self.depth,
            "weights": self.rows * self.row_stride,
            "sums": self.rows * self.result_width,
        }

    def emit(self, kernel: Frame) -> None:
        problem, outer = self.problem, kernel.scope.bind()
        parts, heads, length, rows = map(outer.index, (self.parts, problem.head.extent, problem.length, problem.rows))
        is_split = parts > 1

        def results(item: Reg) -> Pointer:
            shared = kernel.partials.cast(FLOAT32) + item * rows * self.result_width
            return shared.where(is_split, kernel.scratch["sums"])

        vectors = (length + (self.lanes - 1)) // self.lanes
        for item in each(kernel.begin, kernel.end):
            head, part = item // parts, item % parts
            begin, end = ((k * vectors // parts * self.lanes).min(length) for k in (part, part + 1))
            self._part(kernel, outer.bind({problem.head: head}), Keys(problem, begin, end, self.lanes), results(item))
            first, last = Local(head), Local(is_split.select(head, head + 1))
            with when(is_split), kernel.after_all(constant(1), heads * parts):
                first.set(0)
                last.set(heads)
            for finished in each(first.get(), last.get()):
                for row in each(0, rows):
                    scope = at_row(problem, outer.bind({problem.head: finished}), row)
                    self._merge(scope, results(finished * parts) + row * self.result_width, parts, rows)

    def _part(self, kernel: Frame, scope: Scope, keys: Keys, results: Pointer) -> None:
        problem, rows, stride = self.problem, scope.index(self.problem.rows), scope.index(self.row_stride)
        weights = kernel.scratch["weights"] + (0 - keys.begin)  # A key has its own place in it.
        for row in each(0, rows):
            self._copy(at_row(problem, scope, row), problem.query_term, kernel.scratch["queries"] + row * self.depth)
        for first in each(keys.begin, keys.end, self.lanes):
            self._score(kernel, scope, first, keys.end, weights + first)
        for row in each(0, rows):
            inner, own = at_row(problem, scope, row), weights + row * stride
            result = results + (row * self.result_width + self.columns)
            result[0] = keys.score(inner, lambda _, own=own: own, own)  # type: ignore[misc]
            result[1] = keys.exponentiate(inner, own, result[0], kernel.scratch["factor"])
        for top in each(0, rows, self.height):
            tile = [(top + k).min(rows - 1) for k in range(self.height)]
            for column in each(0, self.columns, self.vectors * self.lanes):
                places = [results + (row * self.result_width + column) for row in tile]
                self._mix(scope, keys, column, [weights + row * stride for row in tile], places)

    def _copy(self, scope: Scope, element: Term, destination: Pointer) -> None:
        for step in each(0, self.depth, self.lanes):
            inner = scope.vector(self.problem.step, step, self.lanes, is_whole=self.depth == self.problem.depth)
            (destination + step).store(inner.where_active(inner.value(element).spread(self.lanes), 0))

    def _score(self, kernel: Frame, scope: Scope, first: Reg, end: Reg, scores: Pointer) -> None:
        """For a vector of keys."""
        problem, keys = self.problem, kernel.scratch["keys"]
        for number in each(0, self.lanes):
            key = (first + number).min(end - 1)
            self._prefetch(scope, problem.key_term, key + _KEYS_AHEAD, problem.step)
            self._prefetch(scope, problem.value_term, key, problem.column)
            self._copy(scope.bind({problem.key: key}), problem.key_term, keys + number * self.depth)
        for row in each(0, scope.index(problem.rows)):
            totals = [Local(constant(0, FLOAT32, self.lanes)) for _ in range(self.lanes)]
            for step in each(0, self.depth, self.lanes):
                query = (kernel.scratch["queries"] + (row * self.depth + step)).load(self.lanes)
                for lane, total in enumerate(totals):
                    total.set((keys + (lane * self.depth + step)).load(self.lanes).fma(query, total.get()))
            (scores + row * scope.index(self.row_stride)).store(sum_each([total.get() for total in totals]))

    def _mix(self, scope: Scope, keys: Keys, column: Reg, weights: list[Pointer], places: list[Pointer]) -> None:
        problem, starts = self.problem, range(0, self.vectors * self.lanes, self.lanes)
        totals = [[Local(constant(0, FLOAT32, self.lanes)) for _ in starts] for _ in weights]
        for key in each(keys.begin, keys.end):
            self._prefetch(scope, problem.key_term, key + (keys.end - keys.begin), problem.step)  # Of the next part.
            inner = scope.bind({problem.key: key})
            values = [self._columns(inner, column + start).value(problem.value_term) for start in starts]
            for row, own in zip(weights, totals):
                weight = row[key]
                for value, total in zip(values, own):
                    total.set(value.fma(weight, total.get()))
        for place, own in zip(places, totals):
            for start, total in zip(starts, own):
                (place + start).store(total.get())

    def _merge(self, scope: Scope, first: Pointer, parts: Reg, rows: Reg) -> None:
        """One row's parts, into the first."""
        largest, total = Local(first[self.columns]), Local(first[self.columns + 1])
        for number in each(1, parts):
            part = first + number * rows * self.result_width
            both = largest.get().max(part[self.columns])
            kept, added = (expansions.exp_of_nonpositive(x - both) for x in (largest.get(), part[self.columns]))
            for column in each(0, self.columns, self.lanes):
                (first + column).store(
                    (first + column).load(self.lanes) * kept + (part + column).load(self.lanes) * added
                )
            total.set(total.get() * kept + part[self.columns + 1] * added)
            largest.set(both)
        factor = Keys(self.problem, constant(0), scope.index(self.problem.length), self.lanes).inverse(total.get())
        for column in each(0, self.columns, self.lanes):
            (first + column).store((first + column).load(self.lanes) * factor)
            self._columns(scope.bind(result=first), column).run([self.problem.epilogue])

    def _columns(self, scope: Scope, first: Reg) -> Scope:
        return scope.vector(self.problem.column, first, self.lanes, is_whole=self.columns == self.problem.columns)

    def _prefetch(self, scope: Scope, element: Term, key: Reg, along: Variable) -> None:
        for load in (term for term in terms.walk(element) if isinstance(term, Load)):
            start = scope.bind({self.problem.key: key, along: constant(0)}).pointer(load)
            for offset in range(0, dims.evaluate(along.extent, {}), LINE_BYTES // load.dtype.itemsize):
                (start + offset).prefetch(keep=2)

"""What a graph assumes about its free sizes."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from niello.ir import dims
from niello.ir.dims import Dim

Relation = Literal["==", "!=", "<="]
_TESTS = {"==": operator.eq, "!=": operator.ne, "<=": operator.le}


@dataclass(frozen=True)
class Guard:
    """A relation between two sizes, checked at dispatch."""

    left: Dim
    relation: Relation
    right: Dim

    def __str__(self) -> str:
        return f"{self.left} {self.relation} {self.right}"

    @property
    def free(self) -> frozenset[str]:
        return dims.free(self.left) | dims.free(self.right)

    def negated(self) -> Guard:
        if self.relation == "<=":
            return Guard(self.right + 1, "<=", self.left)
        return Guard(self.left, "!=" if self.relation == "==" else "==", self.right)

    def is_certain(self) -> bool:
        """Whether it holds for all sizes."""
        if self.relation == "==":
            return self.left == self.right
        if self.relation == "!=":
            return dims.at_most(self.left + 1, self.right) or dims.at_most(self.right + 1, self.left)
        return dims.at_most(self.left, self.right)

    def holds(self, sizes: Mapping[str, int]) -> bool:
        return bool(_TESTS[self.relation](dims.evaluate(self.left, sizes), dims.evaluate(self.right, sizes)))


class GuardError(Exception):
    """A graph was built on an assumption that these sizes break. The engine answers by building another."""

    def __init__(self, guard: Guard, sizes: Mapping[str, int]) -> None:
        super().__init__(f"{guard} does not hold for {dict(sizes)}")
        self.sizes = dict(sizes)


def check(guards: Iterable[Guard], sizes: Mapping[str, int]) -> None:
    """Check those guards whose sizes are all known."""
    for guard in guards:
        if guard.free <= sizes.keys() and not guard.holds(sizes):
            raise GuardError(guard, sizes)

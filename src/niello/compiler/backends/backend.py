"""What the compiler knows about one kind of device."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from niello.compiler.backends.solver import Solver
from niello.ir.graph import Graph
from niello.ir.signature import Signature
from niello.runtime.plan import Binary
from niello.runtime.target import Target


class Unlinked(NamedTuple):
    """A binary that lacks the routines that it calls. Kernels share them, so each is a task and an entry of its own."""

    binary: Binary
    routines: Mapping[str, bytes]  # By their descriptions. They are pickled, since their classes import MLIR.


class Backend:
    """`device` is that of the targets that it serves. The other hooks have defaults that do nothing."""

    device: ClassVar[str]
    # A module with `binary(generated, target)` and `listing(generated, target, stage)`, which a worker imports.
    # If `binary` may give an Unlinked, it also has `routine(pickled, target)`.
    codegen: ClassVar[str]
    # The generator of what runs its kernels on the device's threads, if the device has no such thing itself.
    launcher: ClassVar[str | None] = None

    def __init__(self, *solvers: Solver) -> None:
        self.solvers = list(solvers)  # In order of preference.

    def solver(self, name: str) -> Solver:
        return next(solver for solver in self.solvers if solver.name == name)

    def applicable(self, signature: Signature, target: Target) -> list[Solver]:
        return [solver for solver in self.solvers if solver.is_applicable(signature, target)]

    def match_patterns(self, graph: Graph) -> Graph:
        """Its passes that come before rows are narrowed and messages are sorted."""
        return graph

    def specialize(self, graph: Graph, target: Any) -> Graph:
        """Its passes that come last before fusion."""
        return graph

    def delegate(self, signature: Signature) -> Target | None:
        """Where a kernel runs that none of its solvers takes."""
        return None

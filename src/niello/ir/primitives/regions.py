"""Control flow. A region's bodies are graphs of their own, and each of its results is a node that selects one.

A body sees the free sizes of the graph around it. Everything else reaches it through its inputs.
"""

from __future__ import annotations

from dataclasses import dataclass

from niello.ir.dims import Shape
from niello.ir.dtypes import DType
from niello.ir.graph import Region
from niello.ir.node import Node, Primitive, Type


@dataclass(frozen=True)
class Switch(Region):
    """Runs the body that an int64 numbers, or the last if there is no such body."""

    updated: tuple[int, ...] = ()

    @property
    def successors(self) -> tuple[int, ...]:
        return self.updated


@dataclass(frozen=True)
class While(Region):
    """Runs its one body for as long as the condition holds.

    The body's outputs are the next condition, and then the state: the next values of its leading inputs. The
    shape of one may have sizes that the body measures from others.
    """

    @property
    def successors(self) -> tuple[int, ...]:
        return tuple(range(1, len(self.bodies[0].outputs)))


@dataclass(frozen=True)
class Result(Primitive):
    """One output of a switch's body, or one part of a loop's final state."""

    number: int
    dtype: DType
    shape: Shape
    is_in_memory = True

    def infer(self, *_: Node) -> Type:
        return self.dtype, self.shape

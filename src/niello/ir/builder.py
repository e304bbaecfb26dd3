"""How front ends and composites make a graph."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import numpy.typing as npt

from niello.errors import ShapeError
from niello.ir import dims, dtypes, folding, limits
from niello.ir.dims import Atom, Dim, Shape
from niello.ir.dtypes import Array, DType
from niello.ir.graph import Graph
from niello.ir.guards import Guard, Relation
from niello.ir.node import Node, Primitive
from niello.ir.operators import Operators
from niello.ir.primitives import Broadcast, Input, Iota, Map, Reshape, Slice
from niello.ir.scalar import ScalarOp
from niello.ir.specs import TensorSpec

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Value(Operators):
    """A node under construction. Its operators broadcast as NumPy's do, but never promote a type."""

    builder: Builder
    node: Node

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def rank(self) -> int:
        return self.node.rank

    @property
    def known(self) -> Array | None:
        """Its contents, if they are constants or symbolic sizes. Sizes come as an array of objects."""
        return folding.known_values(self.node)

    def then(self, op: Primitive, *others: Value) -> Value:
        return self.builder.apply(op, self, *others)

    def _apply(self, op: ScalarOp, *operands: Any) -> Value:
        return self.builder.map(op, *operands)


@dataclass(eq=False)
class Recording:
    """What was made for the body of a region. The `guards` are those on its own `measures`."""

    nodes: set[Node] = field(default_factory=set)
    measures: dict[str, Node] = field(default_factory=dict)
    guards: list[Guard] = field(default_factory=list)
    memo: dict[Hashable, Any] = field(default_factory=dict)
    is_trial: bool = False  # Only the types of its results are wanted.


class Builder:
    """Makes nodes, folds those whose operands are known, and records what had to be assumed about free sizes.

    Without `hints` it assumes the common case: sizes that meet are equal, and none is a broadcast 1. When a dispatch
    breaks such a guard, the graph is built again with that dispatch's sizes as hints, and then follows them.
    """

    def __init__(self, hints: Mapping[str, int] | None = None) -> None:
        self._hints = {} if hints is None else hints
        self._label = ""
        self.operations = 0  # Of the user's, so far.
        self._inputs: list[TensorSpec] = []
        self._guards: dict[Guard, None] = {}
        self._measures: dict[str, Node] = {}
        self._equalities: list[dict[Atom, Dim]] = []
        self._recordings = [Recording()]  # The graph's own, and one for each open body.

    @contextmanager
    def labelled(self, label: str) -> Iterator[None]:
        """Give the user's name for an operation to the nodes made inside."""
        self.operations += 1
        limits.check_operations(self.operations)
        outer, self._label = self._label, label
        try:
            yield
        finally:
            self._label = outer

    @property
    def is_on_trial(self) -> bool:
        return any(recording.is_trial for recording in self._recordings)

    @contextmanager
    def recording(self, is_trial: bool = False) -> Iterator[Recording]:
        """Set aside what is made inside, for the body of a region."""
        self._recordings.append(recording := Recording(is_trial=is_trial))
        try:
            yield recording
        finally:
            self._recordings.pop()
        recording.guards += [guard for guard in self._guards if guard.free & recording.measures.keys()]

    def input(self, name: str, dtype: npt.DTypeLike, shape: Sequence[Dim | str]) -> Value:
        extents = tuple(dims.size(extent) if isinstance(extent, str) else extent for extent in shape)
        limits.check_shape(extents)
        spec = TensorSpec(name, dtypes.storable(dtype), extents)
        self._inputs.append(spec)
        return Value(self, Node.of(Input(name, spec.dtype, extents)))

    def constant(self, values: npt.ArrayLike, dtype: npt.DTypeLike | None = None) -> Value:
        """The graph keeps the array itself, so the caller must not change it afterwards."""
        with np.errstate(over="ignore"):
            array = np.asarray(values, dtype)
        dtypes.storable(array.dtype)
        limits.check_shape(array.shape)
        return Value(self, folding.constant(array))

    def sizes(self, values: Dim | Sequence[Dim] | Array) -> Value:
        """Sizes as an int64 tensor."""
        return Value(self, folding.sizes(np.array(values, object), self._label))

    def iota(self, shape: Sequence[Dim], axis: int = 0) -> Value:
        return self.apply(Iota(tuple(shape), axis))

    def apply(self, op: Primitive, *operands: Value) -> Value:
        """Add a primitive. Its operands' shapes must already fit it."""
        node = Node.of(op, *(operand.node for operand in operands), label=self._label)
        limits.check_shape(node.shape)
        # An iota says more as it is than as the numbers that it stands for.
        node = node if isinstance(op, Iota) or folding.widens_weights(node) else self._fold(node)
        if len(self._recordings) > 1:
            self._recordings[-1].nodes.add(node)
        return Value(self, node)

    def map(self, op: ScalarOp, *operands: Value | dtypes.Number) -> Value:
        """Apply a scalar operation with broadcasting. Python numbers take the type of the last value."""
        dtype = [operand.dtype for operand in operands if isinstance(operand, Value)][-1]
        values = [operand if isinstance(operand, Value) else self.constant(operand, dtype) for operand in operands]
        op.result_type(*(value.dtype for value in values))
        shape = self.broadcast_shapes(*(value.shape for value in values))
        return self.apply(Map(op), *(self.broadcast(value, shape) for value in values))

    def measure(self, value: Value) -> Dim:
        """A size equal to an int64 scalar, which may not be negative. If it depends on data, a stage ends here."""
        if (known := value.known) is not None:
            size: Dim = known.item()
            return size
        name = f"#{len(self._measures)}"
        self._measures[name] = self._recordings[-1].measures[name] = value.node
        return dims.size(name)

    def once(self, function: Callable[..., T], *arguments: Hashable) -> T:
        """One result for all calls with these arguments, so that the layers of a model share what it measures."""
        memo, key = self._recordings[-1].memo, (function, *arguments)
        if key not in memo:
            memo[key] = function(*arguments)
        result: T = memo[key]
        return result

    def is_measured_in_body(self, name: str) -> bool:
        """If so, the size may be another in each round, and no guard can settle a question about it."""
        return name in self._measures and name not in self._recordings[0].measures

    def decide(self, left: Dim, relation: Relation, right: Dim, *, likely: bool = True) -> bool:
        """Whether a relation between sizes holds. If that depends on the sizes, the answer becomes a guard."""
        guard = Guard(self.resolve(left), relation, self.resolve(right))
        if guard.is_certain() or guard in self._guards:
            return True
        if guard.negated().is_certain() or guard.negated() in self._guards:
            return False
        holds = guard.holds(self._hints) if guard.free <= self._hints.keys() else likely
        self._assume(guard if holds else guard.negated())
        return holds

    def require(self, left: Dim, relation: Relation, right: Dim, problem: str) -> None:
        """Raise a ShapeError that tells of `problem` unless the relation holds, now or at dispatch."""
        if not self.decide(left, relation, right):
            raise self._shape_error(problem, left, right)

    def resolve(self, dim: Dim) -> Dim:
        """`dim` in the simplest terms that the guards so far allow."""
        for equality in self._equalities:
            dim = dims.substitute(dim, equality)
        return dim

    def broadcast_shapes(self, *shapes: Shape) -> Shape:
        rank = max(map(len, shapes))
        result: list[Dim] = [1] * rank
        for shape in shapes:
            for axis, extent in enumerate(shape, rank - len(shape)):
                so_far = result[axis]
                if extent in (1, so_far):
                    continue
                if so_far == 1 or self.decide(so_far, "==", extent):
                    result[axis] = self.resolve(extent)
                elif self.decide(so_far, "==", 1):
                    result[axis] = extent
                elif not self.decide(extent, "==", 1):
                    listed = " and ".join(str(list(shape)) for shape in shapes)
                    raise self._shape_error(f"shapes {listed} do not broadcast", so_far, extent)
        return tuple(result)

    def broadcast(self, value: Value, shape: Shape) -> Value:
        """Stretch `value` to `shape`, which stays as it is."""
        if value.shape == shape:
            return value
        problem = f"shape {list(value.shape)} does not broadcast to {list(shape)}"
        if value.rank > len(shape):
            raise ShapeError(problem)
        if value.rank < len(shape):
            value = value.then(Reshape((1,) * (len(shape) - value.rank) + value.shape))
        kept: list[Dim] = []
        for extent, wanted in zip(value.shape, shape):
            stretches = extent == 1 or not self.decide(extent, "==", wanted)
            if stretches and not self.decide(extent, "==", 1):
                raise self._shape_error(problem, extent, wanted)
            kept.append(1 if stretches else wanted)
        value = self.conform(value, tuple(kept), problem)
        return value if value.shape == shape else value.then(Broadcast(shape))

    def conform(self, value: Value, shape: Shape, problem: str) -> Value:
        """`value` with its shape spelled as `shape`, which must be equal to it."""
        if value.shape == shape:
            return value
        if value.rank != len(shape):
            raise ShapeError(problem)
        for extent, wanted in zip(value.shape, shape):
            self.require(extent, "==", wanted, problem)
        return value.then(Slice((0,) * value.rank, (1,) * value.rank, shape))

    def finish(self, outputs: Mapping[str, Value]) -> Graph:
        nodes = {name: value.node for name, value in outputs.items()}
        graph = Graph(tuple(self._inputs), nodes, tuple(self._guards), dict(self._recordings[0].measures))
        return graph.map_nodes(lambda node: node.map_sizes(self.resolve)) if self._equalities else graph

    def _fold(self, node: Node) -> Node:
        operands = [(folding.fold(x) or x) if isinstance(x.op, Iota) else x for x in node.inputs]
        return folding.fold(node.with_inputs(operands)) or node

    def _assume(self, guard: Guard) -> None:
        self._guards[guard] = None
        # A measured size is not known until its stage has run, so it can neither replace another nor be replaced.
        if guard.relation != "==" or guard.free & self._measures.keys():
            return
        shared = dims.common_terms(guard.left, guard.right)
        left, right = guard.left - shared, guard.right - shared
        for old, new in sorted([(right, left), (left, right)], key=_plainest_replacement):
            atom = dims.as_atom(old)
            is_circular = isinstance(atom, dims.Symbol) and atom.name in dims.free(new)
            if atom is not None and not is_circular and atom.text not in str(new).split():
                self._equalities.append({atom: new})
                return

    def _shape_error(self, problem: str, *culprits: Dim) -> ShapeError:
        names = sorted(frozenset().union(*map(dims.free, culprits)) & self._hints.keys())
        given = ", ".join(f"{name} = {self._hints[name]}" for name in names)
        return ShapeError(f"{problem} when {given}" if given else problem)


def _plainest_replacement(pair: tuple[Dim, Dim]) -> bool:
    """Sorts a compound before a symbol as the side to be replaced."""
    return not isinstance(dims.as_atom(pair[0]), dims.Compound)

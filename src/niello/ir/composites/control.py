"""Branches and loops. A body is a Python function, which may use any value from around it.

What the function makes becomes the body's graph. What it only uses is computed outside, and handed in.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from niello.errors import DataTypeError, ShapeError, UnsupportedError
from niello.ir import dims, folding
from niello.ir.builder import Builder, Recording, Value
from niello.ir.composites import shapes
from niello.ir.composites.elementwise import cast
from niello.ir.dims import Dim, Shape
from niello.ir.dtypes import BOOL, INT64, DType, is_float
from niello.ir.graph import Graph, in_order
from niello.ir.node import Node
from niello.ir.primitives import Broadcast, Input, Result, Switch, While
from niello.ir.specs import TensorSpec

Branch = Callable[[], Sequence[Value]]
LoopBody = Callable[[list[Value]], tuple[Value, Sequence[Value]]]
Axis = tuple[int, int]  # Of one part of a loop's state: the part's number, and the axis.


def if_else(condition: Value, then: Branch, otherwise: Branch) -> list[Value]:
    return switch(_condition(condition), [otherwise, then])


def switch(index: Value, branches: Sequence[Branch]) -> list[Value]:
    """The results of the branch that `index` numbers, or of the last if there is no such branch."""
    builder, index = index.builder, shapes.reshape(index, ())
    if is_float(index.dtype):
        raise DataTypeError(f"a branch is chosen by an integer or a bool, not by {index.dtype}")
    if (known := index.known) is not None and known.dtype != object:
        return list(branches[int(known) if 0 <= int(known) < len(branches) else -1]())
    bodies: list[_Body] = []
    first: Sequence[Value] = ()
    for branch in branches:
        with builder.recording() as recording:
            results = _alike(branch(), first, "the branches") if bodies else (first := branch())
        if any(dims.free(extent) & recording.measures.keys() for result in results for extent in result.shape):
            raise UnsupportedError("the shape of a branch's result may not depend on data inside the branch")
        bodies.append(_Body(recording, [result.node for result in results], {}))
    captured = list(dict.fromkeys(node for body in bodies for node in body.outer_nodes()))
    region = cast(index, INT64).then(
        Switch(tuple(body.graph(captured) for body in bodies)), *(Value(builder, x) for x in captured)
    )
    return [region.then(Result(number, x.dtype, x.shape)) for number, x in enumerate(first)]


def while_loop(condition: Value, state: Sequence[Value], step: LoopBody, varying: Collection[Axis] = ()) -> list[Value]:
    """The final state. `condition` says whether to start; `step` gives whether to go on, and the next state.

    Only along the `varying` axes may the state change its shape. Their extents are carried too, and measured.
    """
    builder, condition, count, axes = condition.builder, _condition(condition), len(state), sorted(varying)
    if condition.known is not None and not condition.known:
        return list(state)
    state = [*state, *(builder.sizes(state[k].shape[axis]) for k, axis in axes)]

    def shapes_with(extents: Sequence[Dim]) -> list[Shape]:
        known = dict(zip(axes, extents))
        return [tuple(known.get((k, a), extent) for a, extent in enumerate(x.shape)) for k, x in enumerate(state)]

    with builder.recording() as recording:
        extents = [placeholder(builder, INT64, ()) for _ in axes]
        current_shapes = shapes_with(list(map(builder.measure, extents)))
        current = [*(placeholder(builder, x.dtype, shape) for x, shape in zip(state[:count], current_shapes)), *extents]
        again, following = step(current[:count])
        is_comparable = [x.rank for x in following] == [x.rank for x in state[:count]]
        next_extents = [(following if is_comparable else current)[k].shape[axis] for k, axis in axes]
        models = [placeholder(builder, x.dtype, shape) for x, shape in zip(state[:count], shapes_with(next_extents))]
        following = [*_alike(following, models, "a loop's state and its next state"), *map(builder.sizes, next_extents)]
        again = _condition(again)
    # What never changes is no part of the state, so a constant among it is still packed ahead of time.
    changing = [k for k, x in enumerate(current) if following[k].node is not x.node or k in dict(axes)]
    fixed = {current[k].node: state[k].node for k in range(len(state)) if k not in changing}
    body = _Body(recording, [again.node, *(following[k].node for k in changing)], fixed)
    own = [current[k].node for k in changing]
    captured = [node for node in body.outer_nodes() if node not in own]
    operands = [*(state[k] for k in changing), *(Value(builder, node) for node in captured)]
    region = condition.then(While((body.graph([*own, *captured]),)), *operands)

    def final(k: int, shape: Shape) -> Value:
        return region.then(Result(changing.index(k), state[k].dtype, shape)) if k in changing else state[k]

    final_shapes = shapes_with([builder.measure(final(k, ())) for k in range(count, len(state))])
    return [final(k, final_shapes[k]) for k in range(count)]


def placeholder(builder: Builder, dtype: DType, shape: Shape) -> Value:
    """A value of which only the type is known."""
    return Value(builder, Node.of(Input("placeholder", dtype, shape)))


@dataclass(frozen=True)
class _Body:
    """As a container, it holds the nodes that are computed outside it. `aliases` stand for other nodes."""

    recording: Recording
    results: Sequence[Node]
    aliases: Mapping[Node, Node]

    def __contains__(self, node: object) -> bool:
        assert isinstance(node, Node)
        # Constants and broadcasts are cheaper to make again than to hand in.
        is_free = isinstance(node.op, Broadcast) or not (node.inputs or isinstance(node.op, Input))
        return not is_free and node not in self.recording.nodes and not folding.is_stored_weight(node)

    def outer_nodes(self) -> list[Node]:
        return [node for node in self._order() if node in self and node not in self.aliases]

    def graph(self, parameters: Sequence[Node]) -> Graph:
        specs = tuple(TensorSpec(f"argument{k}", node.dtype, node.shape) for k, node in enumerate(parameters))
        new = {node: Node.of(Input(spec.name, spec.dtype, spec.shape)) for node, spec in zip(parameters, specs)}
        for node in self._order():
            if node in self.aliases:
                new[node] = new[self.aliases[node]]
            elif node not in new:
                new[node] = node.with_inputs([new[operand] for operand in node.inputs])
        outputs = {f"result{k}": new[node] for k, node in enumerate(self.results)}
        measures = {name: new[node] for name, node in self.recording.measures.items()}
        return Graph(specs, outputs, tuple(self.recording.guards), measures)

    def _order(self) -> list[Node]:
        roots = [*self.recording.measures.values(), *self.results]
        meant = [self.aliases[node] for node in in_order(roots, stop=self) if node in self.aliases]
        return in_order([*meant, *roots], stop=self)


def _condition(value: Value) -> Value:
    if value.dtype != BOOL:
        raise DataTypeError(f"a condition must be bool, not {value.dtype}")
    return shapes.reshape(value, ())


def _alike(values: Sequence[Value], models: Sequence[Value], what: str) -> list[Value]:
    """`values`, which must have the types and shapes of `models`."""
    listed = (", ".join(f"{x.dtype}{list(x.shape)}" for x in group) for group in (models, values))
    problem = "{} must agree, but are ({}) and ({})".format(what, *listed)
    if len(values) != len(models):
        raise ShapeError(problem)
    if any(value.dtype != model.dtype for value, model in zip(values, models)):
        raise DataTypeError(problem)
    return [value.builder.conform(value, model.shape, problem) for value, model in zip(values, models)]

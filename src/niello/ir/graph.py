"""A whole graph, and the walks over it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from niello.ir.dims import Dim
from niello.ir.dtypes import BOOL, DType
from niello.ir.guards import Guard
from niello.ir.node import Node, Primitive, Type
from niello.ir.printing import format_nodes
from niello.ir.specs import TensorSpec
from niello.locks import cached_property


@dataclass(frozen=True)
class Append:
    """An input that lies in a longer buffer, whose extent along `axis` is the free size `room`.

    The output that updates it is that whole buffer, of which `length` is then in use.
    """

    input: str
    axis: int
    length: Dim

    @cached_property
    def room(self) -> str:
        return f"#room of {self.input}"


@dataclass(frozen=True, eq=False)
class Graph:
    """`inputs` are as the user declared them; the nodes may know more about their sizes, thanks to `guards`.

    `measures` names the sizes that depend on data: each is the value of a scalar int64 node.
    """

    inputs: tuple[TensorSpec, ...]
    outputs: Mapping[str, Node]
    guards: tuple[Guard, ...] = ()
    measures: Mapping[str, Node] = field(default_factory=dict)
    allows_bfloat16: bool = False  # Whether its products may round their operands.
    updates: Mapping[str, str] = field(default_factory=dict)  # Inputs that it may overwrite, and their successors.
    appends: tuple[Append, ...] = ()
    is_repeated: bool = False  # Whether it is inside a loop.
    coded: tuple[tuple[str, DType], ...] = ()  # Inputs and outputs whose bytes are the codes of another type.
    notes: str = ""  # What its front end wants to know of it when only the plan is at hand.

    @property
    def results(self) -> list[Node]:
        """The nodes that must be computed. Measures come first, in the order in which they were made."""
        return [*self.measures.values(), *self.outputs.values()]

    @cached_property
    def nodes(self) -> list[Node]:
        return in_order(self.results)

    @cached_property
    def users(self) -> Mapping[Node, list[Node]]:
        found = defaultdict(list)
        for node in self.nodes:
            for operand in dict.fromkeys(node.inputs):
                found[operand].append(node)
        return found

    @cached_property
    def regions(self) -> Mapping[Node, Region]:
        return {node: node.op for node in self.nodes if isinstance(node.op, Region)}

    @property
    def stored(self) -> list[Node]:
        """The nodes that must be in memory: the results, and what is handed to a region."""
        return [*self.results, *(operand for node in self.regions for operand in node.inputs)]

    def map_sizes(self, function: Callable[[Dim], Dim]) -> Graph:
        """This graph with `function` applied to the sizes of its nodes and of its inputs."""
        inputs = tuple(replace(spec, shape=tuple(map(function, spec.shape))) for spec in self.inputs)
        appends = tuple(replace(append, length=function(append.length)) for append in self.appends)
        return replace(self.map_nodes(lambda node: node.map_sizes(function)), inputs=inputs, appends=appends)

    def map_nodes(self, function: Callable[[Node], Node]) -> Graph:
        """Replace each node, operands first. `function` gets it with its operands already replaced."""
        new = map_nodes(self.nodes, function)
        outputs = {name: new[node] for name, node in self.outputs.items()}
        return replace(self, outputs=outputs, measures={name: new[node] for name, node in self.measures.items()})

    def __str__(self) -> str:
        lines, names = format_nodes(self.nodes, labels=True)
        lines = [f"guard {guard}" for guard in self.guards] + lines
        lines += [f"size {name} = {names[node]}" for name, node in self.measures.items()]
        return "\n".join(lines + [f"output {name!r} = {names[node]}" for name, node in self.outputs.items()])


@dataclass(frozen=True)
class Region(Primitive):
    """The first operand is a scalar that steers it, and the others are the inputs of each body. It ends a stage."""

    bodies: tuple[Graph, ...]

    @property
    def successors(self) -> tuple[int, ...]:
        """For each of the bodies' leading inputs that it may overwrite, the output that is its next value."""
        return ()

    @property
    def state_count(self) -> int:
        return len(self.successors)

    @property
    def nested(self) -> tuple[Graph, ...]:
        return self.bodies

    def describe(self) -> list[str]:
        return [type(self).__name__.lower()]

    def infer(self, *_: Node) -> Type:
        return BOOL, (0,)  # It has no elements of its own.

    def map_sizes(self, function: Callable[[Dim], Dim]) -> Self:
        return replace(self, bodies=tuple(body.map_sizes(function) for body in self.bodies))


def in_order(results: Iterable[Node], stop: Container[Node] = ()) -> list[Node]:
    """`results` and all that they depend on, operands first. The operands of nodes in `stop` are left out."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(node, False) for node in reversed(list(results))]  # Models are too deep for recursion.
    while stack:
        node, expanded = stack.pop()
        if expanded:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if node not in stop:
                stack += [(operand, False) for operand in reversed(node.inputs)]
    return order


def map_nodes(order: Iterable[Node], function: Callable[[Node], Node]) -> dict[Node, Node]:
    new: dict[Node, Node] = {}
    for node in order:
        new[node] = function(node.with_inputs([new[operand] for operand in node.inputs]))
    return new

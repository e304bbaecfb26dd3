"""Walks a functional ATen graph and converts each node."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import fx

from niello.errors import NielloError, UnsupportedError, blaming
from niello.ir import dims
from niello.ir.builder import Builder, Value
from niello.ir.composites import shapes
from niello.ir.composites.elementwise import cast
from niello.ir.dims import Dim
from niello.ir.dtypes import BOOL, FLOAT64, INT64, DType
from niello.ir.node import Node
from niello.torch import numbers, tensors
from niello.torch.arguments import bind
from niello.torch.aten_call import AtenCall, Operand
from niello.torch.operators import converter_for, takes_as_data


class Size(NamedTuple):
    """A symbolic integer, in PyTorch's spelling, and its value when it was traced."""

    name: str
    hint: int | None


@dataclass(frozen=True)
class Example:
    """All that converting asks of a traced tensor. A saved graph has these in their place."""

    dtype: torch.dtype
    shape: tuple[int | Size, ...]

    @property
    def ndim(self) -> int:
        return len(self.shape)


def size_of(traced: int | torch.SymInt | Size) -> int | Size:
    if isinstance(traced, int | Size):
        return traced
    node = traced.node
    return int(node.expr) if node.expr.is_number else Size(str(node.expr), int(node.hint) if node.has_hint() else None)


def example_of(node: fx.Node) -> Any:
    """What `node` gave when it was traced: tensors without data, and symbolic numbers."""
    return node.meta.get("val")


def is_tensor(node: fx.Node) -> bool:
    return isinstance(example_of(node), torch.Tensor | Example)


def held_by(node: fx.Node) -> Any:
    """What a `get_attr` node names: a tensor, or the graph of a body. A saved graph has that as its example."""
    if isinstance(example := example_of(node), fx.Graph):
        return example
    held = operator.attrgetter(str(node.target))(node.graph.owning_module)
    return held.graph if isinstance(held, fx.GraphModule) else held


def number_type(example: Any) -> DType:
    """The type in which a Python number is passed to a model or from it."""
    return FLOAT64 if isinstance(example, float | torch.SymFloat) else INT64


def name_of(node: fx.Node) -> str:
    return str(node.target) if hasattr(node.target, "_schema") else getattr(node.target, "__name__", node.name)


class Importer:
    """`values` has the counterpart of each node that has been fed or converted."""

    def __init__(self, hints: Mapping[str, int]) -> None:
        self._hints = dict(hints)
        self.builder = Builder(self._hints)
        self.values: dict[fx.Node, Any] = {}
        self.updated: set[Node] = set()  # The inputs that may be written in place.
        self.culprit: fx.Node | None = None  # Of the last error: the node itself, or one in its body.
        self._sizes: dict[str, Dim] = {}  # By PyTorch's spelling.
        self._selections: dict[Value, Value] = {}
        self._measured: dict[Value, Dim | bool] = {}  # So that a number is one size wherever it is settled.
        self._depth = 0  # How many bodies are being converted.
        self._is_repeated = False

    def feed_tensor(self, node: fx.Node, order: tuple[int, ...] | None = None) -> None:
        """Make `node` an input, which arrives with its axes in that order."""
        example = example_of(node)
        tensors.check_supported(example)
        order = order or tuple(range(example.ndim))
        shape = [self._free_size(example.shape[axis]) for axis in order]
        fed = self.builder.input(node.name, tensors.NUMPY_TYPES[example.dtype], shape)
        self.values[node] = shapes.transpose(fed, tensors.inverse(order))

    def feed_size(self, node: fx.Node) -> None:
        """Make `node` the length of an input without elements, unless the shapes fed so far tell its value."""
        if self._known_size(example_of(node)) is None:
            self.builder.input(node.name, BOOL, [self._free_size(example_of(node)), 0])

    def fix_sizes(self, traced: Iterable[Any]) -> None:
        """Assume that those of them that were fed keep the values that they have now."""
        for size in map(size_of, traced):
            if isinstance(size, Size) and size.name in self._sizes and size.name in self._hints:
                self.builder.decide(self._sizes[size.name], "==", self._hints[size.name])

    def feed_number(self, node: fx.Node) -> None:
        """Make `node` an input, unless the shapes fed so far tell its value."""
        example = example_of(node)
        if isinstance(example, torch.SymInt | Size) and (size := self._known_size(example)) is not None:
            self.values[node] = size
            return
        if not isinstance(example, torch.SymInt | Size | torch.SymFloat | torch.SymBool | int | float):
            raise UnsupportedError(f"a {type(example).__name__} is not supported as an operand")
        number: Any = self.builder.input(node.name, number_type(example), ())
        if isinstance(example, torch.SymBool | bool):
            number = self.builder.decide(self.builder.measure(number), "!=", 0)
        elif number.dtype == INT64:
            number = shapes.signed_size(number)
        self.values[node] = number

    def convert_all(self, graph: fx.Graph) -> None:
        """Convert a graph whose tensors have been fed."""
        for node in graph.nodes:
            if node.op not in ("placeholder", "output"):
                self.convert(node)
            elif node.users and node not in self.values:
                self.feed_number(node)

    def convert(self, node: fx.Node) -> None:
        """Errors name the operator."""
        self.culprit = None
        try:
            with blaming(name_of(node)), self.builder.labelled(_label(node)):
                self.values[node] = self._converted(node)
        except NielloError:
            self.culprit = self.culprit or node
            raise

    def result(self, node: fx.Node) -> Value:
        """The counterpart of `node` as a tensor, also if it is a number."""
        value = self.values[node]
        return self.builder.sizes(value) if isinstance(value, bool) else numbers.as_data(self.builder, value)

    def convert_body(self, graph: fx.Graph, operands: Sequence[Operand], is_repeated: bool) -> list[Value]:
        outer = self._selections, self._measured, self._depth, self._is_repeated
        # What a body selects or measures is not known outside it.
        self._selections, self._measured, self._depth = dict(self._selections), dict(self._measured), self._depth + 1
        self._is_repeated |= is_repeated
        try:
            self.values.update(zip(graph.find_nodes(op="placeholder"), operands, strict=True))
            self.convert_all(graph)
        finally:
            self._selections, self._measured, self._depth, self._is_repeated = outer
        results = fx.node.map_arg(_results(graph), self.values.__getitem__)
        if None in results:
            raise UnsupportedError("a body that gives None is not supported")
        return [numbers.as_data(self.builder, result) for result in results]

    def _known_size(self, traced: Any) -> Dim | None:
        size = size_of(traced)
        return size if isinstance(size, int) else self._sizes.get(size.name)

    def _free_size(self, traced: Any) -> Dim:
        if isinstance(size := size_of(traced), int):
            return size
        if size.hint is not None:
            self._hints.setdefault(size.name, size.hint)
        return self._sizes.setdefault(size.name, dims.size(size.name))

    def _converted(self, node: fx.Node) -> Any:
        example, target = example_of(node), node.target
        if node.op == "get_attr":
            if isinstance(held := held_by(node), fx.Graph):
                return _Body(self, held)
            if not isinstance(held, torch.Tensor):
                raise UnsupportedError(f"a {type(held).__name__} is not supported as an operand")
            tensors.check_supported(held)
            return self.builder.constant(tensors.shared(held))
        tensors.check_supported([example, *map(example_of, node.all_input_nodes)])
        if target is not operator.getitem and (converter := converter_for(target)) is None:
            raise UnsupportedError("the operator is not supported")
        if any(operand not in self.values for operand in node.all_input_nodes):
            raise UnsupportedError("it has an operand that is neither a tensor nor a number")
        arguments = [
            fx.node.map_arg(argument, self.values.__getitem__ if takes_as_data(target, position) else self._settled)
            for position, argument in enumerate(node.args)
        ]
        if target is operator.getitem:
            return arguments[0][arguments[1]]
        assert converter is not None
        named: Any = fx.node.map_arg(node.kwargs, self._settled)
        arguments, others, defaults = bind(converter, getattr(target, "_schema", None), arguments, named)
        steers = _is_whole_number(node) and numbers.only_steers(node, self._depth > 0)
        call = AtenCall(
            self.builder, others, defaults, example, self._selections, self.updated, self._is_repeated, steers
        )
        results = converter(call, *arguments)
        call.disregard("layout", "device", "memory_format")  # The example shows what came of these.
        call.refuse_unread()
        if not isinstance(results, list | tuple):
            return _typed(results, example)
        for user in node.users:
            if user.users and results[user.args[1]] is None:
                raise UnsupportedError(f"its result number {user.args[1]} is not supported")
        return list(map(_typed, results, example))

    def _settled(self, node: fx.Node) -> Any:
        value = self.values[node]
        if not isinstance(value, Value) or not _is_whole_number(node):
            return value
        if value not in self._measured:
            self._measured[value] = numbers.settled(value, self._is_repeated)
        return self._measured[value]


@dataclass(frozen=True)
class _Body:
    importer: Importer
    graph: fx.Graph

    @property
    def shapes(self) -> list[Any]:
        tensors = [x for x in _results(self.graph) if isinstance(x, fx.Node) and is_tensor(x)]
        return [list(map(size_of, example_of(x).shape)) for x in tensors]

    def __call__(self, operands: Sequence[Operand], is_repeated: bool = False) -> list[Value]:
        return self.importer.convert_body(self.graph, operands, is_repeated)


def _results(graph: fx.Graph) -> list[Any]:
    results = graph.output_node().args[0]
    return list(results) if isinstance(results, list | tuple) else [results]


def _is_whole_number(node: fx.Node) -> bool:
    return isinstance(example_of(node), int | Size | torch.SymInt | torch.SymBool)


def _typed(result: Any, example: Any) -> Any:
    if isinstance(result, Value) and isinstance(example, torch.Tensor | Example):
        return cast(result, tensors.NUMPY_TYPES[example.dtype])
    return result


def module_of(node: fx.Node) -> str:
    """The path of the innermost module that called it."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    return str(next(reversed(stack.values()), ("", None))[0])


def _label(node: fx.Node) -> str:
    path = module_of(node)
    # Dynamo spells a path as the expression that reaches the module from the frame's locals.
    names = [
        name for name in re.findall(r"\w+", re.sub(r"L\['\w+'\]", "", path)) if name not in ("_modules", "getattr")
    ]
    return f"{'.'.join(names)}/{node.name}" if names else node.name

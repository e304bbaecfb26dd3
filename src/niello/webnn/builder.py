"""Building a graph by hand."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, overload

import numpy as np

from niello.engine.model.plans import Planner
from niello.engine.model.variants import Variants
from niello.errors import ArgumentError, InvalidStateError, ShapeError
from niello.ir import dims
from niello.ir.builder import Builder, Value
from niello.ir.dims import Dim
from niello.ir.dtypes import Array
from niello.ir.graph import Graph
from niello.webnn import arguments, descriptors, recording
from niello.webnn.context import MLContext
from niello.webnn.descriptors import DataType
from niello.webnn.graph import MLGraph
from niello.webnn.operand import MLOperand
from niello.webnn.operators.elementwise import ElementwiseOperators
from niello.webnn.operators.images import ImageOperators
from niello.webnn.operators.movement import MovementOperators
from niello.webnn.operators.recurrent import RecurrentOperators
from niello.webnn.operators.reductions import ReductionOperators
from niello.webnn.tensor import MLTensor


class MLGraphBuilder(ElementwiseOperators, ReductionOperators, ImageOperators, MovementOperators, RecurrentOperators):
    """Makes one graph for `context`: declare inputs and constants, apply operators, and `build`.

    Each operator checks its arguments at once. Its `label` names it in errors and in `niello.trace`.
    """

    def __init__(self, context: MLContext) -> None:
        if not isinstance(context, MLContext):
            raise ArgumentError(f"a builder needs an MLContext, not {type(context).__name__}")
        context._check_alive()
        self._context = context
        self._ir = Builder()
        self._named_sizes = {}
        self._inputs: dict[str, MLOperand] = {}
        self._has_built = False

    def input(self, name: str, data_type: DataType, shape: Sequence[int | str]) -> MLOperand:
        """A value that is fed at each dispatch. A dimension may be a name such as "batch", and then takes any size."""
        self._check_open()
        if arguments.name("an input", name) in self._inputs:
            raise ArgumentError(f"there is already an input {name!r}")
        dtype = descriptors.to_dtype(data_type)
        extents = [
            extent if isinstance(extent, str) and extent.isidentifier() else _fixed_dimension(name, extent)
            for extent in arguments.items("shape", shape)
        ]
        descriptors.check_size([dims.size(x) if isinstance(x, str) else x for x in extents], dtype)
        value = self._ir.input(name, dtype, extents)
        self._admit(value)
        self._inputs[name] = MLOperand(value)
        return self._inputs[name]

    @overload
    def constant(self, data: DataType, value: float) -> MLOperand: ...

    @overload
    def constant(self, *, data_type: DataType, value: float) -> MLOperand: ...

    @overload
    def constant(
        self, data: Any, *, data_type: DataType | None = None, shape: Sequence[int] | None = None
    ) -> MLOperand: ...

    def constant(self, data: Any = None, value: Any = None, *, data_type: Any = None, shape: Any = None) -> MLOperand:
        """A value that is fixed in the graph. The data is copied.

        `constant(array)` has the array's type and shape, and `constant(raw, data_type=..., shape=...)` reads bytes or a
        list. `constant("float32", 1.5)` is a scalar. `constant(tensor)` takes one from `create_constant_tensor`.
        """
        self._check_open()
        array: Array
        if isinstance(data, MLTensor):
            array = data._constant_for(self._context)
        elif isinstance(data, str) or value is not None:
            dtype = descriptors.to_dtype(data_type if data is None else data)
            array = np.array(arguments.number("value", value, dtype), dtype)
        else:
            array = descriptors.described_contents(data, data_type, shape).copy()
        return MLOperand(self._ir.constant(array))

    def build(self, outputs: Mapping[str, MLOperand], *, label: str = "") -> MLGraph:
        """Compile the graph that computes `outputs` from the inputs that they depend on. That finishes the builder.

        `label` names the graph in errors.
        """
        self._check_open()
        if not isinstance(outputs, Mapping) or not outputs:
            raise ArgumentError(f"build needs a map of at least one name to an operand, not {outputs!r}")
        for name, operand in outputs.items():
            self._own(f"output {arguments.name('an output', name)!r}", operand)
            if operand._step is None:
                raise ArgumentError(f"output {name!r} is an input or a constant itself; pass it through identity")
        sources, steps = recording.history(outputs.values())
        inputs = {name: operand for name, operand in self._inputs.items() if operand in sources}
        source: _Fixed | _Recorded
        if self._named_sizes:
            constants = sources.difference(inputs.values())
            source = _Recorded(self._context, inputs, constants, steps, dict(outputs), self._named_sizes)
        else:
            graph = self._ir.finish({name: operand._value for name, operand in outputs.items()})
            source = _Fixed(replace(graph, inputs=tuple(spec for spec in graph.inputs if spec.name in inputs)))
        device = self._context._timeline.device
        built = MLGraph(self._context, Variants(Planner(source, device.target), device), label)
        self._has_built = True
        return built

    def _check_open(self) -> None:
        self._context._check_alive()
        if self._has_built:
            raise InvalidStateError("this builder has built its graph; make another MLGraphBuilder")


def _fixed_dimension(name: str, extent: Any) -> int:
    return arguments.whole(f"a dimension of input {name!r}, unless it is an identifier,", extent, least=1)


class _Fixed:
    """A graph with no named dimension. It needs only one plan, which has its own packed copy of the weights."""

    path = None

    def __init__(self, graph: Graph) -> None:
        self._unread = [graph]

    def read(self, hints: Mapping[str, int]) -> tuple[Graph, Sequence[Path]]:
        return self._unread.pop(), ()


@dataclass(frozen=True)
class _Recorded:
    """Even the first plan is built from the record, so that calls which failed or lead nowhere leave no guards."""

    context: MLContext
    inputs: Mapping[str, MLOperand]
    constants: Collection[MLOperand]
    steps: Sequence[recording.Step]
    outputs: Mapping[str, MLOperand]
    named_sizes: Mapping[str, Dim]
    path = None

    def read(self, hints: Mapping[str, int]) -> tuple[Graph, Sequence[Path]]:
        builder = MLGraphBuilder(self.context)
        builder._ir = Builder(hints)
        sources = {old: MLOperand(Value(builder._ir, old._value.node)) for old in self.constants}
        sources |= {old: builder.input(name, old.data_type, old.shape) for name, old in self.inputs.items()}
        fed = set(builder._named_sizes)
        builder._named_sizes |= {text: size for text, size in self.named_sizes.items() if dims.free(size) <= fed}
        try:
            translate = recording.repeat(self.steps, builder, sources)
        except ShapeError as error:
            if hints:
                raise
            raise ShapeError(f"{error}; only the inputs that the outputs depend on give sizes to a graph") from None
        return builder._ir.finish({name: translate(old)._value for name, old in self.outputs.items()}), ()

"""A compiled graph, and the matching of tensors to its inputs and outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Self

from niello.engine.model.feeds import check_names
from niello.engine.model.variants import Variants
from niello.errors import ArgumentError, DataTypeError, InvalidStateError, NielloError, ShapeError
from niello.ir.specs import TensorSpec
from niello.runtime.context import Storage
from niello.runtime.executable import BoundStage
from niello.webnn.owner import Owner
from niello.webnn.tensor import MLTensor, own_tensor

_MOST_REMEMBERED_BINDINGS = 256


class MLGraph:
    """Made by `MLGraphBuilder.build` and run by `MLContext.dispatch`, on any device. Threads may share one."""

    def __init__(self, context: Owner, variants: Variants, label: str) -> None:
        self._context = context
        self._variants: Variants | None = variants
        self._input_names = [spec.name for spec in variants.plan.inputs]
        self._output_names = [spec.name for spec in variants.plan.outputs]
        ends = f"({', '.join(self._input_names)}) -> ({', '.join(self._output_names)})"
        self._name = f"graph [{label}]" if label else f"graph {ends}"
        self._calls: dict[str, BoundStage] = {}  # By the kinds of the tensors that passed the checks.
        context._adopt(self)

    def destroy(self) -> None:
        """Free its code and weights. Dispatches that are already queued still run."""
        self._variants = None
        self._calls = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.destroy()

    def __repr__(self) -> str:
        return f"<MLGraph {self._name.removeprefix('graph ')}>"

    def _alive(self) -> Variants:
        if (variants := self._variants) is None:
            raise InvalidStateError(f"{self._name} has been destroyed")
        return variants

    def _dispatch(self, inputs: Mapping[str, MLTensor], outputs: Mapping[str, MLTensor]) -> None:
        # The usual case, done quickly: distinct tensors of kinds that this graph has been given before.
        kinds, storages = "", []
        try:
            for name in self._input_names:
                tensor = inputs[name]
                kinds += tensor._kind
                storages.append(tensor._storage)
            for name in self._output_names:
                tensor = outputs[name]
                kinds += tensor._kind
                storages.append(tensor._storage)
            call = self._calls[kinds]
            is_usual = len(set(storages)) == len(storages) == len(inputs) + len(outputs)
        except (LookupError, AttributeError, TypeError):
            is_usual = False
        if not is_usual:
            storages, call = self._bind(inputs, outputs)
        self._context._timeline.dispatch(call, self._name, storages, len(self._input_names))

    def _bind(self, inputs: object, outputs: object) -> tuple[list[Storage], BoundStage]:
        calls, variants = self._calls, self._alive()
        try:
            read = self._match("input", variants.plan.inputs, inputs)
            written = self._match("output", variants.plan.outputs, outputs)
            roles: dict[MLTensor, str] = {}
            for role, tensor in (read | written).items():
                if roles.setdefault(tensor, role) != role:
                    raise ArgumentError(f"one tensor is bound to both {roles[tensor]} and {role}")
            call = variants.bind(tuple(tensor.shape for tensor in read.values()))
            for (role, tensor), spec in zip(written.items(), call.executable.plan.outputs):
                if tensor.shape != (shape := spec.shape_for(call.sizes)):
                    raise ShapeError(f"{role} has shape {list(shape)}, but its tensor has {list(tensor.shape)}")
        except NielloError as error:
            raise type(error)(f"dispatch of {self._name}: {error}") from None
        if len(calls) >= _MOST_REMEMBERED_BINDINGS:
            calls.clear()
        calls["".join(tensor._kind for tensor in roles)] = call
        return [tensor._storage for tensor in roles], call

    def _match(self, side: str, specs: Sequence[TensorSpec], given: object) -> dict[str, MLTensor]:
        """The tensors in the graph's order, by what to call them in an error."""
        if not isinstance(given, Mapping):
            raise ArgumentError(f"the {side}s must map names to tensors, but are a {type(given).__name__}")
        check_names([spec.name for spec in specs], given, side)
        tensors = {}
        for spec in specs:
            role = f"{side} {spec.name!r}"
            tensor = tensors[role] = own_tensor(self._context, given[spec.name], f"the tensor for {role}")
            if tensor.constant:
                raise ArgumentError(f"the tensor for {role} is constant, and only builder.constant takes it")
            if tensor.data_type != spec.dtype.name:
                raise DataTypeError(f"{role} is {spec.dtype}, but its tensor is {tensor.data_type}")
        return tensors

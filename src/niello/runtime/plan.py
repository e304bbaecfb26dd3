"""A compiled graph: kernels in order, and where their operands live."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

from niello.ir.dims import Dim
from niello.ir.dtypes import Array, DType
from niello.ir.graph import Append
from niello.ir.guards import Guard
from niello.ir.signature import Signature
from niello.ir.specs import TensorSpec
from niello.runtime.target import Target

ALIGNMENT = 64

Code = tuple[bytes, ...]  # Object files that are linked together.


@dataclass(frozen=True)
class Binary:
    """What a back end built. The Dims are in the signature's sizes."""

    code: Code = ()
    config: str = ""  # As resolved.
    items: Dim = 0  # How many pieces threads may share the work in.
    work: Dim = 0  # About how many scalar operations it is in all.
    scratch: Dim = 0  # Bytes for each thread, or on a GPU for all together.
    dispatches: tuple[Any, ...] = ()  # On a GPU, these take the place of the items, and `code` is their shaders.


@dataclass(frozen=True, eq=False, repr=False)
class KernelCode:
    """What a device needs in order to compute a signature. With no `target` there is no code, and NumPy computes it."""

    signature: Signature
    solver: str = "reference"
    config: str = ""
    target: Target | None = None
    binary: Binary = Binary()
    launcher: Code = ()  # What runs it on the device's threads, where that is generated too.

    def as_stage(self) -> Stage:
        """With its inputs, and then its outputs, as the tensors."""
        signature = self.signature
        places = tuple(Place("tensor", number) for number in range(len(signature.inputs + signature.outputs)))
        return Stage((Step(self, places, signature.sizes, (), tuple(node.label for node in signature.checks)),))


@dataclass(frozen=True)
class Place:
    """One of the plan's tensors, one of its constants, or a slot of the stage's arena."""

    kind: Literal["tensor", "constant", "slot"]
    number: int


@dataclass(frozen=True)
class Step:
    kernel: KernelCode
    operands: tuple[Place, ...]  # The signature's inputs, then its outputs.
    sizes: tuple[str, ...]  # The plan's name for each of the signature's sizes.
    ops: tuple[str, ...]  # The user's names for what was fused.
    checks: tuple[str, ...]  # The user's name for each of the signature's checks.


@dataclass(frozen=True)
class Control:
    """A branch or a loop, with a plan for each body. Its operands are as in `ir.primitives.regions`."""

    kind: Literal["switch", "while"]
    bodies: tuple[Plan, ...]
    operands: tuple[int, ...]  # Tensors.
    results: tuple[tuple[int, int], ...]  # The results that are used, and the tensors that they become.

    @property
    def read_in_each_round(self) -> tuple[int, ...]:
        return self.operands[len(self.bodies[0].outputs) :] if self.kind == "while" else ()

    def with_bodies(self, function: Callable[[Plan], Plan]) -> Control:
        return replace(self, bodies=tuple(map(function, self.bodies)))


@dataclass(frozen=True)
class Stage:
    """Steps whose sizes are all known before the first of them runs."""

    steps: tuple[Step, ...]
    slots: tuple[Dim, ...] = ()  # In bytes.
    writes: tuple[int, ...] = ()  # The tensors that must be allocated for it.
    measures: tuple[tuple[str, int], ...] = ()  # The sizes known after it, and the tensors that hold them.
    controls: tuple[Control, ...] = ()  # These run after it.

    @property
    def all_steps(self) -> Iterator[Step]:
        yield from self.steps
        yield from (step for control in self.controls for body in control.bodies for step in body.steps)


@dataclass(frozen=True)
class Tuned:
    """A kernel that takes the place of a step's own when the step's free sizes fall in `bucket`."""

    bucket: tuple[int, ...]
    kernel: KernelCode

    @property
    def key(self) -> tuple[Signature, tuple[int, ...]]:
        """Of several with one key, the last counts."""
        return self.kernel.signature, self.bucket


def bucket_of(sizes: Iterable[int]) -> tuple[int, ...]:
    """Each size rounded up to a power of two."""
    return tuple(1 << max(int(size) - 1, 0).bit_length() for size in sizes)


@dataclass(frozen=True, eq=False)
class Plan:
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    carried: tuple[TensorSpec, ...]  # What one stage leaves for a later one.
    guards: tuple[Guard, ...]
    stages: tuple[Stage, ...]
    constants: tuple[Array, ...]
    tuned: tuple[Tuned, ...] = ()  # Also for its bodies. A later one overrides an earlier.
    kept_stages: int = 0  # So many leading stages need not run again...
    kept_for: tuple[int, ...] = ()  # ...while these inputs have the same contents, and the sizes are the same.
    takeovers: tuple[tuple[int, int], ...] = ()  # Pairs of an input and the tensor that starts out in its buffer.
    appends: tuple[Append, ...] = ()
    coded: tuple[tuple[str, DType], ...] = ()  # As in a Graph, like the notes.
    notes: str = ""

    @property
    def tensors(self) -> tuple[TensorSpec, ...]:
        return self.inputs + self.outputs + self.carried

    @property
    def steps(self) -> Iterator[Step]:
        """Each step once, those of the bodies included."""
        return (step for stage in self.stages for step in stage.all_steps)

    def at_sizes(self, sizes: Mapping[str, int]) -> Plan:
        """This plan with the kernels that were tuned for those of its sizes that are known."""
        return replace(self, stages=tuple(self.stage_at(number, sizes) for number in range(len(self.stages))))

    def is_tuned_for(self, sizes: Mapping[str, int]) -> bool:
        """Whether each step of the first stage that always runs has a tuned kernel."""
        first = min(self.kept_stages, len(self.stages) - 1)
        return not any(map(operator.is_, self.stage_at(first, sizes).steps, self.stages[first].steps))

    def stage_at(self, number: int, sizes: Mapping[str, int]) -> Stage:
        stage, kernels = self.stages[number], {x.key: x.kernel for x in self.tuned}

        def choose(step: Step) -> Step:
            is_known = all(name in sizes for name in step.sizes)
            kernel = is_known and kernels.get((step.kernel.signature, bucket_of(sizes[name] for name in step.sizes)))
            return replace(step, kernel=kernel) if kernel else step

        def tune(body: Plan) -> Plan:
            return replace(body, tuned=self.tuned).at_sizes(sizes)

        if not kernels:
            return stage
        controls = tuple(control.with_bodies(tune) for control in stage.controls)
        return replace(stage, steps=tuple(map(choose, stage.steps)), controls=controls)


class Job(NamedTuple):
    """A stage that a device has bound to sizes, with the device's buffer for each of the plan's tensors."""

    program: Any
    buffers: Sequence[Any]

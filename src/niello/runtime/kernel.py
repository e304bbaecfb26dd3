"""Kernels: anything that computes a Signature, behind one interface."""

from __future__ import annotations

import abc
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from niello.errors import ArgumentError, ShapeError
from niello.ir import dims
from niello.ir.dims import Dim
from niello.ir.dtypes import Array
from niello.ir.signature import Signature
from niello.runtime.plan import Code, Job, Place, Stage, Step
from niello.runtime.target import AnyTarget

if TYPE_CHECKING:
    from niello.runtime.devices.gpu.abi import Dispatch


@dataclass(frozen=True)
class StreamConfig:
    """How to run a kernel on its own: `warmup` untimed runs, then `repeats` timed ones.

    With a `rotation`, the runs take its sets of inputs in turn. Copies of the weights there keep them as cold as they
    are in a model.
    """

    threads: int | None = None
    warmup: int = 0
    repeats: int = 1
    rotation: Sequence[Sequence[Array]] = ()


@dataclass(frozen=True)
class RunResult:
    seconds: float  # The fastest of the timed runs.


class Kernel(abc.ABC):
    signature: Signature
    solver: str
    config: str

    def run(
        self,
        args: Sequence[int],
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        stream_config: StreamConfig | None = None,
    ) -> RunResult:
        """Fill `outputs`. `args` are the signature's free sizes. An output that overwrites an input is that input."""
        stream = stream_config or StreamConfig()
        for others in (inputs, *stream.rotation):
            self._check(args, others, outputs)
        seconds = self._time(args, inputs, outputs, stream, stream.warmup + max(stream.repeats, 1))
        return RunResult(min(seconds[stream.warmup :]))

    def _time(
        self, args: Sequence[int], inputs: Sequence[Array], outputs: Sequence[Array], stream: StreamConfig, runs: int
    ) -> list[float]:
        from niello.runtime import devices  # The devices are built on this module.

        arrays, sizes = [*inputs, *outputs], dict(zip(self.signature.sizes, args))
        device = devices.create(self.device_name, stream.threads)
        places = tuple(Place("tensor", number) for number in range(len(arrays)))
        step = Step(self, places, self.signature.sizes, (), tuple(node.label for node in self.signature.checks))
        buffers = [device.upload(array) for array in arrays]
        program = device.load(Stage((step,)), ()).bind(sizes)
        turns = [[*map(device.upload, others), *buffers[len(inputs) :]] for others in stream.rotation] or [buffers]
        jobs = [Job(program, turns[run % len(turns)]) for run in range(runs)]
        seconds: list[float] = []
        device.submit(jobs, seconds)
        for array, buffer in zip(outputs, buffers[len(inputs) :]):
            if (result := device.download(buffer)) is not array:
                array[...] = result
        return seconds

    @property
    @abc.abstractmethod
    def device_name(self) -> str: ...

    def _check(self, args: Sequence[int], inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        signature = self.signature
        wanted = len(signature.sizes), len(signature.inputs), len(signature.outputs)
        if (len(args), len(inputs), len(outputs)) != wanted:
            raise ArgumentError("this kernel takes {} sizes, {} inputs and {} outputs".format(*wanted))
        sizes = dict(zip(signature.sizes, args))
        for node, array in zip((*signature.inputs, *signature.outputs), (*inputs, *outputs)):
            shape = tuple(dims.evaluate(dim, sizes) for dim in node.shape)
            if not isinstance(array, np.ndarray) or (array.dtype, array.shape) != (node.dtype, shape):
                given = f"{array.dtype}{list(array.shape)}" if isinstance(array, np.ndarray) else type(array).__name__
                raise ShapeError(f"this kernel needs an array of {node.dtype}{list(shape)}, not {given}")
        if any(outputs[output] is not inputs[source] for output, source in signature.updates):
            raise ArgumentError("an output that overwrites an input must be the same array as that input")
        if not all(array.flags.writeable for array in outputs):
            raise ArgumentError("outputs must be writable")


@dataclass(frozen=True)
class Binary:
    """What the code generator built. The Dims are in the signature's sizes."""

    code: Code
    config: str  # As resolved.
    items: Dim  # How many pieces threads may share the work in.
    work: Dim  # About how many scalar operations it is in all.
    scratch: Dim  # Bytes for each thread, or on a GPU for all together.
    dispatches: tuple[Dispatch, ...] = ()  # On a GPU, these take the place of the items, and `code` is their shaders.


@dataclass(frozen=True, eq=False)
class ConcreteKernel(Kernel):
    """A Signature paired with an algorithm, as machine code. `launcher` is the code that runs it on a CPU's threads."""

    signature: Signature
    solver: str
    config: str
    target: AnyTarget
    binary: Binary
    launcher: Code

    @property
    def device_name(self) -> str:
        return self.target.device

    def __repr__(self) -> str:
        return f"<Kernel {self.solver} {self.config}>"


@dataclass(frozen=True, eq=False)
class ReferenceKernel(Kernel):
    """A Signature evaluated by NumPy."""

    signature: Signature
    solver: str = "reference"
    config: str = ""

    @property
    def device_name(self) -> str:
        return "reference"

    def __repr__(self) -> str:
        return "<Kernel reference>"

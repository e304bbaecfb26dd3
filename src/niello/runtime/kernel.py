"""Kernels: anything that computes a Signature, behind one interface."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from niello.errors import ArgumentError, ShapeError
from niello.ir import dims
from niello.ir.dtypes import Array
from niello.runtime import devices
from niello.runtime.plan import Job, KernelCode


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


class Kernel(KernelCode):
    """Code that can be run on its own. `Kernel(signature)` is the NumPy reference."""

    def __repr__(self) -> str:
        return f"<Kernel {self.solver} {self.config}".rstrip() + ">"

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
        arrays, sizes = [*inputs, *outputs], dict(zip(self.signature.sizes, args))
        device = devices.create(self.target.device if self.target else "reference", stream.threads)
        buffers = [device.upload(array) for array in arrays]
        program = device.load(self.as_stage(), ()).bind(sizes)
        turns = [[*map(device.upload, others), *buffers[len(inputs) :]] for others in stream.rotation] or [buffers]
        jobs = [Job(program, turns[run % len(turns)]) for run in range(runs)]
        seconds: list[float] = []
        device.submit(jobs, seconds)
        for array, buffer in zip(outputs, buffers[len(inputs) :]):
            if (result := device.download(buffer)) is not array:
                array[...] = result
        return seconds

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

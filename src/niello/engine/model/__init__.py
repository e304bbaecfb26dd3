"""A loaded model."""

from __future__ import annotations

import itertools
import os
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from niello.engine.model import feeds as feeding
from niello.engine.model import saved
from niello.engine.model.plans import Planner, Source, anticipate_compiling
from niello.engine.model.resident import ResidentRuns
from niello.engine.model.variants import Variants
from niello.ir import dims
from niello.ir.dims import Dim
from niello.ir.dtypes import Array, DType
from niello.ir.signature import Signature
from niello.ir.specs import ENTROPY, RUN_NUMBER, TensorSpec
from niello.runtime import devices, trace
from niello.runtime.devices import Device
from niello.runtime.plan import Plan
from niello.runtime.target import Target
from niello.runtime.tensor import Tensor
from niello.settings import checked_seconds

if TYPE_CHECKING:
    from niello.compiler.search.tuner import TuningReport
    from niello.engine.model.explanation import Explanation


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output. A free size is a string."""

    name: str
    dtype: DType
    shape: tuple[int | str, ...]


class Model:
    """A compiled graph, made by `niello.load`. Threads may share one."""

    # What was asked for, which is what a pickle asks for again: `threads` may be None.
    _placement: tuple[str, int | None] = ("cpu", None)
    _files: Sequence[Path] = ()  # What it was read from, onto which nothing that it writes may go.

    def __init__(self, source: Source, device: Device, allows_bfloat16: bool = False) -> None:
        self._device, self._allows_bfloat16 = device, allows_bfloat16
        self._planner = Planner(source, device.target, allows_bfloat16)
        self._variants = Variants(self._planner, device)
        self._resident = ResidentRuns(self._variants, device)
        self._plan, self._files = self._variants.plan, self._planner.files
        draws = {ENTROPY: lambda: int.from_bytes(os.urandom(8)), RUN_NUMBER: itertools.count().__next__}
        self._draws = [draws[spec] for spec in self._plan.inputs if spec in draws]
        self._coded = dict(self._plan.coded)
        self._fed = [self._as_declared(spec) for spec in self._plan.inputs if spec not in draws]
        self._results = list(map(self._as_declared, self._plan.outputs))
        self._is_plain = not self._draws and not self._coded
        self._expected = [(spec.name, spec.dtype) for spec in self._fed]

    @property
    def inputs(self) -> list[TensorInfo]:
        return list(map(describe, self._fed))

    @property
    def outputs(self) -> list[TensorInfo]:
        return list(map(describe, self._results))

    @property
    def signatures(self) -> list[Signature]:
        """What each of its distinct kernels computes."""
        return list(dict.fromkeys(step.kernel.signature for step in self._plan.steps))

    def run(self, feeds: Mapping[str, Any], into: Mapping[str, Tensor] | None = None) -> dict[str, Any]:
        """The outputs by name, in the model's order. Feeds may be anything with the array or DLPack protocol.

        An output that `into` names stays on the device, in that Tensor. One that is also fed is updated in place.
        """
        if trace.active:
            trace.note_inputs(self._files)
        if into is None and self._is_plain and (arrays := self._ready_arrays(feeds)):
            return self._variants.run(arrays)
        inputs = self._for_plan(feeding.to_inputs(self._fed, feeds, self._device))
        if into is None and not any(isinstance(x, Tensor) for x in inputs):
            results = self._variants.run(inputs)
        else:
            results = self._resident.run(inputs, feeding.destinations(self._results, into, self._device))
        return results | {name: results[name].view(dtype) for name, dtype in self._coded.items() if name in results}

    def explain(self, feeds: Mapping[str, Any] | None = None) -> Explanation:
        """The fused groups with their solvers and configs, and their times if there are `feeds` to run on."""
        from niello.engine.model.explanation import Explanation, time_steps

        if feeds is None:
            return Explanation(self._variants.plan.at_sizes({}), self._planner, self._device)
        self.run(feeds)
        shapes = tuple(array.shape for array in self._arrays(feeds))
        call = self._variants.bind(shapes)
        plan = call.executable.plan.at_sizes(call.sizes)
        return Explanation(plan, self._planner, self._device, time_steps(lambda: self.run(feeds), plan), call.sizes)

    def tune(self, feeds: Mapping[str, Any], seconds: float = 60) -> TuningReport:
        """Search for about `seconds` for faster kernels at the sizes of `feeds`. Winners are stored, and used."""
        try:
            return self._variants.tune(self._arrays(feeds), checked_seconds(seconds))
        finally:
            self._resident = ResidentRuns(self._variants, self._device)  # Its plans get the winners too.

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the graph and the code to one file, which `niello.load` reads with no compiling.

        The file holds native code, and is to be trusted like a program. If writing fails, an older file stays whole.
        It never takes the place of a file that the model was compiled from.
        """
        saved.write(path, self._file(), self._files)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (b"".join(self._file()), *self._placement)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: object) -> Self:
        """Weights and code never change, so the two share them. Tuning one leaves the other as it is."""
        return self._with_threads(self._placement[1])

    def _with_threads(self, threads: int | None) -> Self:
        twin, name = self.__copy__(), self._placement[0]
        if threads != self._placement[1]:
            twin._placement, twin._device = (name, threads), devices.create(name, threads)
        twin._variants = self._variants.twin(twin._device)
        twin._resident = ResidentRuns(twin._variants, twin._device)
        return twin

    def _file(self) -> list[Any]:
        target, plans = self._device.target, self._variants.plans
        tuning = self._planner.saved_tuning
        if target and plans[0].tuned:
            from niello.compiler.search.lookup import entries_of

            tuning += entries_of(plans, target)
        code = (_needed_target(plans, target), tuple(plans)) if target else None
        return saved.pieces(self._planner.portable(), self._allows_bfloat16, code, plans, tuning)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{spec.name}: {spec.dtype}{list(spec.shape)}" for spec in specs)
            for specs in (self._fed, self._results)
        )
        return f"<niello.Model ({inputs}) -> ({outputs})>"

    def _arrays(self, feeds: Mapping[str, Any]) -> list[Array]:
        return self._for_plan(feeding.to_inputs(self._fed, feeds))

    def _as_declared(self, spec: TensorSpec) -> TensorSpec:
        return replace(spec, dtype=self._coded.get(spec.name, spec.dtype))

    def _for_plan(self, inputs: list[Any]) -> list[Any]:
        """A plan takes codes as bytes, and the sources of its random numbers too."""
        if self._coded:
            inputs = [x.view(np.uint8) if spec.name in self._coded else x for spec, x in zip(self._fed, inputs)]
        return [*inputs, *(np.array(draw(), np.uint64) for draw in self._draws)]

    def _ready_arrays(self, feeds: Mapping[str, Any]) -> list[Array] | None:
        """The usual case, done quickly: a dict of plain arrays of the right types."""
        if type(feeds) is not dict or len(feeds) != len(self._expected):
            return None
        arrays = []
        for name, dtype in self._expected:
            array = feeds.get(name)
            if type(array) is not np.ndarray or array.dtype != dtype:
                return None
            arrays.append(array)
        return arrays


def compile_model(
    make_source: Callable[[], Source], device: str, threads: int | None, allows_bfloat16: bool = False
) -> Model:
    """The source is made last, so that the compiler's processes start meanwhile."""
    chosen = devices.create(device, threads)
    anticipate_compiling(chosen.target)
    return placed(Model(make_source(), chosen, allows_bfloat16), device, threads)


def placed(model: Model, device: str, threads: int | None) -> Model:
    model._placement = device, threads
    return model


def _needed_target(plans: Sequence[Plan], own: Target) -> Target:
    """Code may ask less of a machine than this one has: it came from a file, or leaves some features unused."""
    kernels = [step.kernel for plan in plans for step in plan.steps] + [x.kernel for plan in plans for x in plan.tuned]
    targets = {kernel.target for kernel in kernels if kernel.target and kernel.target.device == own.device}
    return (targets.pop() if len(targets) == 1 else own).needed_by(kernel.binary for kernel in kernels)


def _unpickle(data: bytes, device: str, threads: int | None) -> Any:
    # By name, since `load` knows the front ends, which are built on this module.
    return pkgutil.resolve_name("niello:load")(data, device=device, threads=threads, trusted=True)


def describe(spec: TensorSpec) -> TensorInfo:
    def extent(dim: Dim) -> int | str:
        atom = dims.as_atom(dim)
        return dim if isinstance(dim, int) else atom.name if isinstance(atom, dims.Symbol) else str(dim)

    return TensorInfo(spec.name, spec.dtype, tuple(map(extent, spec.shape)))

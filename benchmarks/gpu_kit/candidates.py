"""The configs that the kit tries, and a device on which they can stand in for a plan's own kernels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import niello
from niello.compiler import kernels
from niello.compiler.backends.gpu.backend import BACKEND
from niello.ir.signature import Signature
from niello.runtime.devices.gpu.device import GpuDevice
from niello.runtime.devices.gpu.target import GpuTarget
from niello.runtime.kernel import Kernel
from niello.runtime.plan import Job, Stage, Step, bucket_of

from .problems import DEVICE

Key = tuple[Signature, tuple[int, ...]]  # With a bucket of its sizes, as in the perf-db.

# The fields are in the order of each solver's config.
_PRODUCTS = [
    (4, 4, 16, 8, 16, 4, 1),
    (8, 8, 8, 16, 16, 8, 1),
    (8, 4, 16, 16, 16, 8, 1),
    (8, 8, 16, 8, 8, 4, 1),
    (4, 4, 16, 16, 16, 16, 1),
    (4, 4, 16, 8, 8, 4, 4),
]
_CONFIGS = {
    "gpu_matmul": _PRODUCTS,
    "gpu_conv": _PRODUCTS,
    "gpu_matvec": [(16, 32), (32, 32), (32, 16), (64, 16), (64, 8)],
    "gpu_attention": [
        (2, 4, 16, 16, 16, 4, 4),
        (4, 4, 8, 16, 16, 8, 4),
        (4, 8, 16, 8, 8, 4, 4),
        (4, 2, 16, 8, 16, 8, 2),
    ],
    "gpu_row_reduction": [(32, 4), (16, 8), (64, 2), (128, 1), (256, 1)],
    **{name: [(64,), (16,), (256,)] for name in ("gpu_pull", "gpu_spmm_pull")},
}
MOST = len(_PRODUCTS)


def candidates(signature: Signature, target: GpuTarget, most: int) -> list[Kernel]:
    """The default, and up to `most` others, for which the solvers that apply take turns. None if nothing is tunable."""
    (default,) = kernels.default_kernels([signature], target)
    ranked = [
        (rank, kernels.Choice(signature, solver, config))
        for solver in BACKEND.applicable(signature, target)
        for rank, config in enumerate(solver.config_type(*numbers) for numbers in _CONFIGS.get(solver.name, ()))
        if solver.is_valid_config(signature, target, config) and str(config) != default.config
    ]
    choices = [choice for _, choice in sorted(ranked, key=lambda pair: pair[0])[:most]]
    return [default, *kernels.build(choices, target)] if default.config else []


class TrialDevice(GpuDevice):
    """It compiles for `target`, whatever the adapter is. Making one registers it."""

    def __init__(self, target: GpuTarget) -> None:
        super().__init__()
        self.target = target
        self.seconds: Counter[Key] | None = None  # If set, each kernel's time is added to it.
        self._choices: dict[Key, Kernel] = {}
        self._stand_ins: dict[Any, Any] = {}  # By the program that each replaces.
        niello.register_device(DEVICE, lambda _: self)

    def choose(self, choices: dict[Key, Kernel]) -> None:
        self._choices, self._stand_ins = choices, {}

    def load(self, stage: Stage, constants: Sequence[Any]) -> Any:
        loaded = super().load(stage, constants)
        loaded.arrays = constants
        return loaded

    def submit(self, jobs: Sequence[Job], seconds: list[float] | None) -> None:
        if self._choices:
            jobs = [Job(self._stand_in(program), buffers) for program, buffers in jobs]
        super().submit(jobs, times := seconds if self.seconds is None else [])
        if self.seconds is not None:
            for key, took in zip((_key(step, x.program) for x in jobs for step in x.program.stage.steps), times):
                self.seconds[key] += took

    def _stand_in(self, program: Any) -> Any:
        if program not in self._stand_ins:
            steps = tuple(replace(x, kernel=self._choices.get(_key(x, program), x.kernel)) for x in program.stage.steps)
            loaded = super().load(replace(program.stage, steps=steps), program.loaded.arrays)
            self._stand_ins[program] = loaded.bind(program.sizes)
        return self._stand_ins[program]


def _key(step: Step, program: Any) -> Key:
    return step.kernel.signature, bucket_of(program.sizes[name] for name in step.sizes)

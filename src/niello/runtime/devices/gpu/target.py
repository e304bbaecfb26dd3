"""The GPU that code is generated for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from niello.runtime.target import Feature, Target


@dataclass(frozen=True)
class GpuTarget(Target):
    device: ClassVar[str] = "gpu"
    features: tuple[str, ...]
    threads: int  # The most in a workgroup.
    shared_bytes: int  # Of workgroup memory.
    bindings: int  # How many buffers a shader may use.
    buffer_bytes: int
    loop_limit: int  # After so many iterations in all, the driver ends a thread's loops. 0 is for no limit.
    is_software: bool

    @property
    def most_tensor_bytes(self) -> int:
        return self.buffer_bytes // 4  # A byte takes four.

    def has(self, feature: Feature) -> bool:
        return feature in self.features

"""The GPU that code is generated for."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from niello.runtime.target import Feature, Target

LARGEST_WORD = 2**31 - 1


@dataclass(frozen=True)
class GpuTarget(Target):
    device: ClassVar[str] = "gpu"
    features: tuple[str, ...]
    threads: int  # The most in a workgroup.
    shared_bytes: int  # Of workgroup memory.
    bindings: int  # How many buffers a shader may use.
    buffer_bytes: int  # The most that one binding covers.
    loop_limit: int  # After so many iterations in all, the driver ends a thread's loops. 0 is for no limit.
    is_software: bool
    tensor_bytes: int = 2**28  # The most that can be allocated at once. The default is what WebGPU promises.

    @property
    def most_tensor_bytes(self) -> int:
        return min(self.tensor_bytes, LARGEST_WORD)

    def has(self, feature: Feature) -> bool:
        return feature in self.features

    def needed_by(self, binaries: Iterable[Any]) -> GpuTarget:
        dispatches = [dispatch for binary in binaries for dispatch in binary.dispatches]
        return replace(
            self,
            features=tuple(sorted({feature for x in dispatches for feature in x.features})),
            threads=max((x.threads for x in dispatches), default=0),
            shared_bytes=max((x.shared_bytes for x in dispatches), default=0),
            bindings=max((len(x.bindings) for x in dispatches), default=0),
        )

    def missing_on(self, machine: GpuTarget) -> list[str]:
        limits = {
            "threads in a workgroup": (self.threads, machine.threads),
            "bytes of workgroup memory": (self.shared_bytes, machine.shared_bytes),
            "bindings": (self.bindings, machine.bindings),
        }
        exceeded = [f"{needed:,} {name}" for name, (needed, limit) in limits.items() if needed > limit]
        return [feature for feature in self.features if feature not in machine.features] + exceeded

    def suits(self, machine: Target) -> bool:
        return isinstance(machine, GpuTarget) and not self.missing_on(machine)

"""What code is generated for."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

Feature = Literal["subgroups", "float16", "int64", "float64", "int64 atomics"]


@dataclass(frozen=True)
class Target:
    """Each kind of device describes itself in a subclass. These are the questions that others may ask of any."""

    device: ClassVar[str]  # The name of its device, and of the back end that compiles for it.
    name: str

    @property
    def tuning_name(self) -> str:
        """Targets with the same one share their entries in the perf-db."""
        return self.name

    @property
    def most_tensor_bytes(self) -> int | None:
        """The size up to which a tensor of any type fits one buffer, if there is a limit."""
        return None

    def has(self, feature: Feature) -> bool:
        return True

    def needed_by(self, binaries: Iterable[Any]) -> Target:
        """This target, less what this code for it does not use."""
        return self

    def missing_on(self, machine: Any) -> list[str]:
        """What a `machine` of the same kind lacks to run code made for this target."""
        return []

    def suits(self, machine: Target) -> bool:
        """Whether code made for this target is good enough for `machine`."""
        return self == machine

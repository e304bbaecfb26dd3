"""Solvers, their configs and their solutions. The words are MIOpen's."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from niello.errors import FormatError
from niello.ir.signature import Signature
from niello.runtime.target import Target


@dataclass(frozen=True)
class PerformanceConfig:
    """A solver's tunable numbers. Its text, such as `rows=6,unroll=4`, is how it is shown and stored.

    The search tries the fields in order, so those that matter most come first.
    """

    def __str__(self) -> str:
        return ",".join(f"{name}={value}" for name, value in dataclasses.asdict(self).items())


@dataclass(frozen=True)
class HeuristicInitRequest(PerformanceConfig):
    """Asks the code generator to choose. It is unequal to the config that it resolves to, but gives the same code."""

    def __str__(self) -> str:
        return "HEURISTIC_INIT_REQUEST"

    __repr__ = __str__


HEURISTIC_INIT_REQUEST = HeuristicInitRequest()


@dataclass(frozen=True)
class Solution:
    """All that a worker needs to build a kernel. `generator` is "module:function", so that we need not import MLIR."""

    generator: str
    signature: Signature | None
    target: Target
    build_options: Mapping[str, Any]


def construct_build_options(config: PerformanceConfig) -> dict[str, Any]:
    """The only place that knows what HEURISTIC_INIT_REQUEST means."""
    return {} if config == HEURISTIC_INIT_REQUEST else {"perf_config": config}


class Solver(abc.ABC):
    """A stateless recipe for the kernels of some signatures. It is asked only about targets of its own `device`."""

    name: ClassVar[str]
    device: ClassVar[str] = "cpu"
    generator: ClassVar[str]
    config_type: ClassVar[type[PerformanceConfig]]
    is_last_resort: ClassVar[bool] = False  # It is there to be right, and can be a thousand times slower.

    @abc.abstractmethod
    def is_applicable(self, signature: Signature, target: Any) -> bool: ...

    def default_config(self, signature: Signature, target: Any) -> PerformanceConfig:
        return HEURISTIC_INIT_REQUEST

    def is_valid_config(self, signature: Signature, target: Any, config: PerformanceConfig) -> bool:
        if config == HEURISTIC_INIT_REQUEST:
            return True
        return type(config) is self.config_type and self.accepts(signature, target, config)

    @abc.abstractmethod
    def accepts(self, signature: Signature, target: Any, config: Any) -> bool:
        """Whether a config of this solver's own type makes a correct kernel."""

    @abc.abstractmethod
    def search_space(self, signature: Signature, target: Any) -> Iterator[PerformanceConfig]:
        """The valid configs that are worth timing."""

    def next_config(self, signature: Signature, target: Any, config: PerformanceConfig) -> PerformanceConfig | None:
        """The one after `config` in the search space. The last has none, nor has one that is outside it."""
        space = self.search_space(signature, target)
        return next(space, None) if config in space else None

    def parse_config(self, text: str) -> PerformanceConfig:
        if text == str(HEURISTIC_INIT_REQUEST):
            return HEURISTIC_INIT_REQUEST
        try:
            pairs = (item.split("=") for item in text.split(",") if item)
            return self.config_type(**{name: int(value) for name, value in pairs})
        except (TypeError, ValueError):
            raise FormatError(f"{text!r} is not a config of the solver {self.name}") from None

    def get_solution(self, signature: Signature, target: Any, config: PerformanceConfig) -> Solution:
        return Solution(self.generator, signature, target, construct_build_options(config))


class FixedSolver(Solver):
    """One that has nothing to tune."""

    config_type = PerformanceConfig

    def accepts(self, signature: Signature, target: Any, config: PerformanceConfig) -> bool:
        return False

    def search_space(self, signature: Signature, target: Any) -> Iterator[PerformanceConfig]:
        return iter(())

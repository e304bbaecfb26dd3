"""Orders a stage's dispatches in waves, within which none depends on another."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple


class Use(NamedTuple):
    buffer: Hashable
    writes: bool
    may_alias: bool  # The caller's tensors may be one buffer under two names.


def in_waves(dispatches: Sequence[Sequence[Use]]) -> list[list[int]]:
    """The dispatches' numbers, each in the earliest wave that it can join. A wave keeps their order."""
    written: dict[Hashable, int] = defaultdict(int)  # How many waves must pass before a buffer may be read...
    used: dict[Hashable, int] = defaultdict(int)  # ...and before it may be written.
    last_alias_write = last_alias_use = 0
    waves: list[list[int]] = []
    for number, uses in enumerate(dispatches):
        aliases = [use for use in uses if use.may_alias]
        # Those that may meet in a buffer never pass each other. If they do meet, wgpu puts a barrier between them.
        bounds = [last_alias_use if use.writes else last_alias_write for use in aliases]
        wave = max([0, *bounds, *((used if use.writes else written)[use.buffer] for use in uses)])
        if wave == len(waves):
            waves.append([])
        waves[wave].append(number)
        for use in uses:
            used[use.buffer] = max(used[use.buffer], wave + 1)
            if use.writes:
                written[use.buffer] = wave + 1
        if aliases:
            last_alias_use = max(last_alias_use, wave)
        if any(use.writes for use in aliases):
            last_alias_write = wave
    return waves

"""Where a model's plans come from: its saved file, the disk cache if its files are unchanged, or the compiler."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol, runtime_checkable

from niello import settings
from niello.engine.saved import Portable, SavedModel
from niello.errors import FormatError, UnsupportedError
from niello.ir.graph import Graph
from niello.runtime import cache
from niello.runtime.plan import Plan
from niello.runtime.target import AnyTarget

Fingerprint = tuple[str, int, int, int, int]

_SHORT_TICK, _LONG_TICK = 20_000_000, 2_000_000_000  # In nanoseconds.


class Source(Protocol):
    """A model in some front end's terms."""

    @property
    def path(self) -> Path | None:
        """Its main file, if it has one."""

    def read(self, hints: Mapping[str, int]) -> tuple[Graph, Sequence[Path]]:
        """The graph as `Builder(hints)` makes it, and every file that went into it."""


@runtime_checkable
class PortableSource(Protocol):
    """A source that can be saved."""

    def portable(self) -> Portable: ...


class Planner:
    def __init__(self, source: Source, target: AnyTarget | None, allows_bfloat16: bool = False) -> None:
        self._source, self._target, self._allows_bfloat16 = source, target, allows_bfloat16
        self._fingerprints: tuple[Fingerprint, ...] = ()
        self._saved = source if isinstance(source, SavedModel) else None
        self.saved_tuning = self._saved.tuning if self._saved else ()

    def first_plans(self) -> Sequence[Plan]:
        """The plan for the common case, and then any others that were saved with it."""
        if self._saved and self._target and self._saved.allows_bfloat16 == self._allows_bfloat16:
            built_for, plans = self._saved.code() or (None, ())
            if built_for and built_for.suits(self._target):
                return plans
        return [self.plan({})]

    def plan(self, hints: Mapping[str, int]) -> Plan:
        identity = self._saved.digest if self._saved else self._source.path
        options = self._target, self._allows_bfloat16, sorted(hints.items())
        key = cache.key(cache.source_digest(), str(identity), *options) if identity and self._target else None
        plan = self._untuned_plan(hints, key)
        if self._target is None or not ((version := _perf_db_version()) or self.saved_tuning):
            return plan
        # The tuned kernels are an entry of their own, so a change to the perf-db rewrites no weights.
        key, stamp = key and cache.key(key, "tuned"), (version, self._fingerprints, self.saved_tuning)
        if not (key and (entry := cache.load("plans", key)) and entry[0] == stamp):
            from niello.compiler.search.lookup import tuned_kernels

            entry = stamp, tuned_kernels(plan, self._target, self.saved_tuning)
            if key and all(map(_has_settled, self._fingerprints)):
                cache.store("plans", key, entry)
        return replace(plan, tuned=entry[1])

    def _untuned_plan(self, hints: Mapping[str, int], key: str | None) -> Plan:
        if key and (entry := cache.load("plans", key)):
            fingerprints, plan = entry
            if _are_current(fingerprints) and self._fingerprints in ((), fingerprints):
                self._fingerprints = fingerprints
                return plan
        plan = self._compile(hints)
        if key and _are_current(self._fingerprints) and all(map(_has_settled, self._fingerprints)):
            cache.store("plans", key, (self._fingerprints, plan))
            cache.trim()
        return plan

    def graph(self, hints: Mapping[str, int]) -> Graph:
        self._require_unchanged()
        before = _fingerprint(self._source.path) if self._source.path else None
        graph, files = self._source.read(hints)
        self._fingerprints = tuple(filter(None, [before, *map(_fingerprint, files[1:])]))
        return replace(graph, allows_bfloat16=True) if self._allows_bfloat16 else graph

    def portable(self) -> Portable:
        if not isinstance(self._source, PortableSource):
            raise UnsupportedError("this model has no source that can be saved")
        self._require_unchanged()
        return self._source.portable()

    def _require_unchanged(self) -> None:
        if not _are_current(self._fingerprints):
            raise FormatError(f"{self._source.path} has changed since it was loaded; load it again")

    def _compile(self, hints: Mapping[str, int]) -> Plan:
        from niello.compiler.pipeline import compile_graph  # A warm start imports no compiler.

        return compile_graph(self.graph(hints), self._target)


def anticipate_compiling(target: AnyTarget | None) -> None:
    """With an empty cache there will be kernels to compile, so the workers may start while the model is read."""
    if target and cache.is_empty("kernels"):
        from niello.compiler import workers

        workers.prestart()


def _perf_db_version() -> tuple[Fingerprint | None, bytes] | None:
    """SQLite counts its writes in the file's header, so this needs no SQLite and misses no change."""
    try:
        with (path := settings.perf_db_path()).open("rb") as file:
            return _fingerprint(path), file.read(100)
    except OSError:
        return None


def _fingerprint(path: Path | str) -> Fingerprint | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _are_current(fingerprints: Sequence[Fingerprint]) -> bool:
    return all(_fingerprint(known[0]) == known for known in fingerprints)


def _has_settled(fingerprint: Fingerprint) -> bool:
    """A second write within one tick of the file system's clock would leave the same fingerprint.

    A short tick is waited out.
    """
    changed = fingerprint[-1]
    tick = _SHORT_TICK if changed % 1_000_000_000 else _LONG_TICK
    left = changed + tick - time.time_ns()
    if 0 < left <= _SHORT_TICK:
        time.sleep(left / 1e9)
    return left <= _SHORT_TICK

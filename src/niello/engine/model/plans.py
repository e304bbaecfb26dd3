"""Where a model's plans come from: its saved file, the disk cache if its files are unchanged, or the compiler."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Protocol, runtime_checkable

from niello import settings
from niello.collecting import without_collections
from niello.engine.model import fingerprints
from niello.engine.model.fingerprints import Fingerprint
from niello.engine.model.saved import Portable, SavedModel
from niello.errors import FormatError, UnsupportedError
from niello.ir.graph import Graph
from niello.runtime.plan import Plan
from niello.runtime.storage import cache
from niello.runtime.target import Target

Updates = tuple[tuple[str, str], ...]  # Inputs that may be overwritten, each with the output that succeeds it.


class Source(Protocol):
    """A model in some front end's terms. One with a file names that front end's package as its `front_end`.

    If more than its files decides its graph, it has that as `options`.
    """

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
    def __init__(self, source: Source, target: Target | None, allows_bfloat16: bool = False) -> None:
        self._source, self._target, self._allows_bfloat16 = source, target, allows_bfloat16
        self._fingerprints: tuple[Fingerprint, ...] = ()
        self._saved = source if isinstance(source, SavedModel) else None
        self.saved_tuning = self._saved.tuning if self._saved else ()

    @property
    def path(self) -> Path | None:
        return self._source.path

    @property
    def files(self) -> list[Path]:
        """All that the model was read from."""
        if self._saved:
            return [self._saved.file] if self._saved.file else []
        return [Path(known.path) for known in self._fingerprints]

    def first_plans(self) -> Sequence[Plan]:
        """The plan for the common case, and then any others that were saved with it."""
        if not self._saved:
            return [self.plan({})]
        if self._saved.allows_bfloat16 != self._allows_bfloat16:
            why = "it was saved with another precision"
        elif not self._target or not (code := self._saved.code()):
            why = "it has no code from this release of Niello"
        elif code[0].suits(self._target):
            plans: Sequence[Plan] = code[1]
            return plans
        elif code[0].device == self._target.device and (missing := code[0].missing_on(self._target)):
            why = f"its code needs {' and '.join(missing)}, which {self._target.name} lacks"
        else:
            why = f"its code is for {code[0].name}"
        with self._compiling_again(why):
            return [self._tuned_plan({}, ())]

    def plan(self, hints: Mapping[str, int], updates: Updates = ()) -> Plan:
        with self._compiling_again(f"none of its plans is for these {'updates' if updates else 'sizes'}"):
            return self._tuned_plan(hints, updates)

    @contextmanager
    def _compiling_again(self, why: str) -> Iterator[None]:
        """A saved model may be where the compiler is not."""
        try:
            yield
        except ImportError as error:
            if not self._saved:
                raise
            problem = f"{self._saved.origin} has to be compiled again, since {why}"
            raise UnsupportedError(f"{problem}; but the compiler is not all installed ({error})") from None

    def _tuned_plan(self, hints: Mapping[str, int], updates: Updates) -> Plan:
        identity = self._saved.digest if self._saved else self._source.path
        options = self._target, self._allows_bfloat16, sorted(hints.items()), sorted(updates)
        described = str(identity), getattr(self._source, "options", ())
        key = cache.key(self._reader_digest(), *described, *options) if identity and self._target else None
        plan = self._untuned_plan(hints, updates, key)
        # Closing a file drops the locks that SQLite holds on it in this process, so the perf-db is not opened.
        version = fingerprints.without_opening(settings.perf_db_path())
        if self._target is None or not (version.size or self.saved_tuning):
            return plan
        # The tuned kernels are an entry of their own, so a change to the perf-db rewrites no weights.
        key, stamp = key and cache.key(key, "tuned"), (tuple(version), self._stamp, self.saved_tuning)
        if not (key and (entry := cache.load("plans", key)) and entry[0] == stamp):
            from niello.compiler.search.lookup import stored_entries, tuned_kernels

            is_settled = version.settle()
            with cache.deriving_from(self.files):
                entry = stamp, tuned_kernels(plan, self._target, stored_entries(self._target, self.saved_tuning))
                if key and is_settled:
                    cache.store("plans", key, entry)
        return replace(plan, tuned=entry[1])

    def _reader_digest(self) -> str:
        """Of the source code that makes its graph. A saved model may come from any front end."""
        front_end = getattr(self._source, "front_end", None)
        return cache.source_digest("engine", "loading", front_end) if front_end else cache.source_digest()

    @without_collections()
    def _untuned_plan(self, hints: Mapping[str, int], updates: Updates, key: str | None) -> Plan:
        if key and (entry := cache.load("plans", key)):
            stored, plan = tuple(map(Fingerprint._make, entry[0])), entry[1]
            if self._fingerprints in ((), stored) and fingerprints.are_current(stored):
                self._fingerprints = stored
                return plan
        from niello.compiler.pipeline import compile_graph  # A warm start imports no compiler.

        graph = replace(self.graph(hints), updates=dict(updates)) if updates else self.graph(hints)
        with cache.deriving_from(self.files):
            plan = compile_graph(graph, self._target)
            if len(self._fingerprints) > 1:
                self.require_unchanged()  # Or else it may have mixed two versions of the model.
            if key and fingerprints.are_current(self._fingerprints):
                cache.store("plans", key, (self._stamp, plan))
        return plan

    @property
    def _stamp(self) -> tuple[tuple[object, ...], ...]:
        return tuple(map(tuple, self._fingerprints))  # An archive keeps plain tuples.

    def graph(self, hints: Mapping[str, int]) -> Graph:
        self.require_unchanged()
        if self._source.path and not self._fingerprints:
            graph = self._read_first(self._source.path, hints)
        else:
            graph = self._source.read(hints)[0]
        return replace(graph, allows_bfloat16=True) if self._allows_bfloat16 else graph

    def _read_first(self, path: Path, hints: Mapping[str, int]) -> Graph:
        """A fingerprint must be older than the reading that it stands for, but only reading shows all the files."""
        main, start = _settled([path]), time.time_ns()
        graph, (_, *others) = self._source.read(hints)
        self._fingerprints = main + _settled(others)
        if any(fingerprints.has_changed_since(start, other, path.parent) for other in others):
            graph = self._source.read(hints)[0]
        return graph

    def portable(self) -> Portable:
        if not isinstance(self._source, PortableSource):
            raise UnsupportedError("this model has no source that can be saved")
        self.require_unchanged()
        return self._source.portable()

    def require_unchanged(self) -> None:
        if not fingerprints.are_current(self._fingerprints):
            raise FormatError(f"{self._source.path} has changed since it was loaded; load it again")


def anticipate_compiling(target: Target | None) -> None:
    """With an empty cache there will be kernels to compile, so the workers may start while the model is read."""
    if target and cache.is_empty("kernels"):
        from niello.compiler import workers

        workers.prestart()


def _settled(paths: Sequence[Path]) -> tuple[Fingerprint, ...]:
    taken = tuple(map(fingerprints.take, paths))
    for fingerprint in taken:
        fingerprint.settle()
    return taken

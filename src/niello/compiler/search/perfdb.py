"""The perf-db: the configs that won, in SQLite. Unlike the cache, it holds what takes minutes to find again."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import sqlite3
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from niello import locks, settings
from niello.compiler.backends.solver import PerformanceConfig, Solver
from niello.errors import ArgumentError, FormatError, PerfDbError
from niello.ir.signature import Signature
from niello.runtime.devices.cpu import target as targets
from niello.runtime.plan import Tuned, bucket_of
from niello.runtime.target import Target

SCHEMA_VERSION = 1
_SCHEMA = """
CREATE TABLE IF NOT EXISTS configs (
    target TEXT NOT NULL, signature TEXT NOT NULL, bucket TEXT NOT NULL, solver TEXT NOT NULL, config TEXT NOT NULL,
    PRIMARY KEY (target, signature, bucket, solver)
)"""
_HEADER = f"# Niello perf-db, version {SCHEMA_VERSION}"
_PATIENCE_SECONDS = 30  # With another process's lock.
_lock = locks.new()  # A connection must not be open across a fork.
T = TypeVar("T")


class Entry(NamedTuple):
    target: str
    signature: str  # A digest of its text.
    bucket: str  # Such as "1,128".
    solver: str
    config: str


class PerfDb:
    """Configs by Signature, target, bucket of free sizes and solver. Where several solvers have one, the latest wins.

    Any number of threads and processes may use one file at once. `path` defaults to the user's own.
    """

    def __init__(self, path: str | os.PathLike[str] | None = None, target: Target | None = None) -> None:
        self.path = settings.perf_db_path() if path is None else Path(path).absolute()
        self._target = target or targets.current()
        self._machine = self._target.tuning_name

    def store(self, signature: Signature, solver: Solver, config: PerformanceConfig, sizes: Sequence[int] = ()) -> None:
        """Choose this solver and config for `sizes`, the signature's free sizes, and the others in their bucket."""
        if not _fits(signature, self._target, solver, config):
            raise ArgumentError(
                f"{solver.name} with {config} is not valid for this signature on the {self._target.device}"
            )
        self.add([self.entry(signature, sizes, solver.name, str(config))])

    def load(self, signature: Signature, solver: Solver, sizes: Sequence[int] = ()) -> PerformanceConfig | None:
        """The solver's stored config, if there is one and it is still valid."""
        wanted = _bucket(signature, sizes), solver.name
        entry = next((x for _, x in matching([signature], self.entries()) if (x.bucket, x.solver) == wanted), None)
        return entry and self.validated(entry, signature, [solver])

    def entry_of(self, tuned: Tuned) -> Entry:
        return self.entry(tuned.kernel.signature, tuned.bucket, tuned.kernel.solver, tuned.kernel.config)

    def entry(self, signature: Signature, sizes: Sequence[int], solver: str, config: str) -> Entry:
        return Entry(self._machine, _digest(signature), _bucket(signature, sizes), solver, config)

    def entries(self, older: Iterable[Entry] = ()) -> list[Entry]:
        """Those for this target, oldest first. The `older` ones count as if they had been stored before the rest."""
        return [x for x in older if x.target == self._machine] + self._read("WHERE target = ?", self._machine)

    def validated(self, entry: Entry, signature: Signature, solvers: Iterable[Solver]) -> PerformanceConfig | None:
        """An entry's config, or None with a warning if it is of no use to any of `solvers`."""
        for solver in solvers:
            with contextlib.suppress(FormatError):
                if solver.name == entry.solver and len(parse_bucket(entry.bucket)) == len(signature.sizes):
                    config = solver.parse_config(entry.config)
                    if _fits(signature, self._target, solver, config):
                        return config
        warnings.warn(
            f"skipping an entry of {self.path} that is not valid: {entry.solver} {entry.config}", stacklevel=2
        )
        return None

    def export_text(self) -> str:
        """Every entry, for every target, a line each."""
        return "".join(f"{line}\n" for line in (_HEADER, *(json.dumps(entry._asdict()) for entry in self._read())))

    def import_text(self, text: str) -> int:
        """Merge what `export_text` gave, all of it or none. Returns how many entries there were."""
        header, *lines = text.splitlines() or [""]
        if header.strip() != _HEADER:
            raise FormatError(f"an exported perf-db begins with {_HEADER!r}, not {header[:60]!r}")
        entries = [_parse_entry(line, number) for number, line in enumerate(lines, 2) if line.strip()]
        self.add(entries)
        return len(entries)

    def __len__(self) -> int:
        return len(self._read())

    def _read(self, condition: str = "", *parameters: str) -> list[Entry]:
        def select(connection: sqlite3.Connection) -> list[Entry]:
            query = f"SELECT {', '.join(Entry._fields)} FROM configs {condition} ORDER BY rowid"
            connection.execute("BEGIN")
            rows = connection.execute(query, parameters) if self._has_schema(connection) else ()
            return [Entry(*map(str, row)) for row in rows]

        return self._transact(select) if os.path.exists(self.path) else []

    def add(self, entries: Sequence[Entry]) -> None:
        def insert(connection: sqlite3.Connection) -> None:
            connection.execute("BEGIN IMMEDIATE")
            if not self._has_schema(connection):
                connection.execute(_SCHEMA)
                connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
            connection.executemany("INSERT OR REPLACE INTO configs VALUES (?, ?, ?, ?, ?)", entries)
            connection.execute("COMMIT")

        with contextlib.suppress(OSError):  # Opening the file then fails, and says so.
            self.path.parent.mkdir(parents=True, exist_ok=True)
        self._transact(insert)

    def _has_schema(self, connection: sqlite3.Connection) -> bool:
        """False for a new file. Any other but a perf-db of this version is refused, and left as it is."""
        pragmas = ("user_version", "schema_version", "application_id")
        version, changes, application = (connection.execute(f"PRAGMA {name}").fetchone()[0] for name in pragmas)
        if not (version or changes or application):
            return False
        columns = tuple(row[1] for row in connection.execute("PRAGMA table_info(configs)")) if version else ()
        if columns and version != SCHEMA_VERSION:
            raise PerfDbError(f"{self.path} has version {version}, and this Niello knows version {SCHEMA_VERSION}")
        if columns != Entry._fields:
            raise PerfDbError(f"{self.path} is another program's database, and not a perf-db that this Niello knows")
        return True

    def _transact(self, work: Callable[[sqlite3.Connection], T], is_last_try: bool = False) -> T:
        before = _identity(self.path)
        try:
            with (
                _lock,
                contextlib.closing(sqlite3.connect(self.path, _PATIENCE_SECONDS, isolation_level=None)) as connection,
            ):
                connection.text_factory = lambda raw: raw.decode(errors="replace")
                return work(connection)
        except sqlite3.DatabaseError as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            # Under a name that the caller chose, what is no database at all may be any other file.
            is_damaged = code == sqlite3.SQLITE_CORRUPT or (
                code == sqlite3.SQLITE_NOTADB and self.path.name == settings.perf_db_path().name
            )
            if is_last_try or not is_damaged:
                raise PerfDbError(f"cannot use the perf-db {self.path}: {error}") from None
            if _identity(self.path) == before:  # Otherwise another process has already replaced it.
                self._set_aside(error)
        return self._transact(work, is_last_try=True)

    def _set_aside(self, cause: Exception) -> None:
        aside = self.path.with_name(f"{self.path.name}.damaged-{time.time_ns()}")
        with contextlib.suppress(OSError):
            self.path.rename(aside)
            warnings.warn(f"the perf-db was damaged ({cause}), and has been moved to {aside}", stacklevel=2)


def matching(signatures: Iterable[Signature], entries: Iterable[Entry]) -> list[tuple[Signature, Entry]]:
    by_digest = {_digest(signature): signature for signature in signatures}
    return [(by_digest[entry.signature], entry) for entry in entries if entry.signature in by_digest]


def parse_bucket(text: str) -> tuple[int, ...]:
    try:
        return tuple(int(part) for part in text.split(",") if text)
    except ValueError:
        raise FormatError(f"{text!r} is not a bucket of sizes") from None


def _bucket(signature: Signature, sizes: Sequence[int]) -> str:
    if len(sizes) != len(signature.sizes):
        raise ArgumentError(f"this signature has {len(signature.sizes)} free sizes, but {len(sizes)} were given")
    return ",".join(map(str, bucket_of(sizes)))


def _digest(signature: Signature) -> str:
    return hashlib.sha256(signature.text.encode()).hexdigest()[:32]


def _fits(signature: Signature, target: Target, solver: Solver, config: PerformanceConfig) -> bool:
    is_applicable = solver.device == target.device and solver.is_applicable(signature, target)
    return is_applicable and solver.is_valid_config(signature, target, config)


def _identity(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except OSError:
        return None


def _parse_entry(line: str, number: int) -> Entry:
    with contextlib.suppress(ValueError, TypeError, RecursionError):
        entry = Entry(**json.loads(line))
        if all(isinstance(field, str) and field.isprintable() for field in entry):
            return entry
    raise FormatError(f"line {number} is not an entry of a perf-db: {line[:80]!r}")

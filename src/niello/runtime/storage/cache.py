"""The disk cache of kernels and plans. It is disposable: any trouble with it costs at most a recompile."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import stat
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from niello import files, settings
from niello.errors import FormatError
from niello.runtime.storage import archive

Section = Literal["kernels", "plans", "downloads"]
SECTIONS: tuple[Section, ...] = ("kernels", "plans", "downloads")

_SLACK = 64  # A trim leaves one part in so many free.

_room: dict[tuple[Path, int], int] = {}  # What this process may still write, by the cache's folder and limit.
_sources: ContextVar[Collection[Path]] = ContextVar("sources", default=())


@dataclass(frozen=True)
class Usage:
    entries: int
    bytes: int


def key(*parts: object) -> str:
    """A name for whatever `parts` shape. The source of the compiler and of what it rests on is always one of them."""
    return hashlib.sha256(repr((source_digest("ir", "compiler", "runtime"), *parts)).encode()).hexdigest()[:40]


def load(section: Section, name: str) -> Any | None:
    path = settings.cache_dir() / section / name
    try:
        value = archive.read(path)
    except FileNotFoundError:
        return None
    except (OSError, FormatError) as error:
        settings.debug(1, f"ignoring a cache entry: {error}")
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # Eviction goes by this time.
    return value


def store(section: Section, name: str, value: Any) -> None:
    folder = settings.cache_dir() / section
    try:
        folder.mkdir(parents=True, exist_ok=True)
        archive.write(folder / name, value, is_private=not _may_share(folder))
        _count((folder / name).stat().st_size)
    except OSError as error:
        settings.debug(1, f"cannot write to the cache: {error}")


@contextlib.contextmanager
def deriving_from(sources: Collection[Path]) -> Iterator[None]:
    """An entry is for its owner alone, unless it is stored in such a block and others can read all of the `sources`.

    Plans hold weights, and even a kernel holds small constants.
    """
    token = _sources.set(sources)
    try:
        yield
    finally:
        _sources.reset(token)


def _may_share(folder: Path) -> bool:
    """Whoever reaches `folder` has already passed the folders that it has in common with a source."""
    sources, passed = [path.resolve() for path in _sources.get()], folder.resolve().parents
    gates = {parent for path in sources for parent in path.parents if parent not in passed}
    needs = [(path, stat.S_IROTH) for path in sources] + [(gate, stat.S_IXOTH) for gate in gates]
    try:
        return bool(sources) and all(path.stat().st_mode & bit for path, bit in needs)
    except OSError:
        return False


def _count(written: int) -> None:
    """Listing a full cache takes longer than compiling a kernel, so that is done only when the room may be used up."""
    cache = _, limit = settings.cache_dir(), settings.cache_limit_bytes()
    _room[cache] = _room.get(cache, 0) - written
    if _room[cache] < 0:
        _room[cache] = limit // _SLACK
        _trim(limit - limit // _SLACK)


def _trim(room: int) -> None:
    """Drop the entries used longest ago until the rest fit."""
    entries = [entry for section in SECTIONS for entry in _entries(section)]
    for path, status in sorted(entries, key=lambda entry: -entry[1].st_mtime_ns):
        if status.st_size <= room:
            room -= status.st_size
        else:
            with contextlib.suppress(OSError):
                os.unlink(path)


def is_empty(section: Section) -> bool:
    try:
        with os.scandir(settings.cache_dir() / section) as listing:
            return next(listing, None) is None
    except OSError:
        return True


def usage(section: Section) -> Usage:
    sizes = [status.st_size for _, status in _entries(section)]
    return Usage(len(sizes), sum(sizes))


def clear() -> None:
    """Remove every entry. Anything else in the folder stays."""
    for section in SECTIONS:
        for path, _ in _entries(section):
            Path(path).unlink(missing_ok=True)


def _entries(section: Section) -> list[tuple[str, os.stat_result]]:
    """Only files named as we name them, since NIELLO_CACHE_DIR may be a folder that holds others."""
    found = []
    with contextlib.suppress(OSError), os.scandir(settings.cache_dir() / section) as listing:
        for entry in listing:
            is_draft = entry.name.startswith(files.DRAFT_PREFIX)
            if is_draft or (len(entry.name) == 40 and not entry.name.strip("0123456789abcdef")):
                with contextlib.suppress(OSError):  # Another process may have just removed it.
                    found.append((entry.path, entry.stat()))
    return found


@functools.cache
def source_digest(*packages: str) -> str:
    """It differs between any two builds of these packages of Niello's. With none, it is of all the source."""
    digest = hashlib.sha256()
    for package in packages or (".",):
        for path in sorted((Path(__file__).parents[2] / package).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()

"""Tells whether a path still means the same bytes, without reading them where the file system's times will do."""

from __future__ import annotations

import os
import time
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_SECOND = 1_000_000_000
_SHORT_TICK, _LONG_TICK = _SECOND // 50, 2 * _SECOND


class Fingerprint(NamedTuple):
    path: str
    inode: int = 0
    size: int = 0
    modified: int = 0
    changed: int = 0
    checksum: int | None = None

    @property
    def has_fine_times(self) -> bool:
        """Whole seconds are the mark of a coarse clock, or of an image whose files all have one made-up time."""
        return bool(self.changed % _SECOND)

    def settle(self) -> bool:
        """Whether a later write will show. One in the same tick of the clock would not; a short tick is waited out."""
        left = self.changed + (_SHORT_TICK if self.has_fine_times else _LONG_TICK) - time.time_ns()
        if self.has_fine_times and left > 0:
            time.sleep(min(left, _SHORT_TICK) / _SECOND)
        return self.has_fine_times or self.checksum is not None or left <= 0


def without_opening(path: Path | str) -> Fingerprint:
    try:
        status = os.stat(path)
    except OSError:
        return Fingerprint(str(path))
    return Fingerprint(str(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def take(path: Path | str) -> Fingerprint:
    if (found := without_opening(path)).has_fine_times or not found.size:
        return found
    checksum = 0
    with suppress(OSError), open(path, "rb") as file:
        while chunk := file.read(1 << 20):
            checksum = zlib.crc32(chunk, checksum)
    return found._replace(checksum=checksum)


def are_current(fingerprints: Iterable[Fingerprint]) -> bool:
    return all(take(known.path) == known for known in fingerprints)


def has_changed_since(moment: int, path: Path, folder: Path) -> bool:
    """Whether the file, or a link or folder on the way to it from `folder`, may have changed since `moment`."""
    steps = [path, *(parent for parent in path.parents if folder in parent.parents)]
    try:
        statuses = [path.stat(), *map(Path.lstat, steps)]
    except OSError:
        return True
    return any(x.st_ctime_ns + (_SHORT_TICK if x.st_ctime_ns % _SECOND else _LONG_TICK) > moment for x in statuses)

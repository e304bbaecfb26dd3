"""The one rule for every writer: never onto a file that is read, and the older file stays whole until the new one is.

What is made from a file that others may not read is for its owner alone.
"""

from __future__ import annotations

import os
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from niello.errors import ArgumentError, MissingFolderError, WriteError

DRAFT_PREFIX = ".niello-draft-"

AnyPath = str | os.PathLike[str]


@contextmanager
def saving(path: AnyPath, inputs: Collection[AnyPath] = (), is_durable: bool = False) -> Iterator[BinaryIO]:
    """`replacing` for a file that the user asked for. `inputs` are all the files that the command or model reads."""
    check_output(path, inputs)
    is_private = any(not status.st_mode & stat.S_IROTH for status in map(_regular_file, inputs) if status)
    try:
        with replacing(expanded(path), is_private, is_durable) as file:
            yield file
    except OSError as error:
        kind = MissingFolderError if isinstance(error, FileNotFoundError) else WriteError
        raise kind(f"cannot write {os.fsdecode(path)}: {error.strerror or error}") from error


def check_output(path: AnyPath, inputs: Collection[AnyPath]) -> None:
    """Raise what `saving` would for this name. A command calls it first, so as not to fail after all its work."""
    for source in inputs:
        if is_same(path, source):
            raise ArgumentError(
                f"writing {os.fsdecode(path)} would overwrite the input {os.fsdecode(source)}; name another file"
            )
    # Renaming needs only the folder's permission, so it would replace a file that is protected from writing.
    if _regular_file(expanded(path)) and not os.access(expanded(path), os.W_OK):
        raise WriteError(f"cannot write {os.fsdecode(path)}: it is read-only")


def is_same(output: AnyPath, source: AnyPath) -> bool:
    """Whether they are one file, under any of its names."""
    older, status = _regular_file(expanded(output)), _regular_file(source)
    return bool(older and status and os.path.samestat(older, status))


def expanded(path: AnyPath) -> Path:
    """Where `saving` writes. A shell leaves the tilde of `--output=~/name` as it is."""
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise ArgumentError(f"a file is written to a path, not to {path!r:.80}")
    return Path(os.path.expanduser(os.fsdecode(path)))


@contextmanager
def replacing(path: Path, is_private: bool = False, is_durable: bool = False) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` if the block succeeds. Links, pipes and devices are written through.

    A durable one is on the disk before it does so, and so a power cut leaves either it or the old one.
    """
    if path.exists() and not path.is_file():
        with path.open("wb") as file:
            yield file
        return
    destination = Path(os.path.realpath(path))
    draft, older = destination.with_name(DRAFT_PREFIX + os.urandom(8).hex()), _regular_file(destination)
    # Whoever opens a file keeps it when its permissions change, so they never start wider than they end.
    mode = 0o600 if is_private or older else 0o666
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            if older and not is_private:
                _inherit(file.fileno(), older)
            yield file
            if is_durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, destination)
    finally:
        if draft.exists():
            draft.unlink()


def _inherit(descriptor: int, older: os.stat_result) -> None:
    mode = older.st_mode & 0o777
    try:
        os.fchown(descriptor, older.st_uid if os.geteuid() == 0 else -1, older.st_gid)
    except OSError:
        mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3  # Another group gets only what everyone had.
    with suppress(OSError):  # This file system may have no permissions.
        os.fchmod(descriptor, mode)


def _regular_file(path: AnyPath) -> os.stat_result | None:
    """A terminal or a pipe may be both read and written, and its permissions say nothing of what passes through."""
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status if stat.S_ISREG(status.st_mode) else None

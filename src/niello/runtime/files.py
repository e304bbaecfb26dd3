"""Writing a file so that nobody ever sees half of it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from niello.errors import WriteError

DRAFT_PREFIX = ".niello-draft-"


@contextmanager
def replacing(path: Path, is_durable: bool = False) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` if the block succeeds. Links, pipes and devices are written through.

    A durable one is on the disk before it does so, and so a power cut leaves either it or the old one.
    """
    if path.exists() and not path.is_file():
        with path.open("wb") as file:
            yield file
        return
    destination = Path(os.path.realpath(path))
    # Not `tempfile`, whose files only their owner can read.
    draft = destination.with_name(DRAFT_PREFIX + os.urandom(8).hex())
    try:
        with draft.open("xb") as file:
            with suppress(OSError):  # There may be no older file, or no permissions on this file system.
                draft.chmod(destination.stat().st_mode)
            yield file
            if is_durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(draft, destination)
    finally:
        if draft.exists():
            draft.unlink()


@contextmanager
def saving(path: str | os.PathLike[str], is_durable: bool = False) -> Iterator[BinaryIO]:
    """`replacing` for a file that the user asked for."""
    try:
        with replacing(expanded(path), is_durable) as file:
            yield file
    except OSError as error:
        raise WriteError(f"cannot write {os.fsdecode(path)}: {error.strerror or error}") from error


def expanded(path: str | os.PathLike[str]) -> Path:
    """Where `saving` writes. A shell leaves the tilde of `--output=~/name` as it is."""
    return Path(os.path.expanduser(os.fsdecode(path)))


def would_replace(path: str | os.PathLike[str], other: Path) -> bool:
    """Whether `saving` to `path` would take the place of the file `other`, under any of its names."""
    try:
        return expanded(path).samefile(other)
    except OSError:
        return False

"""The containers that the step of a loop writes while it is recorded, and what each held before."""

from __future__ import annotations

import weakref
from typing import Any

from niello.engine import lazy


def note_write(container: Any) -> None:
    """Before it gets another value."""
    if recording := lazy.current_recording():
        known = recording.written.get(id(container))
        if known is None or known[0]() is not container:
            if known:  # A container that is gone has left its address to this one.
                lazy.release(known[1])
            recording.written[id(container)] = weakref.ref(container), lazy.hold(container._lazy)


def survivors(recording: lazy.Recording) -> list[Any]:
    return [container for reference, _ in recording.written.values() if (container := reference()) is not None]


def undo(recording: lazy.Recording) -> None:
    while recording.written:
        reference, before = recording.written.popitem()[1]
        if (container := reference()) is None:
            lazy.release(before)
        else:
            container._become(before)

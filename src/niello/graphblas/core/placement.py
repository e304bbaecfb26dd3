"""Where work runs."""

from __future__ import annotations

from typing import Self

from niello.engine import lazy


class use:
    """Run later work on `device` ("cpu", "gpu" or "reference") with `threads`. What is left out stays as it is.

    In a `with` statement, the earlier setting returns at the end. Work that is pending runs before either change.
    """

    def __init__(self, device: str | None = None, threads: int | None = None) -> None:
        self._earlier = lazy.setting()
        lazy.use(device or self._earlier[0], self._earlier[1] if threads is None else threads)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        lazy.use(*self._earlier)

"""python-graphblas's two settings. Each has one value here."""

from __future__ import annotations

import contextlib
from collections import UserDict
from typing import Any

from niello.graphblas.exceptions import NotImplementedException


class _Config(UserDict[str, bool]):
    def __init__(self) -> None:
        self.data = {"autocompute": True, "mapnumpy": False}

    def __setitem__(self, name: str, value: bool) -> None:
        if self[name] != value:
            raise NotImplementedException(f"{name} is always {self[name]} in Niello")

    def set(self, **settings: bool) -> contextlib.AbstractContextManager[Any]:
        self.update(settings)
        return contextlib.nullcontext()


config = _Config()

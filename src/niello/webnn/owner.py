"""What tensors and graphs need of the context that they belong to."""

from __future__ import annotations

import weakref
from typing import Protocol

from niello import locks
from niello.errors import InvalidStateError
from niello.runtime import devices
from niello.runtime.context import Timeline


class Member(Protocol):
    def destroy(self) -> None: ...


class Owner:
    def __init__(self, device: devices.Device) -> None:
        self._timeline = Timeline(device)
        self._members: weakref.WeakSet[Member] = weakref.WeakSet()
        self._members_lock = locks.new()
        self._is_destroyed = False

    def _adopt(self, member: Member) -> None:
        with self._members_lock:
            self._check_alive()
            self._members.add(member)

    def _check_alive(self) -> None:
        if self._is_destroyed:
            raise InvalidStateError("the context has been destroyed")

"""Devices: the protocol, and the registry that finds one by name."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from niello.errors import ArgumentError, UnknownDeviceError
from niello.ir.dtypes import Array, DType
from niello.runtime.plan import Job, Stage
from niello.runtime.target import Target


class Program(Protocol):
    """A stage at known sizes."""

    @property
    def stage(self) -> Stage: ...


class LoadedStage(Protocol):
    def bind(self, sizes: Mapping[str, int]) -> Program: ...


class Device(Protocol):
    """Buffers are the device's own objects. One with no `target` gets each stage as a single reference kernel.

    A device may also offer `prepare`, `load_control` and `allocate_aligned`, as the CPU does, and `clear`,
    `allocate_result` and `when_lost`, as the GPU does.
    """

    @property
    def target(self) -> Target | None: ...

    def allocate(self, shape: tuple[int, ...], dtype: DType) -> Any:
        """A buffer with any contents."""

    def upload(self, array: Array) -> Any:
        """A buffer with the contents of `array`. It may share the array's memory."""

    def write(self, buffer: Any, array: Array) -> None:
        """Copy an array of the same shape and type, with any strides, into a buffer from `allocate`."""

    def download(self, buffer: Any) -> Array:
        """The contents of `buffer`. The array may share its memory."""

    def load(self, stage: Stage, constants: Sequence[Array]) -> LoadedStage: ...

    def submit(self, jobs: Sequence[Job], seconds: list[float] | None) -> None:
        """Run `jobs` in order. If `seconds` is a list, append each step's time to it."""


def _cpu(threads: int | None) -> Device:
    from niello.runtime.devices.cpu.device import CpuDevice

    return CpuDevice(threads)


def _gpu(threads: int | None) -> Device:
    from niello.runtime.devices.gpu.device import GpuDevice

    return GpuDevice()


def _reference(threads: int | None) -> Device:
    from niello.runtime.devices.reference import ReferenceDevice

    return ReferenceDevice()


_FACTORIES: dict[str, Callable[[int | None], Device]] = {"cpu": _cpu, "gpu": _gpu, "reference": _reference}
_BUILT_IN = frozenset(_FACTORIES)


def register_device(name: str, factory: Callable[[int | None], Device]) -> None:
    """Add a device that `load` and `create_context` accept by name. `factory` gets the `threads` asked for, or None."""
    if not isinstance(name, str) or not name or not callable(factory):
        raise ArgumentError(f"a device needs a name and a function that makes it, not {name!r} and {factory!r}")
    if name in _BUILT_IN:
        raise ArgumentError(f"the built-in device {name!r} cannot be replaced")
    _FACTORIES[name] = factory


def names() -> list[str]:
    return list(_FACTORIES)


def create(name: str, threads: int | None = None) -> Device:
    if threads is not None and (not isinstance(threads, int) or isinstance(threads, bool) or threads < 1):
        raise ArgumentError(f"threads must be a positive whole number, not {threads!r}")
    if not isinstance(name, str) or name not in _FACTORIES:
        raise UnknownDeviceError(f"there is no device {name!r}; the devices are {', '.join(map(repr, _FACTORIES))}")
    return _FACTORIES[name](threads)

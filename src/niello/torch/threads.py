"""The device for a compiled graph, which shares PyTorch's threads where it can."""

from __future__ import annotations

import ctypes

import torch

from niello import settings
from niello.runtime import devices
from niello.runtime.devices import Device
from niello.runtime.devices.cpu.device import CpuDevice
from niello.runtime.devices.cpu.team import Lender


def device_for(name: str, threads: int | None) -> Device:
    """OpenMP starts and ends threads whenever their number changes, so only PyTorch's own number is borrowed."""
    threads = (settings.threads() or torch.get_num_threads()) if threads is None else threads
    if name == "cpu" and threads == torch.get_num_threads() and torch.backends.openmp.is_available():
        return CpuDevice(torch.get_num_threads(), _openmp())
    return devices.create(name, threads)


def _openmp() -> Lender:
    """GNU's, LLVM's and Intel's runtimes all have these. A library's handle finds the one that it was linked with."""
    library = ctypes.CDLL(torch._C.__file__)
    functions = library.GOMP_parallel_start, library.GOMP_parallel_end
    return Lender(*(ctypes.cast(function, ctypes.c_void_p).value or 0 for function in functions))

"""A back end for each kind of device. Nothing else in the compiler asks which kind it is compiling for."""

import pkgutil

from niello.compiler.backends.backend import Backend
from niello.runtime.target import Target

# By name, so that none is imported before a device of its kind is used.
_backends: dict[str, Backend | str] = {
    "cpu": "niello.compiler.backends.cpu.backend:BACKEND",
    "gpu": "niello.compiler.backends.gpu.backend:BACKEND",
}


def register(backend: Backend) -> None:
    _backends[backend.device] = backend


def serving(target: Target) -> Backend:
    backend = _backends[target.device]
    return pkgutil.resolve_name(backend) if isinstance(backend, str) else backend

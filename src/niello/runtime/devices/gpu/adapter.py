"""Finds the GPU. A process has one connection to it, which all its models and contexts share."""

from __future__ import annotations

import contextlib
import ctypes
import os
import warnings
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from niello import locks, settings
from niello.errors import ArgumentError, DeviceError, NielloError
from niello.runtime.devices.gpu.abi import PADDING, Fault
from niello.runtime.devices.gpu.buffers import Pool
from niello.runtime.devices.gpu.target import GpuTarget

_PREFERENCE = ("DiscreteGPU", "IntegratedGPU", "VirtualGPU", "Unknown", "CPU")
_FEATURES = {
    "subgroups": "subgroup",
    "float16": "shader-f16",
    "int64": "shader-int64",
    "float64": "shader-f64",
    "int64 atomics": "shader-int64-atomic-all-ops",
}
_BUILT_ON_INT64 = ("float64", "int64 atomics")
_TIMESTAMPS = "timestamp-query"
_WORD = memoryview(bytes(4))
# Windows resets a GPU that takes 2 s over one submission. The slowest of each kind needs under 1 s for so many
# multiply-adds, at 500 and at 50 GFLOP/s.
_MOST_WORK = {"DiscreteGPU": 2**37}
_MOST_WORK_ELSEWHERE = 2**34
_LONG_LOOP = 70_000
_LOOP_PROBE = f"""
@group(0) @binding(0) var<storage, read_write> rounds: u32;
@compute @workgroup_size(1) fn main() {{
    var count = 0u;
    for (var x = f32(rounds); x < {_LONG_LOOP}.0; x += 1.0) {{ count += 1u; }}
    rounds = count;
}}"""


class Connection:
    def __init__(self, adapter: Any) -> None:
        self.target = describe(adapter)
        self.most_work = _MOST_WORK.get(adapter.info["adapter_type"], _MOST_WORK_ELSEWHERE)  # In one submission.
        self.has_timestamps = _TIMESTAMPS in adapter.features
        self.lost: str | None = None  # Why it can no longer be used.
        self.watchers: list[weakref.WeakMethod[Callable[[str], None]]] = []
        self._lock = locks.new(is_awaited=False)
        features = [_FEATURES[name] for name in self.target.features] + [_TIMESTAMPS] * self.has_timestamps
        with self.use():
            self.device = adapter.request_device_sync(required_features=features, required_limits=adapter.limits)
            self.limits, self.queue = self.device.limits, self.device.queue
            self.pool = Pool(self.device, self.target.tensor_bytes)
            self.faults, self._probed = self.pool.take(4 * Fault.END), self.pool.take(4)
            self.queue.submit = self._submit  # A read submits too, inside wgpu.
            if self.target.is_software:
                self.target = replace(self.target, loop_limit=self._loop_limit())
        self.pipelines: dict[object, Any] = {}
        self.staging: Any = None  # Results come back through this buffer.

    @contextlib.contextmanager
    def use(self) -> Iterator[None]:
        """Every call into wgpu is made inside this."""
        import wgpu

        with self._lock:
            if self.lost:
                raise DeviceError(self.lost)
            try:
                yield
            except NielloError:
                raise
            except Exception as error:
                cause = " ".join(str(error).split())
                if "lost" in cause.lower() or self._fails_a_probe():
                    self.lost = f"the GPU {self.target.name} was lost, with all that was on it; load the model again"
                    for watcher in filter(None, (reference() for reference in self.watchers)):
                        watcher(self.lost)
                elif not isinstance(error, wgpu.GPUError | RuntimeError):
                    raise
                raise DeviceError(self.lost or f"the GPU {self.target.name} failed: {cause}") from error

    def wait(self) -> None:
        self.queue.read_buffer(self._probed.handle, 0, 4)

    def _loop_limit(self) -> int:
        """Older releases of lavapipe end a thread's loops early, and no limit of the adapter says so."""
        device, counter = self.device, self.device.create_buffer(size=4, usage="STORAGE|COPY_SRC")
        stage = {"module": device.create_shader_module(code=_LOOP_PROBE), "entry_point": "main"}
        pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
        layout, encoder = pipeline.get_bind_group_layout(0), device.create_command_encoder()
        bind_group = device.create_bind_group(layout=layout, entries=[{"binding": 0, "resource": counter}])
        compute_pass = encoder.begin_compute_pass()
        compute_pass.set_pipeline(pipeline)
        compute_pass.set_bind_group(0, bind_group)
        compute_pass.dispatch_workgroups(1)
        compute_pass.end()
        self.queue.submit([encoder.finish()])
        rounds = int.from_bytes(self.queue.read_buffer(counter), "little")
        return rounds if rounds < _LONG_LOOP else 0

    def _submit(self, commands: Sequence[Any]) -> None:
        """On a lost GPU, wgpu aborts the process in a submit, but raises in a write. So a write goes first."""
        self._probe()
        type(self.queue).submit(self.queue, commands)

    def _fails_a_probe(self) -> bool:
        """A read that fails does not say that the GPU was lost."""
        try:
            self._probe()
        except Exception as error:
            return "lost" in str(error).lower()
        return False

    def _probe(self) -> None:
        self.queue.write_buffer(self._probed.handle, 0, _WORD)


def describe(adapter: Any) -> GpuTarget:
    info, limits, unwanted = adapter.info, adapter.limits, settings.gpu_without()
    if unknown := [name for name in unwanted if name not in _FEATURES]:
        raise ArgumentError(f"NIELLO_GPU_WITHOUT names {unknown[0]!r}; the features are {', '.join(_FEATURES)}")
    features = [name for name, feature in _FEATURES.items() if feature in adapter.features and name not in unwanted]
    largest = limits["max-buffer-size"] // PADDING * PADDING
    return GpuTarget(
        name=f"{info['device']} on {info['backend_type']}",
        features=tuple(name for name in features if "int64" in features or name not in _BUILT_ON_INT64),
        threads=min(limits["max-compute-invocations-per-workgroup"], limits["max-compute-workgroup-size-x"]),
        shared_bytes=limits["max-compute-workgroup-storage-size"],
        bindings=min(limits["max-storage-buffers-per-shader-stage"], limits["max-bindings-per-bind-group"]),
        buffer_bytes=min(limits["max-storage-buffer-binding-size"], largest, 2**32 - 1) // PADDING * PADDING,
        loop_limit=0,
        is_software=info["adapter_type"] == "CPU",
        tensor_bytes=largest,
    )


def choose(adapters: list[Any], wanted: str | None) -> Any:
    """Real hardware before software. OpenGL lacks too much."""
    usable = [adapter for adapter in adapters if adapter.info["backend_type"] in ("Vulkan", "Metal", "D3D12")]
    if not usable:
        raise DeviceError("there is no GPU with a Vulkan, Metal or Direct3D 12 driver")
    names = {adapter: describe(adapter).name for adapter in usable}
    matching = [adapter for adapter in usable if (wanted or "").lower() in names[adapter].lower()]
    if not matching:
        raise DeviceError(f"NIELLO_GPU={wanted!r} matches no adapter; there are {', '.join(map(repr, names.values()))}")
    ranks = {kind: rank for rank, kind in enumerate(_PREFERENCE)}
    # With its default shader compiler, Direct3D has no int64.
    return min(matching, key=lambda x: (ranks.get(x.info["adapter_type"], 3), x.info["backend_type"] == "D3D12"))


_lock = locks.new()
_connection: Connection | None = None
_is_forked = False
_FORKED = 'the GPU cannot be used in a process forked after it was opened; start processes with the "spawn" method'


def connect() -> Connection:
    """The process's connection, or a new one if that was lost."""
    global _connection
    if _is_forked:
        raise DeviceError(_FORKED)
    with _lock:
        if _connection is None or _connection.lost:
            _connection = Connection(choose(_adapters(), settings.gpu()))
            if _connection.target.is_software:
                message = f"{_connection.target.name} is a software adapter: it runs on the CPU, and slowly"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
        return _connection


def _adapters() -> list[Any]:
    try:
        import wgpu
        from wgpu.backends.wgpu_native.extras import set_instance_extras
    except ImportError as error:
        raise DeviceError("the GPU device needs wgpu: pip install 'niello[gpu]'") from error
    if "XDG_RUNTIME_DIR" not in os.environ:
        os.environ.setdefault("NODEVICE_SELECT", "1")  # Mesa would look for a display, and print errors.
    with contextlib.suppress(RuntimeError):  # wgpu is in use already.
        set_instance_extras(backends=["Primary"])
    return list(wgpu.gpu.enumerate_adapters_sync())


def _disown() -> None:
    """The driver's threads are gone in a forked child, so any call would hang, even one that frees something."""
    global _is_forked
    if _connection:
        _is_forked, _connection.lost = True, _FORKED
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(_connection))


os.register_at_fork(after_in_child=_disown)

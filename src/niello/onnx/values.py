"""ONNX Runtime's `OrtValue` and `IOBinding`, on Tensors."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from niello.errors import ArgumentError, DataTypeError, InvalidStateError, ShapeError, UnknownDeviceError
from niello.ir import dtypes
from niello.ir.dtypes import Array, DType
from niello.onnx.element_types import CODES, NAMES, TYPES
from niello.runtime.tensor import Tensor

ElementType = npt.DTypeLike | int  # NumPy's type, or ONNX's number for it.
Runner = Callable[[Mapping[str, Any], Mapping[str, Tensor] | None], dict[str, Any]]


class OrtValue:
    """On the CPU it is the memory of an array, as in ONNX Runtime. On the GPU it is a Tensor."""

    def __init__(self, data: Array | Tensor) -> None:
        self._data = data

    @classmethod
    def ortvalue_from_numpy(cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0) -> OrtValue:
        if not isinstance(numpy_obj, np.ndarray):
            raise ArgumentError(f"an OrtValue is made from a NumPy array, not a {type(numpy_obj).__name__}")
        dtypes.storable(numpy_obj.dtype)
        return cls(Tensor(numpy_obj, "gpu") if _is_gpu(device_type) else np.require(numpy_obj, requirements=["C", "A"]))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls, shape: Sequence[int], element_type: ElementType, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        return cls.ortvalue_from_numpy(np.zeros(shape, _dtype(element_type)), device_type)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        return cls.ortvalue_from_numpy(np.from_dlpack(data))

    def __dlpack__(self, **options: Any) -> Any:
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.numpy().__dlpack_device__()

    def numpy(self) -> Array:
        return np.asarray(self._data)

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self._data, dtype, copy=copy)

    def update_inplace(self, data: Array | OrtValue) -> None:
        array = np.asarray(data)
        if array.dtype != self._data.dtype:
            raise DataTypeError(f"{array.dtype} cannot be written into an OrtValue of {self._data.dtype}")
        if array.shape != self._data.shape:
            raise ShapeError(f"{list(array.shape)} cannot be written into an OrtValue of {self.shape()}")
        if isinstance(self._data, Tensor):
            self._data = Tensor(array, "gpu")
        else:
            self._data[...] = array

    def shape(self) -> list[int]:
        return list(self._data.shape)

    def data_type(self) -> str:
        return NAMES[self._data.dtype]

    def element_type(self) -> int:
        return CODES[self._data.dtype]

    def tensor_size_in_bytes(self) -> int:
        return self._data.nbytes

    def device_name(self) -> str:
        return "gpu" if isinstance(self._data, Tensor) else "cpu"

    def data_ptr(self) -> int:
        if isinstance(self._data, Tensor):
            raise InvalidStateError("an OrtValue on the GPU has no address")
        return self._data.ctypes.data

    def has_value(self) -> bool:
        return True

    def is_tensor(self) -> bool:
        return True

    def _place(self) -> object:
        """Equal for two values that are the same memory."""
        return (
            id(self._data) if isinstance(self._data, Tensor) else (self.data_ptr(), self._data.shape, self._data.dtype)
        )


class IOBinding:
    """An output that is bound to the memory of an input updates it in place."""

    def __init__(self, session: Any) -> None:
        self._names = {"input": session._input_names, "output": [x.name for x in session.get_outputs()]}
        self._device_name, self._device = session._model._placement[0], session._model._device
        self._inputs: dict[str, OrtValue] = {}
        self._outputs: dict[str, OrtValue | str] = {}  # Or the device on which each run makes a new one.
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Array) -> None:
        self.bind_ortvalue_input(name, OrtValue.ortvalue_from_numpy(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        self.bind_ortvalue_input(name, _at_address(device_type, element_type, shape, buffer_ptr))

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._inputs[self._known("input", name)] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        if buffer_ptr is None:
            self._outputs[self._known("output", name)] = "gpu" if _is_gpu(device_type) else "cpu"
        elif element_type is None or shape is None:
            raise ArgumentError("an output that is bound to an address needs its element_type and shape")
        else:
            self.bind_ortvalue_output(name, _at_address(device_type, element_type, shape, buffer_ptr))

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        if isinstance(ortvalue._data, np.ndarray) and not ortvalue._data.flags.writeable:
            raise ArgumentError(f"output {name!r} cannot go into a read-only array")
        self._outputs[self._known("output", name)] = self._results[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        if pending := [name for name in self._outputs if name not in self._results]:
            raise InvalidStateError(f"the binding has no output {pending[0]!r} until it has been run")
        return [self._results[name] for name in self._outputs]

    def copy_outputs_to_cpu(self) -> list[Array]:
        return [np.array(value.numpy()) for value in self.get_outputs()]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs, self._results = {}, {}

    def synchronize_inputs(self) -> None:
        """Every call has ended by the time that it returns."""

    synchronize_outputs = synchronize_inputs

    def _known(self, side: str, name: str) -> str:
        if name not in self._names[side]:
            raise ArgumentError(f"the model has no {side} {name!r}, only {', '.join(map(repr, self._names[side]))}")
        return name

    def _run(self, run: Runner) -> None:
        if not self._outputs:
            raise ArgumentError("the binding has no outputs")
        places = {name: x._place() for name, x in self._inputs.items()}
        written = {x._place(): (name, x) for name, x in self._outputs.items() if isinstance(x, OrtValue)}
        shared = {place: written[place] for place in written.keys() & places.values()}
        tensors = {
            place: self._as_tensor(x._data) for place, (_, x) in shared.items() if x.device_name() == self._device_name
        }
        feeds = {name: tensors.get(places[name], x._data) for name, x in self._inputs.items()}
        before = {name: x._data.shape for name, x in written.values()}
        results = run(feeds, {shared[place][0]: tensor for place, tensor in tensors.items()} or None)
        for name, value in written.values():
            if results[name].shape != before[name]:
                raise ShapeError(
                    f"output {name!r} has shape {list(results[name].shape)}, but is bound to {list(before[name])}"
                )
            if isinstance(result := results[name], Tensor) and isinstance(value._data, np.ndarray):
                result = result._elements(result._contents)
            if result is not value._data:
                value.update_inplace(result)
        self._results = {
            name: x if isinstance(x, OrtValue) else OrtValue.ortvalue_from_numpy(results[name], x)
            for name, x in self._outputs.items()
        }

    def _as_tensor(self, data: Array | Tensor) -> Tensor:
        return data if isinstance(data, Tensor) else Tensor._around(self._device, data, data.shape, data.dtype)


def _is_gpu(device_type: str) -> bool:
    if device_type not in ("cpu", "gpu", "webgpu"):
        raise UnknownDeviceError(f"there is no device {device_type!r}; an OrtValue is on the 'cpu' or the 'gpu'")
    return device_type != "cpu"


def _dtype(element_type: ElementType) -> DType:
    if isinstance(element_type, int) and element_type not in TYPES:
        raise DataTypeError(f"ONNX's element type number {element_type} is not supported")
    return TYPES[element_type] if isinstance(element_type, int) else dtypes.storable(element_type)


def _at_address(device_type: str, element_type: ElementType, shape: Sequence[int], address: int) -> OrtValue:
    dtype, shape = _dtype(element_type), tuple(map(int, shape))
    count = math.prod(shape) * dtype.itemsize
    if _is_gpu(device_type) or dtypes.bits(dtype) < 8:
        raise ArgumentError("only whole bytes on the CPU can be bound by their address; bind an OrtValue")
    if min(shape, default=0) < 0 or (count and not address) or address % dtype.alignment:
        raise ArgumentError(f"there can be no {dtype}{list(shape)} at the address {address:#x}")
    memory = memoryview((ctypes.c_char * count).from_address(address))
    return OrtValue(np.frombuffer(memory, dtype).reshape(shape) if count else np.empty(shape, dtype))

"""Data that lives on a device."""

from __future__ import annotations

from typing import Self, cast

from niello.errors import ArgumentError, DestroyedTensorError
from niello.ir.dtypes import Array
from niello.runtime.context import Storage
from niello.webnn.descriptors import DataType
from niello.webnn.owner import Owner


class MLTensor:
    """Made by `MLContext.create_tensor`. A `with` block destroys it at its end; so does dropping the last reference."""

    def __init__(
        self,
        context: Owner,
        storage: Storage,
        *,
        readable: bool = False,
        writable: bool = False,
        constant: Array | None = None,
    ) -> None:
        self._context, self._storage = context, storage
        self._readable, self._writable, self._is_constant = readable, writable, constant is not None
        self._constant = constant  # It stays on the host, where `build` packs it.
        # Tensors of one kind can stand in for each other in a dispatch. Text is quicker to join and hash than tuples.
        self._kind = f"{id(context)} {self._is_constant} {storage.dtype.str}{storage.shape}"
        context._adopt(self)

    @property
    def data_type(self) -> DataType:
        """The type of its elements, such as "float32"."""
        return cast(DataType, self._storage.dtype.name)

    @property
    def shape(self) -> tuple[int, ...]:
        """Its dimensions."""
        return self._storage.shape

    @property
    def readable(self) -> bool:
        """Whether `read_tensor` takes it."""
        return self._readable

    @property
    def writable(self) -> bool:
        """Whether `write_tensor` takes it."""
        return self._writable

    @property
    def constant(self) -> bool:
        """Whether it comes from `create_constant_tensor`."""
        return self._is_constant

    def destroy(self) -> None:
        """Free its memory. Queued dispatches, and graphs that took it as a constant, are not disturbed."""
        self._context._timeline.release(self._storage)
        self._constant = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.destroy()

    def __repr__(self) -> str:
        return f"<MLTensor {self.data_type}{list(self.shape)}>"

    def _constant_for(self, context: Owner) -> Array:
        if not own_tensor(context, self, "the tensor").constant:
            raise ArgumentError("only a tensor from create_constant_tensor can be a constant")
        if (array := self._constant) is None:
            raise DestroyedTensorError("the constant tensor has been destroyed")
        return array


def own_tensor(context: Owner, tensor: object, what: str) -> MLTensor:
    if not isinstance(tensor, MLTensor):
        raise ArgumentError(f"{what} must be an MLTensor, not {type(tensor).__name__}")
    if tensor._context is not context:
        raise ArgumentError(f"{what} belongs to another context")
    if tensor._storage.buffer is None and tensor._constant is None:
        raise DestroyedTensorError(f"{what} has been destroyed")
    return tensor

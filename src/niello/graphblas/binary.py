"""Operators on two values, such as `binary.plus`."""

from niello.graphblas.core.operators.registry import BINARY

__all__ = ["from_string", "register_anonymous", "register_new"]

from_string = BINARY.from_string
register_anonymous = BINARY.register_anonymous
register_new = BINARY.register_new
__getattr__ = BINARY.finder(globals())
__dir__ = BINARY.names

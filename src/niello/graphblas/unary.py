"""Operators on one value, such as `unary.sqrt`."""

from niello.graphblas.core.operators.registry import UNARY

__all__ = ["from_string", "register_anonymous", "register_new"]

from_string = UNARY.from_string
register_anonymous = UNARY.register_anonymous
register_new = UNARY.register_new
__getattr__ = UNARY.finder(globals())
__dir__ = UNARY.names

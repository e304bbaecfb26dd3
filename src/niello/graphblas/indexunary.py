"""Operators on a value, its row, its column and a thunk, such as `indexunary.rowindex`."""

from niello.graphblas.core.operators.registry import INDEX_UNARY

__all__ = ["from_string", "register_anonymous", "register_new"]

from_string = INDEX_UNARY.from_string
register_anonymous = INDEX_UNARY.register_anonymous
register_new = INDEX_UNARY.register_new
__getattr__ = INDEX_UNARY.finder(globals())
__dir__ = INDEX_UNARY.names

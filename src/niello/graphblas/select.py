"""Tests of an entry, such as `select.tril` and `select.valuegt`."""

from niello.graphblas.core.operators.registry import SELECT

__all__ = ["from_string", "register_anonymous", "register_new"]

from_string = SELECT.from_string
register_anonymous = SELECT.register_anonymous
register_new = SELECT.register_new
__getattr__ = SELECT.finder(globals())
__dir__ = SELECT.names

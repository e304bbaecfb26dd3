"""A monoid that adds with an operator that multiplies, such as `semiring.min_plus`. Every pair exists."""

from niello.graphblas.core.operators.registry import SEMIRINGS, semiring_from

__all__ = ["from_string", "get_semiring", "register_anonymous", "register_new"]

from_string = SEMIRINGS.from_string
register_anonymous = SEMIRINGS.register_anonymous
register_new = SEMIRINGS.register_new
get_semiring = semiring_from
__getattr__ = SEMIRINGS.finder(globals())
__dir__ = SEMIRINGS.names

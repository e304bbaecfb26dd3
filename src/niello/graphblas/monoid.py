"""Binary operators that can reduce, such as `monoid.min`."""

from niello.graphblas.core.operators.registry import MONOIDS

__all__ = ["from_string", "register_anonymous", "register_new"]

from_string = MONOIDS.from_string
register_anonymous = MONOIDS.register_anonymous
register_new = MONOIDS.register_new
__getattr__ = MONOIDS.finder(globals())
__dir__ = MONOIDS.names

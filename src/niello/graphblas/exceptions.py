"""python-graphblas's exceptions. Each is also one of Niello's errors."""

from niello import errors
from niello.engine.lazy.errors import GraphblasException, OutOfMemory

__all__ = [
    "DimensionMismatch",
    "DomainMismatch",
    "EmptyObject",
    "GraphblasException",
    "IndexOutOfBound",
    "InvalidIndex",
    "InvalidObject",
    "InvalidValue",
    "NoValue",
    "NotImplementedException",
    "OutOfMemory",
    "OutputNotEmpty",
    "UdfParseError",
]


class DimensionMismatch(GraphblasException, errors.ShapeError):
    """The sizes of operands, mask and output do not fit together."""


class DomainMismatch(GraphblasException, errors.DataTypeError, KeyError):
    """An operator does not work on a type. python-graphblas raises KeyError for that."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes.


class InvalidIndex(GraphblasException, errors.IndexRangeError):
    """An index lies outside its axis."""


class IndexOutOfBound(InvalidIndex):
    """An index in a list lies outside its axis."""


class InvalidObject(IndexOutOfBound):
    """The compressed arrays of a matrix name an index that lies outside its axis."""


class NoValue(GraphblasException):
    """For programs that catch it. Here, an entry that is missing reads as None."""


class NotImplementedException(GraphblasException, errors.UnsupportedError):
    """python-graphblas can do this, but Niello cannot."""


class InvalidValue(GraphblasException, errors.ArgumentError):
    """An argument has a value that makes no sense."""


class EmptyObject(GraphblasException, errors.ArgumentError):
    """An empty Scalar stands where a value is needed."""


class OutputNotEmpty(GraphblasException, errors.ArgumentError):
    """`build` was called on an object that has entries."""


class UdfParseError(GraphblasException, errors.UnsupportedError):
    """A Python function cannot be traced into an operator."""

"""Those of python-graphblas's exceptions that the engine raises itself."""

from niello.errors import NielloError


class GraphblasException(NielloError):
    """The base of the errors in `niello.graphblas.exceptions`."""


class OutOfMemory(GraphblasException, MemoryError):
    """A size is past the stated limit."""

"""Niello's errors. Each is also the builtin that Python or WebNN would raise in its place."""

from collections.abc import Iterator
from contextlib import contextmanager


class NielloError(Exception):
    """The base of every error that Niello raises on purpose."""


class ShapeError(NielloError, ValueError, TypeError):
    """A rank or a size does not fit."""

    @classmethod
    def negative(cls, size: int) -> "ShapeError":
        return cls(f"a size that the model computes from its data is negative: {size}")


class DataTypeError(NielloError, TypeError, ValueError):
    """An element type does not fit."""


class ArgumentError(NielloError, ValueError, TypeError):
    """A feed, an option or a setting is missing, unknown or out of range."""


class IndexRangeError(NielloError, IndexError):
    """An index that arrived as data lies outside its axis."""

    @classmethod
    def at(cls, label: str, index: int, extent: int) -> "IndexRangeError":
        where = f"{label}: " if label else ""
        return cls(f"{where}index {index} is out of range for an axis of size {extent}")


class UnsupportedError(NielloError, NotImplementedError):
    """The request is valid, but Niello cannot do it."""


class NoPlanError(ShapeError, UnsupportedError):
    """No one plan suits all the sizes that a run meets, as when they differ between the rounds of a loop."""


class FormatError(NielloError, ValueError):
    """A file is not what it should be."""


class MissingFileError(FormatError, FileNotFoundError):
    """A model, or a file that it refers to, cannot be found."""


class WriteError(NielloError, OSError):
    """A file cannot be written."""


class MissingFolderError(WriteError, FileNotFoundError):
    """The folder of a file that is to be written does not exist."""


class CompileError(NielloError, RuntimeError):
    """A kernel could not be generated."""


class NoCompilerError(CompileError, ImportError):
    """A kernel has to be generated, and the packages for that are not installed."""


class PerfDbError(NielloError, OSError):
    """The perf-db cannot be read or written."""


class ParseError(FormatError, CompileError):
    """The text of an MLIR module or of a schedule is malformed."""


class VerificationError(NielloError, AssertionError):
    """A function's results differ from those that it is checked against, or one of its own assertions failed."""


class ConvergenceError(NielloError, RuntimeError):
    """An iteration ran out of rounds before it reached its tolerance."""


class DeviceError(NielloError, RuntimeError):
    """A device is absent or cannot run the work."""


class UnknownDeviceError(DeviceError, ArgumentError):
    """No device has that name."""


class InvalidStateError(NielloError, RuntimeError):
    """An object is used after it was finished or destroyed."""


class DestroyedTensorError(InvalidStateError, TypeError):
    """WebNN's specification calls this a TypeError, and its tests an InvalidStateError."""


@contextmanager
def blaming(culprit: object) -> Iterator[None]:
    """Put the name of a part of the model in front of any error that arises inside."""
    try:
        yield
    except NielloError as error:
        raise type(error)(f"{culprit}: {error}") from None

"""The two kinds of checkpoint."""

from __future__ import annotations

from pathlib import Path

from niello.errors import FormatError, MissingFileError, NielloError
from niello.llm.checkpoint import Checkpoint
from niello.llm.readers.gguf import GgufCheckpoint
from niello.llm.readers.safetensors import SafetensorsCheckpoint


def read(path: Path) -> Checkpoint:
    """Only the headers."""
    try:
        if path.is_dir() or path.suffix in (".safetensors", ".json"):
            return SafetensorsCheckpoint(path)
        return GgufCheckpoint(path)
    except NielloError:
        raise
    except FileNotFoundError as error:
        raise MissingFileError(f"there is no file {error.filename or error}") from None
    except OSError as error:
        raise FormatError(f"it cannot be read: {error.strerror or error}") from None
    except KeyError as error:
        raise FormatError(f"it lacks the setting {error}") from None
    except (TypeError, ValueError, AttributeError, ArithmeticError) as error:
        raise FormatError(f"one of its settings is of the wrong kind: {error}") from None

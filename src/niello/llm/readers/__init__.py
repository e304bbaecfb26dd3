"""The two kinds of checkpoint."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from niello.errors import FormatError, MissingFileError, NielloError, UnsupportedError, blaming
from niello.llm import weights
from niello.llm.checkpoint import Checkpoint
from niello.llm.readers import config, layout
from niello.llm.readers.gguf import GgufCheckpoint, part_names
from niello.llm.readers.safetensors import SafetensorsCheckpoint, weight_names
from niello.loading import repositories


def require_libraries() -> None:
    if missing := [name for name in ("gguf", "safetensors", "tokenizers") if not importlib.util.find_spec(name)]:
        raise UnsupportedError(f"language models need {', '.join(missing)}; install with: pip install 'niello[llm]'")


def read(path: Path) -> Checkpoint:
    """Only the headers, which are checked against each other."""
    require_libraries()
    if os.path.isdir(path) and any(path.glob("*.gguf")):
        path /= repositories.only_model(str(path), "", os.listdir(path), "language")
    with blaming(path), explaining_errors():
        is_folder = path.is_dir() or path.suffix in (".safetensors", ".json")
        checkpoint: Checkpoint = SafetensorsCheckpoint(path) if is_folder else GgufCheckpoint(path)
        weights.check(checkpoint.architecture, checkpoint.tensors)
    return checkpoint


def gather(name: str, get: Callable[[str], Path], present: Collection[str]) -> None:
    """Call `get` for each file of the checkpoint that `name` is of. All names are within its folder."""
    require_libraries()
    with explaining_errors():
        if name.endswith(".gguf"):
            for part in part_names(Path(name)):
                get(part.name)
            return
        config.architecture(config.with_defaults(layout.read_json(get(layout.CONFIG))))  # Before the gigabytes.
        for other in [*weight_names(name, get, present.__contains__), *filter(present.__contains__, layout.FOR_TEXT)]:
            get(other)


@contextmanager
def explaining_errors() -> Iterator[None]:
    """A file may lack any setting, or hold a value of any type for it."""
    try:
        yield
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

"""The `.niello` file: a model's graph in its front end's own format, and code that any reader may ignore.

docs/shipping.md gives the format. Every later release must read what this writes.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from niello import files
from niello.engine.model.weights import Store, read_tensor
from niello.errors import FormatError, NielloError
from niello.ir.dtypes import Array
from niello.ir.graph import Graph
from niello.runtime.plan import Plan
from niello.runtime.storage import archive, cache, container
from niello.runtime.target import Target

_ENTRY_FIELDS = 5  # Of the perf-db.


@dataclass(frozen=True)
class Portable:
    """A graph in a form that outlasts releases. `text` refers to `tensors` by position."""

    kind: str
    text: bytes
    tensors: Sequence[Array] = ()


def pieces(
    graph: Portable,
    allows_bfloat16: bool,
    code: tuple[Target, Any] | None,
    plans: Sequence[Plan] = (),
    tuning: Sequence[Sequence[str]] = (),
) -> list[Any]:
    """The file, as buffers to be written in turn. `plans` are those in `code`, whose weights the graph may share."""
    store = Store()
    contents: dict[str, Any] = {"precision": "bf16" if allows_bfloat16 else "f32", "code": None}
    if code:
        table, blobs = archive.encode(code)
        numbers, text = list(map(store.add, blobs)), json.dumps(table, separators=(",", ":")).encode()
        contents["code"] = {"build": cache.source_digest(), "table": store.add(text), "blobs": numbers}
        store.offer(constant for plan in plans for constant in _constants(plan))
    tensors = list(map(store.add_tensor, graph.tensors))
    contents["graph"] = {
        "kind": graph.kind,
        "digest": _digest(graph),
        "text": store.add(graph.text),
        "tensors": tensors,
    }
    # Where two entries compete the later wins, so a repeat keeps its last place.
    contents["tuning"] = list(dict.fromkeys(map(tuple, reversed(tuning))))[::-1]
    return container.pieces(contents, store.blobs)


def write(path: str | os.PathLike[str], buffers: Sequence[Any], inputs: Sequence[Path]) -> None:
    """A saved file may take its new form, which holds all that it held. Any other of the `inputs` is spared."""
    is_renewed = len(inputs) == 1 and has_saved_name(inputs[0]) and files.is_same(path, inputs[0])
    with files.saving(path, () if is_renewed else inputs, is_durable=True) as file:
        file.writelines(buffers)


def has_saved_name(path: Path) -> bool:
    return path.suffix.lower() == ".niello"


class SavedModel:
    """A file that has been read, as a source. It is all in memory, so the file may then be replaced or removed."""

    path = None

    def __init__(
        self, data: BinaryIO, file: Path | None, to_graph: Callable[[Portable, Mapping[str, int]], Graph]
    ) -> None:
        self.file, self.origin, self._to_graph = file, str(file or "the data"), to_graph
        contents, self._blobs = container.read(data, self.origin)
        with self._checking():
            self._graph, self._code = contents["graph"], contents["code"]
            self.kind, self.digest = str(self._graph["kind"]), str(self._graph["digest"])
            self.allows_bfloat16 = {"f32": False, "bf16": True}[contents["precision"]]
            self.tuning = tuple(tuple(map(str, entry)) for entry in contents["tuning"])
            if any(len(entry) != _ENTRY_FIELDS for entry in self.tuning):
                raise ValueError("an entry of its tuning is incomplete")

    def code(self) -> tuple[Target, Any] | None:
        """What it was compiled for and into, if this very build did that."""
        with self._checking():
            if not self._code or self._code["build"] != cache.source_digest():
                return None
            table = json.loads(self._blobs[self._code["table"]].tobytes())
            target, compiled = archive.decode(table, [self._blobs[number] for number in self._code["blobs"]])
            return target, compiled

    def portable(self) -> Portable:
        with self._checking():
            tensors = [read_tensor(entry, self._blobs) for entry in self._graph["tensors"]]
            return Portable(self.kind, self._blobs[self._graph["text"]].tobytes(), tensors)

    def read(self, hints: Mapping[str, int]) -> tuple[Graph, Sequence[Path]]:
        return self._to_graph(self.portable(), hints), ()

    def _checking(self) -> AbstractContextManager[None]:
        return checking(f"{self.origin} is damaged: its table of contents")


@contextmanager
def checking(what: str) -> Iterator[None]:
    """Report JSON that lacks the expected structure as a FormatError."""
    try:
        yield
    except NielloError:
        raise
    except (
        LookupError,
        TypeError,
        ValueError,
        AttributeError,
        ArithmeticError,
        AssertionError,
        RuntimeError,
        StopIteration,
    ) as error:
        raise FormatError(f"{what} is malformed ({error!r:.100})") from None


def _constants(plan: Plan) -> Iterator[Array]:
    yield from plan.constants
    for stage in plan.stages:
        for control in stage.controls:
            for body in control.bodies:
                yield from _constants(body)


def _digest(graph: Portable) -> str:
    digest = hashlib.sha256(graph.kind.encode() + graph.text)
    for tensor in graph.tensors:
        digest.update(f"{tensor.dtype}{tensor.shape}".encode())
        digest.update(tensor.ravel().view("u1").data)
    return digest.hexdigest()

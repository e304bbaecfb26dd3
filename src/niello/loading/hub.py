"""Models on the Hugging Face hub."""

from __future__ import annotations

import io
import os
import posixpath
import re
from pathlib import Path
from typing import Any

from niello.errors import ArgumentError, MissingFileError
from niello.runtime import cache, progress

_ADDRESS = re.compile(r"hf://(?P<repository>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?/(?P<file>.+)")


def fetch(address: str) -> Path:
    """The hub is asked once. After that its answer stands until `niello cache clear`, and a start needs no network."""
    parts = _ADDRESS.fullmatch(address)
    if parts is None:
        raise ArgumentError(f"{address!r} is not of the form hf://owner/repo/path or hf://owner/repo@revision/path")
    key = cache.key(address, *map(os.environ.get, ("HF_HOME", "HF_HUB_CACHE", "HF_ENDPOINT")))
    files = cache.load("downloads", key)
    if not files or not all(map(os.path.exists, files)):
        repository, revision, name = parts.groups()
        files = (_download(address, repository, revision, name),)
        for location in _external_data(Path(files[0])):
            sibling = posixpath.normpath(posixpath.join(posixpath.dirname(name), location))
            files += (_download(address, repository, revision, sibling),)
        cache.store("downloads", key, files)
    return Path(files[0])


def _download(address: str, repository: str, revision: str | None, name: str) -> str:
    import huggingface_hub
    from huggingface_hub.utils.tqdm import tqdm

    class Reporter(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **{**options, "file": io.StringIO(), "disable": False})

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            report(int(self.n), self.total)

    report = progress.reporter(f"Downloading {posixpath.basename(name)}")
    try:
        return str(huggingface_hub.hf_hub_download(repository, name, revision=revision, tqdm_class=Reporter))
    except Exception as error:  # Its errors, and those of its HTTP library, have no common base.
        cause = " ".join(str(error).split())
        raise MissingFileError(f"cannot get {name} for {address}: {cause}") from None


def _external_data(model: Path) -> list[str]:
    """Those locations that lie inside the model's folder. The reader refuses the others, and any damaged model."""
    from google.protobuf.message import DecodeError, Message

    from niello.onnx.wire import parse_model

    try:
        pending: list[Any] = [parse_model(memoryview(model.read_bytes()))[0]]
    except (DecodeError, UnicodeDecodeError):
        return []
    locations: set[str] = set()
    while pending:  # Tensors also lie in attributes, subgraphs and functions.
        for field, value in pending.pop().ListFields():
            if field.name == "external_data":
                locations.update(entry.value for entry in value if entry.key == "location")
            elif field.message_type:
                pending += [value] if isinstance(value, Message) else value
    return sorted(x for x in locations if not posixpath.isabs(x) and ".." not in x.split("/"))

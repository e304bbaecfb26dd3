"""Models on the Hugging Face hub. All the files of one come from the same commit."""

from __future__ import annotations

import io
import os
import posixpath
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Any, NamedTuple

from niello import settings
from niello.errors import ArgumentError, MissingFileError, NielloError
from niello.loading import front_ends
from niello.runtime import progress
from niello.runtime.storage import cache

if TYPE_CHECKING:
    from huggingface_hub import HfUri

_PATIENCE_SECONDS = 3  # With a hub that does not answer, when an earlier download can be used.


class _Download(NamedTuple):
    commit: str
    files: tuple[str, ...]  # The model, and then its external data.
    url: str | None  # Where to ask whether its branch has moved. None if the address names the commit.


def fetch(address: str, meanwhile: Callable[[Path], object] | None = None) -> Path:
    """The model at the commit that the address means now, or at the last one known if the hub cannot be reached."""
    key = cache.key(address, *map(os.environ.get, ("HF_HOME", "HF_HUB_CACHE", "HF_ENDPOINT")))
    entry = cache.load("downloads", key)
    known = _Download(*entry) if entry and all(map(os.path.exists, entry[1])) else None
    if known and _still_stands(known, meanwhile):
        return Path(known.files[0])
    latest = _download(address, known)
    if latest != known:
        cache.store("downloads", key, tuple(latest))
    return Path(latest.files[0])


def _still_stands(known: _Download, meanwhile: Callable[[Path], object] | None) -> bool:
    """One plain request, since the hub's client takes as long to import as a warm start. Any doubt is left to it."""
    if known.url is None or os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
        return True
    commit: Future[str | None] = Future()
    # A socket's timeout would not cover looking up the hub's name.
    Thread(target=lambda url: commit.set_result(_commit_at(url)), args=[known.url], daemon=True).start()
    if meanwhile:
        with suppress(NielloError):  # A later commit may mend it.
            meanwhile(Path(known.files[0]))
    try:
        return commit.result(_PATIENCE_SECONDS) == known.commit
    except TimeoutError:
        settings.debug(1, f"the hub does not answer; using the commit {known.commit}")
        return True


def _commit_at(url: str) -> str | None:
    from http.client import HTTPException
    from urllib import request

    opener = request.OpenerDirector()  # The usual one would follow the redirect that holds the answer.
    for handler in (request.ProxyHandler, request.HTTPHandler, request.HTTPSHandler, request.UnknownHandler):
        opener.add_handler(handler())
    try:
        with opener.open(request.Request(url, method="HEAD"), timeout=2 * _PATIENCE_SECONDS) as response:
            commit: str | None = response.headers["X-Repo-Commit"]
            return commit
    except (OSError, ValueError, HTTPException):
        return None


def _download(address: str, known: _Download | None) -> _Download:
    import huggingface_hub as hub

    uri = _parse(address)
    name = wanted = uri.path_in_repo
    place: dict[str, Any] = {"repo_type": uri.type, "revision": uri.revision}
    try:
        commit = hub.hf_hub_download(uri.id, name, **place, dry_run=True).commit_hash
        if known and known.commit == commit:
            return known
        files = [_download_file(uri, name, commit)]
        for location in front_ends.onnx_external_data(Path(files[0])):
            wanted = posixpath.normpath(posixpath.join(posixpath.dirname(name), location))
            files.append(_download_file(uri, wanted, commit))
        if hub.try_to_load_from_cache(uri.id, name, **place) != files[0]:
            _download_file(uri, name, uri.revision)  # So that the client, too, knows the commit when offline.
    except Exception as error:  # Its errors, and those of its HTTP library, have no common base.
        cause = " ".join(str(error).split())
        if known and isinstance(error, hub.errors.LocalEntryNotFoundError):
            settings.debug(1, f"using the commit {known.commit}: {cause}")
            return known
        raise MissingFileError(f"cannot get {wanted} for {address}: {cause}") from None
    return _Download(commit, tuple(files), None if uri.revision == commit else hub.hf_hub_url(uri.id, name, **place))


def _parse(address: str) -> HfUri:
    import huggingface_hub as hub

    problem = f"{address!r} is not of the form hf://owner/repo/path or hf://owner/repo@revision/path"
    try:
        uri = hub.parse_hf_uri(address)
    except hub.errors.HfUriError as error:
        raise ArgumentError(f"{problem}: {error}") from None
    if uri.is_bucket or not uri.path_in_repo:
        raise ArgumentError(problem)
    return uri


def _download_file(uri: HfUri, name: str, revision: str | None) -> str:
    import huggingface_hub as hub
    from huggingface_hub.utils.tqdm import tqdm

    class Reporter(tqdm):
        def __init__(self, *args: Any, **options: Any) -> None:
            super().__init__(*args, **{**options, "file": io.StringIO(), "disable": False})

        def update(self, n: float | None = 1) -> None:
            self.n += n or 0
            report(int(self.n), self.total)

    report = progress.reporter(f"Downloading {posixpath.basename(name)}")
    return str(hub.hf_hub_download(uri.id, name, repo_type=uri.type, revision=revision, tqdm_class=Reporter))

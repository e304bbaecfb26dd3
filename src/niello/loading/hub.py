"""Models on the Hugging Face hub. All the files of one come from the same commit."""

from __future__ import annotations

import io
import os
import posixpath
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import TYPE_CHECKING, Any, NamedTuple

from niello import settings
from niello.errors import ArgumentError, MissingFileError, NielloError, blaming
from niello.loading import front_ends, repositories
from niello.loading.repositories import Kind
from niello.runtime import progress
from niello.runtime.storage import cache

if TYPE_CHECKING:
    from huggingface_hub import HfUri

_PATIENCE_SECONDS = 3  # With a hub that does not answer, when an earlier download can be used.
_LISTING_SECONDS = 10


class _Download(NamedTuple):
    commit: str  # Empty if the hub could not say what it holds, so that it is asked again.
    files: tuple[str, ...]  # The model's own, and then all that go with it.
    url: str | None  # Where to ask whether its branch has moved. None if the address names the commit.


def fetch(address: str, meanwhile: Callable[[Path], object] | None, kind: Kind) -> Path:
    """The model at the commit that the address means now, or at the last one known if the hub cannot be reached."""
    key = cache.key(address, kind, *map(os.environ.get, ("HF_HOME", "HF_HUB_CACHE", "HF_ENDPOINT")))
    entry = cache.load("downloads", key)
    known = _Download(*entry) if entry and all(map(os.path.exists, entry[1])) else None
    if known and _still_stands(known, meanwhile):
        return Path(known.files[0])
    latest = _download(address, kind, known)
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


def _download(address: str, kind: Kind, known: _Download | None) -> _Download:
    import huggingface_hub as hub

    uri = _parse(address)
    name = "/".join(part for part in uri.path_in_repo.split("/") if part not in ("", "."))
    if kind == "graph" and repositories.is_language_model(name):
        raise repositories.language_model_error(address)
    if kind == "language" and repositories.is_graph(name):
        raise ArgumentError(f"{address} is not a GGUF file or safetensors; it is for `niello run` and niello.load")
    place: dict[str, Any] = {"repo_type": uri.type, "revision": uri.revision}
    with _getting(name or "the list of files", address):
        try:
            commit, names, is_whole = _look_up(uri, name)
        except hub.errors.LocalEntryNotFoundError as error:
            if not known:
                raise
            settings.debug(1, f"using the commit {known.commit}: {error}")
            return known
    if known and (known.commit == commit or not is_whole):
        return known
    if name not in names:
        name = repositories.only_model(address, name, names, kind)
    folder, files = posixpath.dirname(name), {}

    def get(neighbour: str) -> Path:
        wanted = posixpath.normpath(posixpath.join(folder, neighbour))
        if wanted not in files:
            with _getting(wanted, address):
                files[wanted] = _download_file(uri, wanted, commit)
        return Path(files[wanted])

    if repositories.is_language_model(name):
        with blaming(address):
            front_ends.checkpoint_files(posixpath.basename(name), get, {posixpath.relpath(x, folder) for x in names})
    main = get(posixpath.basename(name))
    with _getting(name, address):
        for location in [] if repositories.is_language_model(name) else front_ends.onnx_external_data(main):
            get(location)
        if hub.try_to_load_from_cache(uri.id, name, **place) != files[name]:
            _download_file(uri, name, uri.revision)  # So that the client, too, knows the commit when offline.
    url = None if uri.revision == commit and is_whole else hub.hf_hub_url(uri.id, name, **place)
    return _Download(commit if is_whole else "", (files.pop(name), *files.values()), url)


def _look_up(uri: HfUri, name: str) -> tuple[str, list[str], bool]:
    """The commit, its files, and whether the hub vouches for those. A file that names what it needs is enough."""
    import huggingface_hub as hub

    place: dict[str, Any] = {"repo_type": uri.type, "revision": uri.revision}
    if repositories.is_graph(name) or name.endswith(".gguf"):
        return hub.hf_hub_download(uri.id, name, **place, dry_run=True).commit_hash, [name], True
    try:
        info: Any = hub.HfApi().repo_info(uri.id, **place, timeout=_LISTING_SECONDS)
    except Exception as error:
        # What any client has downloaded serves while the hub cannot be reached.
        if isinstance(error, hub.errors.RepositoryNotFoundError | hub.errors.RevisionNotFoundError):
            raise
        try:
            local = Path(hub.snapshot_download(uri.id, **place, local_files_only=True, ignore_patterns="*"))
        except hub.errors.LocalEntryNotFoundError:
            raise hub.errors.LocalEntryNotFoundError(str(error)) from None
        return local.name, [path.relative_to(local).as_posix() for path in local.rglob("*") if path.is_file()], False
    return str(info.sha), [file.rfilename for file in info.siblings or ()], True


@contextmanager
def _getting(wanted: str, address: str) -> Iterator[None]:
    try:
        yield
    except NielloError:
        raise
    except Exception as error:  # The client's errors, and those of its HTTP library, have no common base.
        import huggingface_hub as hub

        # This one blames the connection, whatever the hub said.
        cause = (isinstance(error, hub.errors.LocalEntryNotFoundError) and error.__cause__) or error
        raise MissingFileError(f"cannot get {wanted} for {address}: {' '.join(str(cause).split())}") from None


def _parse(address: str) -> HfUri:
    import huggingface_hub as hub

    problem = f"{address!r} is not of the form hf://owner/repo or hf://owner/repo@revision, with or without /path"
    try:
        uri = hub.parse_hf_uri(address)
    except hub.errors.HfUriError as error:
        raise ArgumentError(f"{problem}: {error}") from None
    if uri.is_bucket:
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

    with progress.reporting(f"Downloading {posixpath.basename(name)}") as report:
        return str(hub.hf_hub_download(uri.id, name, repo_type=uri.type, revision=revision, tqdm_class=Reporter))

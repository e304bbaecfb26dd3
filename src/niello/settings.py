"""The environment variables that Niello reads."""

import numbers
import os
import sys
from pathlib import Path

from niello.errors import ArgumentError


def cache_dir() -> Path:
    if chosen := os.environ.get("NIELLO_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    import platformdirs

    return platformdirs.user_cache_path("niello")


def perf_db_path() -> Path:
    return cache_dir() / "perf.db"


def searches() -> bool:
    """Whether NIELLO_FIND asks for a search wherever the perf-db has no entry."""
    mode = os.environ.get("NIELLO_FIND", "").strip() or "default"
    if mode not in ("default", "search"):
        raise ArgumentError(f"NIELLO_FIND must be default or search, not {mode!r}")
    return mode == "search"


def cache_limit_bytes() -> int:
    return _whole_number("NIELLO_CACHE_MB", default=8192) << 20


def threads() -> int | None:
    return _whole_number("NIELLO_THREADS", default=0) or None


def gpu() -> str | None:
    """Part of the name of the adapter to use."""
    return os.environ.get("NIELLO_GPU", "").strip() or None


def gpu_without() -> list[str]:
    """Features of the adapter that are not to be used."""
    return [name.strip() for name in os.environ.get("NIELLO_GPU_WITHOUT", "").split(",") if name.strip()]


def cpu() -> str | None:
    return os.environ.get("NIELLO_CPU") or None


def checks() -> bool:
    """Whether NIELLO_CHECK asks for garbage in each buffer that is handed out, and for invariants to be checked."""
    return bool(_whole_number("NIELLO_CHECK", default=0))


def debug_level() -> int:
    return _whole_number("NIELLO_DEBUG", default=0)


def debug(level: int, message: object) -> None:
    """Print `message` if NIELLO_DEBUG is at least `level`. It is turned into text only then."""
    if debug_level() >= level:
        print(f"niello: {message}", file=sys.stderr)


def checked_seconds(seconds: object) -> float:
    if isinstance(seconds, bool) or not isinstance(seconds, numbers.Real) or not float(seconds) >= 0:
        raise ArgumentError(f"seconds must be a number that is not negative, not {seconds!r}")
    return float(seconds)


def _whole_number(name: str, default: int) -> int:
    text = os.environ.get(name, "").strip()
    if not text:
        return default
    if not text.isdecimal():
        raise ArgumentError(f"{name} must be a whole number, not {text!r}")
    return int(text)

"""What all pages share. The templates escape every value, so a name from a model stays text."""

from __future__ import annotations

import abc
import functools
import itertools
import os
import zlib
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from niello import files

_WIDEST_OPS = 72
_MOST_LEAVES = 4
_HUES = {
    "matmul": 215,
    "depthwise": 130,
    "conv": 192,
    "winograd": 265,
    "attention": 325,
    "reduction": 165,
    "elementwise": 38,
    "push": 24,
    "pull": 205,
    "sweep": 150,
    "general": 95,
}


class Page(abc.ABC):
    """Draws itself in a notebook."""

    title: str
    _inputs: Collection[Path] = ()  # The files of the models that it is about.

    @abc.abstractmethod
    def html(self) -> str:
        """One self-contained web page."""

    def save_html(self, path: str | os.PathLike[str]) -> None:
        self._write(path, self.html())

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles and script apart from the notebook's.
        return render("frame.html", page=self.html(), title=self.title)

    def _write(self, path: str | os.PathLike[str], text: str) -> None:
        with files.saving(path, self._inputs) as file:
            file.write(text.encode(errors="backslashreplace"))


def render(template: str, **values: Any) -> str:
    return str(_environment().get_template(template).render(values))


def printable(text: str) -> str:
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)


def abridged(ops: Sequence[str]) -> str:
    """Exporters name nodes by long paths, so the folder that a name shares with the one before is left out."""
    shown, folder = [], ""
    for name in ops:
        shown.append(name.removeprefix(folder) if name.rpartition("/")[0] + "/" == folder else name)
        folder = name.rpartition("/")[0] + "/"
    while len(shown) > 1 and len(", ".join(shown)) > _WIDEST_OPS:
        shown.pop()
    return printable(", ".join(shown) + (f" and {len(ops) - len(shown)} more" if len(shown) < len(ops) else ""))


def _leaves(ops: Sequence[str]) -> str:
    names = [name.rpartition("/")[2] or name for name in ops]
    return printable(", ".join(names[:_MOST_LEAVES]) + f" +{len(names) - _MOST_LEAVES}" * (len(names) > _MOST_LEAVES))


def _folder(ops: Sequence[str]) -> str:
    """The one that all the names are in."""
    levels = zip(*(name.split("/")[:-1] for name in ops))
    return printable("/".join(names[0] for names in itertools.takewhile(lambda names: len(set(names)) == 1, levels)))


def _duration(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 1 else ("ms", 1e3) if seconds >= 1e-3 else ("\N{MICRO SIGN}s", 1e6)
    return f"{_rounded(seconds * scale)} {unit}"


def _quantity(value: float, unit: str) -> str:
    power = sum(value >= 1000**k for k in range(1, 5))
    return f"{_rounded(value / 1000**power)} {['', 'k', 'M', 'G', 'T'][power]}{unit}"


def _rounded(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.3g}"


def _hue(solver: str) -> int:
    """A solver has the same colour on every page."""
    return next((hue for word, hue in _HUES.items() if word in solver), zlib.crc32(solver.encode()) % 360)


@functools.cache
def _environment() -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("niello.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "abridged": abridged,
        "leaves": _leaves,
        "folder": _folder,
        "printable": printable,
        "duration": _duration,
        "quantity": _quantity,
        "hue": _hue,
        "percent": lambda share, digits=0: f"{share:.{digits}%}",
        "grouped": "{:,}".format,
    }
    return environment

"""Tells the user what is left to PyTorch: each cause once, by the names in their code, with what to do about it."""

from __future__ import annotations

import re
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import torch
from torch import fx

from niello.errors import CompileError, NielloError
from niello.torch.importer import name_of

_MOST_NAMES, _MOST_CAUSES, _LONGEST_PROBLEM = 4, 4, 160
_REWRITE = "use other operators, or move it out of the compiled function"
# A problem with a kind of tensor is one cause, however many operators meet it.
_ADVICE_ON_TENSORS = {
    r"tensors on \S+ are not supported": "move them to the CPU",
    r"torch\.(sparse_\w+|_mkldnn|jagged) is not supported": "pass dense tensors, and a graph as its `edge_index`",
    r"torch\.\w+ is not supported": "use floats of 16 bits or more, integers or bools",
}
_OPERATOR_NAMES = re.compile(r"^([\w.]+: )+")
_FRAME = re.compile(r'File "(.*)", line (\d+)')
_PYTORCH = Path(torch.__file__).parent


class Cause(NamedTuple):
    problem: str
    advice: str = _REWRITE
    name: str = ""  # Of what has the problem, if that matters.
    place: str = ""
    is_gradient: bool = False


def of_node(node: fx.Node, error: NielloError) -> Cause:
    problem, place = _OPERATOR_NAMES.sub("", str(error)), _place(node)
    for pattern, advice in _ADVICE_ON_TENSORS.items():
        if re.fullmatch(pattern, problem):
            return Cause(problem, advice, place=f"first in {_name(node)} {place}".strip())
    if torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()) and problem.startswith("the operator"):
        problem = "the only random numbers that are compiled are dropout's, outside branches and loops"
        return Cause(problem, "draw the others beforehand, and pass them in", _name(node), place)
    return Cause(problem, _REWRITE, _name(node), place, node.meta.get("partitioner_tag") == "is_backward")


def of_part(error: NielloError) -> Cause:
    """For a part whose operators were all converted."""
    if isinstance(error, CompileError):
        return Cause("a kernel could not be compiled", "please report it, with what NIELLO_DEBUG=1 prints")
    return Cause(_OPERATOR_NAMES.sub("", str(error)).splitlines()[0].removesuffix(":"))


def _name(node: fx.Node) -> str:
    """The function that the user called. A gradient goes by the name of what it is the gradient of."""
    stack = node.meta.get("source_fn_stack") or node.meta.get("fwd_source_fn_stack")
    called = stack[-1][1] if stack else name_of(node)
    name = called if isinstance(called, str) else getattr(called, "__name__", str(called))
    return re.sub(r"^(fft|linalg|special)_", r"\1.", name.removeprefix("aten.").removesuffix(".default"))


def _place(node: fx.Node) -> str:
    frames = [(Path(file), line) for file, line in _FRAME.findall(node.meta.get("stack_trace") or "")]
    return next((f"at {file.name}:{line}" for file, line in reversed(frames) if not file.is_relative_to(_PYTORCH)), "")


class Warner:
    """There is one for each call of `torch.compile`, which may make many graphs."""

    def __init__(self) -> None:
        self._said: set[tuple[str, str]] = set()

    def __call__(self, causes: Iterable[Cause]) -> None:
        new: dict[tuple[str, str], Cause] = {}
        for cause in causes:
            if (key := (cause.problem, cause.name)) not in self._said:
                new.setdefault(key, cause)
        if not new:
            return
        problems = dict.fromkeys(problem for problem, _ in new)
        sentences = [_sentence([x for x in new.values() if x.problem == problem]) for problem in problems]
        if more := len(sentences[_MOST_CAUSES:]):
            sentences[_MOST_CAUSES:] = [f"There are {more} more causes." if more > 1 else sentences[-1]]
        warnings.warn("Niello leaves to PyTorch: " + "\n  ".join(sentences), stacklevel=1)
        self._said |= new.keys()  # Not if the warning is an error, which PyTorch may catch before it tries again.


def _sentence(causes: list[Cause]) -> str:
    problem, advice, name, place, _ = causes[0]
    problem = problem if len(problem) <= _LONGEST_PROBLEM else problem[:_LONGEST_PROBLEM] + "..."
    names = ", ".join("the gradient of " * cause.is_gradient + cause.name for cause in causes[:_MOST_NAMES])
    names += f" and {len(causes) - _MOST_NAMES} more" if causes[_MOST_NAMES:] else ""
    where = f" ({'first ' * (len(causes) > 1)}{place})" if place else ""
    subject = f"{names}{where}: {problem}" if name else f"{problem}{where}"
    return f"{subject}. {advice[0].upper()}{advice[1:]}."

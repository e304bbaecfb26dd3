"""What `info`, `bench` and `explain` do with a language model. Its inputs are `tokens` that come `after` others."""

from __future__ import annotations

import math
import statistics
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from niello.cli import arrays
from niello.cli.console import milliseconds, print_table
from niello.errors import ArgumentError

if TYPE_CHECKING:
    from niello.llm import LanguageModel

_PROMPT, _REPLY = 256, 32


def describe(path: Path) -> None:
    from niello.llm import readers

    checkpoint, counts = readers.read(path), Counter[str]()
    for tensor in checkpoint.tensors.values():
        counts[tensor.kind] += math.prod(tensor.shape)
    model = checkpoint.architecture
    print_table(
        [
            ("input", f"at most {model.context:,} tokens"),
            ("output", f"{model.vocabulary:,} logits"),
            ("layers", f"{len(model.layers)} of width {model.width:,}, with {model.heads} heads"),
            ("weights", ", ".join(f"{count:,} in {kind}" for kind, count in counts.most_common())),
        ]
    )


def sizes(shape_options: Sequence[str]) -> dict[str, int]:
    given = dict(map(arrays.parse_shape, shape_options))
    if not all(name in ("tokens", "after") and len(shape) == 1 for name, shape in given.items()):
        raise ArgumentError("for a language model, --shape takes tokens=N, and after=N for those that precede them")
    return {name: shape[0] for name, shape in given.items()}


def bench(model: LanguageModel, rounds: int, tokens: int | None = None, after: int = 0) -> None:
    """Each is the median of the rounds."""
    tokens = min(_PROMPT, model.context) if tokens is None else tokens
    if not after < after + tokens <= model.context:
        raise ArgumentError(f"{tokens:,} tokens after {after:,} do not fit this model's context of {model.context:,}")
    session, rng = model.session(), np.random.default_rng(0)
    if after:
        session.feed(rng.integers(model.vocabulary, size=after))
    rows: list[Sequence[object]] = [["work", "tokens", "after", "time", "tokens/s"]]
    for work, shape in {"prompt": (1, tokens), "decoding": (min(_REPLY, model.context - after), 1)}.items():
        calls, times = rng.integers(model.vocabulary, size=shape), []
        for _ in range(rounds):
            session.truncate(after)
            start = time.perf_counter()
            for call in calls:
                session.feed(call)
            times.append(time.perf_counter() - start)
        seconds = statistics.median(times)
        rows.append([work, calls.size, after, milliseconds(seconds), f"{calls.size / seconds:.1f}"])
    print_table(rows)

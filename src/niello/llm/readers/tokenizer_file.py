"""A `tokenizer.json`, with its merges as numbers.

As Python's lists and strings, Gemma's half a million merges take a second and over 200 MB. So they are parsed a few
thousand at a time, and only the first time that the file is seen.
"""

from __future__ import annotations

import itertools
import re
from pathlib import Path
from typing import Any

from niello.ir.dtypes import Array
from niello.llm.readers import layout, memo
from niello.llm.text import merges

_START = re.compile(rb'"merges"\s*:\s*\[')
_STRING = rb'\s*+"[^"\\]*+(?:\\.[^"\\]*+)*+"\s*+'
_MERGE = rb"(?:\s*+\[%s,%s\]\s*+|%s)" % (_STRING, _STRING, _STRING)  # Older files join the two with a space.
_RUN = re.compile(rb"(%s(?:,%s){0,4095}+),?" % (_MERGE, _MERGE))


def read(path: Path) -> tuple[dict[str, Any], Array]:
    """What it holds, less the list of merges, and those as `merges.indexed` gives them."""
    data = path.read_bytes()
    rest, index = memo.remembered(path, [data], lambda: _take_apart(data, path))
    return layout.parse_json(rest, path), index


def _take_apart(data: bytes, path: Path) -> tuple[bytes, Array]:
    start = end = found.end() if (found := _START.search(data)) else len(data)
    runs = []
    while run := _RUN.match(data, end):
        runs.append(run)
        end = run.end()
    rest = data[:start] + data[end:]
    model = layout.parse_json(rest, path)["model"]
    taken = (merge for run in runs for merge in layout.parse_json(b'{"run": [%s]}' % run[1], path)["run"])
    return rest, merges.indexed(model["vocab"], itertools.chain(taken, model.get("merges", [])))

"""An `.mlir` file holds either StableHLO, which becomes a graph, or a `linalg` or `tosa` module of the user's own."""

from __future__ import annotations

import re
from pathlib import Path

from niello.engine.model import Model, compile_model
from niello.mlir.model import ModuleModel, read_text
from niello.stablehlo.source import InFile

_COMMENT = re.compile(r"//.*")
_STABLEHLO_OPERATION = re.compile(r"""=\s*"?(stablehlo|chlo)\.\w""")


def load(path: Path, device: str, threads: int | None, allows_bfloat16: bool) -> Model:
    text = read_text(path)
    if _STABLEHLO_OPERATION.search(_COMMENT.sub("", text)):
        return compile_model(lambda: InFile(path), device, threads, allows_bfloat16)
    return ModuleModel(text, str(path), device, threads, allows_bfloat16)

"""Looking through MLIR that has been built."""

from __future__ import annotations

from typing import Any

from mlir import ir


def walk(root: Any) -> list[ir.Operation]:
    """The operations in `root`, each after those inside it."""

    def note(operation: ir.Operation) -> ir.WalkResult:
        found.append(operation)
        return ir.WalkResult.ADVANCE

    found: list[ir.Operation] = []
    root.operation.walk(note)
    return found

"""Turns terms into MLIR, for any back end. Only workers import it."""

from niello.compiler.emit import expansions, rounding, segments  # noqa: F401 (they register themselves)

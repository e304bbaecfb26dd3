"""Turns terms into MLIR, for any back end. Only workers import it."""

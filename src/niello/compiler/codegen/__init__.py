"""Builds MLIR and turns it into object code. It is imported only by worker processes."""

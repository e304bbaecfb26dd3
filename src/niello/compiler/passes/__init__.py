"""Passes over a graph. `compiler.pipeline` lists them in order."""

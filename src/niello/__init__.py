"""Niello: a JIT compiler and runtime for tensor graphs."""

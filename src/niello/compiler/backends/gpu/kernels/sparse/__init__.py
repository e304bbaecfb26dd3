"""The GPU's generators for the sparse primitives."""

"""The CPU device: generated kernels, run from a table by a team of threads."""

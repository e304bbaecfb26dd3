"""The generators of the CPU's kernels, which only workers import. `frame` is the place to start."""

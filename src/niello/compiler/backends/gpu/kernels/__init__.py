"""The generators of the GPU's kernels, which only workers import. `frame` is the place to start."""

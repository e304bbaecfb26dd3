"""The GPU's solvers. Each names its generator in `kernels`."""

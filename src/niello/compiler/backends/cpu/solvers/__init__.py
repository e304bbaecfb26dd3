"""The CPU's solvers. Each names its generator in `kernels`."""

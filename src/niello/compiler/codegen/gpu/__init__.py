"""Kernels for the GPU, in the `gpu` dialect, with the same emitter as the CPU's. `frame` is the place to start."""

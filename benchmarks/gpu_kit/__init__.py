"""The GPU's benchmarks. `packing` copies this package into a folder that runs them where there is no compiler."""

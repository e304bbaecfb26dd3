"""The GPU device, on wgpu. Importing `abi` does not import wgpu."""

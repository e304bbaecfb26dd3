"""Users' own MLIR modules: reading, scheduling and lowering them."""

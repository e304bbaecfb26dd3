"""Differential tests of compiled code: `make fuzz`, or `python -m differential --help` with `tests` on the path.

A generator is a module here, listed in `GENERATORS`, that has:

- `write(seed)`: a valid program, as lines of Python source. The same seed gives the same lines.
- `oracle(lines)` and `compiled(lines, device)`: each gives a function from the number of a run, below `RUNS`, to that
  run's results. The number decides the inputs, and with them the free sizes.
- `assert_same(actual, expected)`.

Whatever `compiled` or its function raises is a failure. Whatever the oracle raises makes the program invalid, which is
how shrinking tells the lines that it may drop. It drops lines and turns `y = f(x)` into `y = x`, so a program shrinks
best if each line is one operation, and each result is named by a line of its own.
"""

GENERATORS = {
    "ir": "differential.ir",
    "layers": "differential.layers",
    "pytorch": "differential.pytorch",
    "gradients": "differential.gradients",
    "onnx": "differential.onnx_graphs",
    "updates": "differential.updates",
    "graphblas": "differential.graphblas_programs",
}
RUNS = 4
# Where this machine cannot run AVX2 or AVX-512, the code keeps their vectors and tiles, and LLVM splits them.
DEVICES = ("cpu", "avx512", "gpu", "avx2")

"""`linalg.matmul` under the default schedule of `niello.mlir.jit`, beside NumPy. Both run on one thread."""

import functools

import numpy as np
from threadpoolctl import threadpool_limits

import niello.mlir
from niello.cli.peers import race

MODULES = {
    "tensor": """func.func @matmul(%a: {0}, %b: {0}, %c: {0}) -> {0} {{
      %product = linalg.matmul ins(%a, %b : {0}, {0}) outs(%c : {0}) -> {0}
      return %product : {0}
    }}""",
    "memref": """func.func @matmul(%a: {0}, %b: {0}, %c: {0}) {{
      linalg.matmul ins(%a, %b : {0}, {0}) outs(%c : {0})
      return
    }}""",
}


def compare(kind, size, is_dynamic):
    extent = "?" if is_dynamic else size
    function = niello.mlir.jit(MODULES[kind].format(f"{kind}<{extent}x{extent}xf32>"))
    a, b = np.random.default_rng(0).standard_normal((2, size, size), np.float32)
    c = np.zeros_like(a)
    result = function(a, b, c)
    difference = np.abs((c if result is None else result) - a @ b).max()
    with threadpool_limits(1):
        seconds = race({"niello": functools.partial(function, a, b, c), "numpy": lambda: a @ b})
    name = f"matmul {size}, {'dynamic' if is_dynamic else 'static'} {kind}"
    speed, ratio = 2 * size**3 / seconds["niello"] / 1e9, seconds["numpy"] / seconds["niello"]
    print(f"{name:28} {speed:5.0f} GFLOP/s: {ratio:.2f}x NumPy, largest difference {difference:.0e}")


def main():
    for case in [("tensor", 512, False), ("memref", 512, False), ("tensor", 512, True), ("tensor", 500, False)]:
        compare(*case)


if __name__ == "__main__":
    main()

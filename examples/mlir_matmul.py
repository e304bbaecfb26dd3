"""Build a payload, build its schedule, compile the two, run the result and check it against NumPy."""

import numpy as np
from mlir import ir
from mlir.dialects import arith, func, linalg, tensor

import niello.mlir
from niello.mlir import schedules

M, K, N = 96, 200, 128


def payload():
    """relu(a @ b)"""
    f32 = ir.F32Type.get()

    @func.func(ir.RankedTensorType.get([M, K], f32), ir.RankedTensorType.get([K, N], f32))
    def layer(a, b):
        zeros = linalg.fill(arith.constant(f32, 0.0), outs=[tensor.empty([M, N], f32)])
        return linalg.max(linalg.matmul(a, b, outs=[zeros]), zeros, outs=[tensor.empty([M, N], f32)])


def schedule(module):
    """Keep a tile of 6 x 16 sums in registers, and apply the ReLU before storing it."""
    function = schedules.match(module, "func.func")
    schedules.fuse(schedules.match(function, "linalg.max"), [6, 16])
    schedules.canonicalize(function)
    schedules.tile(schedules.match(function, "linalg.matmul"), [0, 0, 1])
    schedules.keep_in_registers(schedules.vectorize(function))


def main():
    layer = niello.mlir.jit(payload, schedule)
    print(layer.ir("scheduled"))

    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((M, K), np.float32), rng.standard_normal((K, N), np.float32)
    np.testing.assert_allclose(layer(a, b), np.maximum(a @ b, 0), atol=1e-4)
    print(f"matches NumPy, and is within {layer.verify(a, b):.0e} of the plain lowering")


if __name__ == "__main__":
    main()

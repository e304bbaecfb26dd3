"""Time one schedule over a range of tile sizes. Each candidate is verified before its time counts."""

import functools
import itertools

import numpy as np

import niello.mlir
from niello.mlir import schedules

SIZE = 256
MATRIX = f"tensor<{SIZE}x{SIZE}xf32>"
PAYLOAD = f"""
func.func @matmul(%a: {MATRIX}, %b: {MATRIX}, %c: {MATRIX}) -> {MATRIX} {{
  %product = linalg.matmul ins(%a, %b : {MATRIX}, {MATRIX}) outs(%c : {MATRIX}) -> {MATRIX}
  return %product : {MATRIX}
}}"""


def schedule(module, rows, columns):
    function = schedules.match(module, "func.func")
    (panels,) = schedules.tile(schedules.match(function, "linalg.matmul"), [0, columns])
    schedules.pack(schedules.match(panels, "linalg.matmul"), 1)
    tiles, _ = schedules.tile(schedules.match(panels, "linalg.matmul"), [rows, 0, 1])
    if SIZE % rows:
        schedules.peel(tiles)
    schedules.canonicalize(function)
    schedules.keep_in_registers(schedules.vectorize(function))


def main():
    arrays = np.random.default_rng(0).standard_normal((3, SIZE, SIZE), np.float32)
    speeds = {}
    for rows, columns in itertools.product((2, 4, 6), (16, 64)):
        matmul = niello.mlir.jit(PAYLOAD, functools.partial(schedule, rows=rows, columns=columns))
        matmul.verify(*arrays)
        with niello.trace() as trace:
            for _ in range(20):
                matmul(*arrays)
        speeds[rows, columns] = 2 * SIZE**3 / min(launch.seconds for launch in trace.launches) / 1e9
        print(f"{rows} x {columns:2}: {speeds[rows, columns]:6.1f} GFLOP/s")
    print("the best tile is {} x {}".format(*max(speeds, key=speeds.get)))


if __name__ == "__main__":
    main()

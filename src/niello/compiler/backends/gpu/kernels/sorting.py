"""Generates a stable merge sort for the GPU, with a dispatch for each doubling of the sorted runs.

The keys stay where they are, and their positions move between the two halves of a temporary. Each thread places one,
by counting how many of the neighbouring run come before it.
"""

from __future__ import annotations

from niello.compiler.backends.gpu.kernels.frame import Kernel, Shader, Shaders
from niello.compiler.emit import segments
from niello.compiler.emit.elements import precedes
from niello.compiler.emit.registers import Reg
from niello.compiler.loops.lowering import Lowering
from niello.ir import dims
from niello.ir.dims import Dim
from niello.ir.dtypes import INT32
from niello.ir.signature import Signature
from niello.runtime.devices.gpu.target import GpuTarget


def generate(signature: Signature, target: GpuTarget) -> Shaders:
    kernel, root, lowering = Kernel(signature, target), signature.outputs[0], Lowering(signature)
    *outer, length = root.shape
    row, column = loops = lowering.fresh.one(dims.product(outer)), lowering.fresh.one(length)
    keys = {f"key{k}": lowering(key, (*dims.unflatten(row, outer), column)) for k, key in enumerate(root.inputs)}
    for name, key in keys.items():
        kernel.temporary(name, key.dtype, root.size)
    kernel.temporary("positions", INT32, 2 * root.size)

    with kernel.over(loops) as shader:
        for name, key in keys.items():
            shader.buffer(name)[shader.position] = shader.scope.value(key)
        shader.buffer("positions")[shader.position] = shader.scope.index(column)
    with kernel.over(loops, arguments=[0]) as shader:
        _merge(shader, list(keys), shader.scope.index(column), shader.size(length), shader.size(root.size))
    rounds: Dim = 1
    for level in range(1, 30):
        if not dims.at_most(length, 2**level):
            kernel.again([level], only_if=(is_needed := dims.minimum((length - 1) // 2**level, 1)))
            rounds += is_needed
    with kernel.over(loops) as shader:
        half = (shader.size(rounds) & 1) * shader.size(root.size)
        shader.buffer("out0")[shader.position] = shader.buffer("positions")[half + shader.position]
    return kernel.finish()


def _merge(shader: Shader, keys: list[str], column: Reg, length: Reg, size: Reg) -> None:
    (level,), row_start = shader.arguments, shader.position - column
    source, destination = (shader.buffer("positions") + (row_start + (x & 1) * size) for x in (level, level + 1))
    columns = [shader.buffer(key) + row_start for key in keys]
    own, run = source[column], column >> level
    is_left, begin = (run & 1).equals(0), ((run ^ 1) << level).min(length)
    own_keys = [key[own] for key in columns]

    def comes_first(other: Reg) -> Reg:
        pairs = [(key[source[other]], mine) for key, mine in zip(columns, own_keys)]
        return is_left.select(precedes(pairs), ~precedes([(b, a) for a, b in pairs]))

    earlier = segments.first_not(begin, (((run ^ 1) + 1) << level).min(length), comes_first) - begin
    destination[column - ((run & 1) << level) + earlier] = own

"""Generates long reductions with few results. A work item is one part, and the thread that ends last adds them up."""

from __future__ import annotations

from niello.compiler.backends.cpu.kernels import frame, nests
from niello.compiler.backends.cpu.kernels.frame import Generated
from niello.compiler.backends.cpu.solvers.nests import NestConfig
from niello.compiler.emit.control import each
from niello.compiler.emit.registers import SCALAR
from niello.compiler.loops import totals
from niello.ir import dims
from niello.ir.signature import Signature
from niello.runtime.devices.cpu.target import CpuTarget


def generate(signature: Signature, target: CpuTarget, perf_config: NestConfig | None = None) -> Generated:
    split = totals.split(signature)
    assert split is not None
    config = perf_config or nests.heuristic(split.first, target)
    width = config.vectors * target.lanes(4)
    own_width = width if split.first.loops and nests.steps_along_last_loop(split.first) else SCALAR
    room = totals.MOST_PARTS * dims.evaluate(signature.outputs[0].size, {})
    with frame.kernel(signature, {}, width) as kernel:
        buffers = {
            name: (kernel.partials + k * room).cast(dtype) for k, (name, dtype) in enumerate(split.buffers.items())
        }
        scope = kernel.scope.bind({}, **buffers)
        for part in each(kernel.begin, kernel.end):
            scope.bind({split.part: part}).nest(split.first.loops, split.first.body, own_width)
        with kernel.after_all(kernel.end - kernel.begin, scope.index(split.part.extent)):
            scope.bind().nest(split.second.loops, split.second.body, width)
    return Generated(kernel.module, str(config), split.part.extent, split.work, has_short_steps=False)

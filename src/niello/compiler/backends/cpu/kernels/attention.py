"""Generates attention's kernel, which packs the keys for many queries and streams them for a few."""

from __future__ import annotations

from niello.compiler.backends.cpu import tiling
from niello.compiler.backends.cpu.attention import Problem
from niello.compiler.backends.cpu.kernels import frame
from niello.compiler.backends.cpu.kernels.frame import Generated
from niello.compiler.backends.cpu.kernels.packed_attention import PackedAttention
from niello.compiler.backends.cpu.kernels.streamed_attention import StreamedAttention
from niello.compiler.backends.cpu.solvers.attention import AttentionConfig
from niello.compiler.emit.control import when
from niello.compiler.emit.registers import SCALAR
from niello.ir.dims import Dim
from niello.ir.dtypes import FLOAT32
from niello.ir.signature import Signature
from niello.runtime.devices.cpu.target import CpuTarget


def generate(signature: Signature, target: CpuTarget, perf_config: AttentionConfig | None = None) -> Generated:
    problem, config = Problem(signature), perf_config or _heuristic(target)
    is_streamed, packed = problem.is_streamed, PackedAttention(problem, config, target)
    ways: dict[PackedAttention | StreamedAttention, Dim] = {} if is_streamed == 1 else {packed: 1 - is_streamed}
    if is_streamed != 0:
        ways[StreamedAttention(problem, target)] = is_streamed
    scratch: dict[str, Dim] = {"factor": 1}
    for way, is_taken in ways.items():
        scratch |= {name: scratch.get(name, 0) + length * is_taken for name, length in way.scratch.items()}
    with frame.kernel(signature, {name: (FLOAT32, length) for name, length in scratch.items()}, SCALAR) as kernel:
        for way, is_taken in ways.items():
            with when(kernel.scope.index(is_taken) > 0):
                way.emit(kernel)
    items = sum(way.items * is_taken for way, is_taken in ways.items())
    return Generated(
        kernel.module, str(config), items, problem.work, kernel.scratch_bytes, [packed.tile] * (packed in ways)
    )


def _heuristic(target: CpuTarget) -> AttentionConfig:
    """The keys are padded to whole tiles, so a wider one would waste more than it gains at the usual lengths."""
    return AttentionConfig(tiling.usual_tile_rows(target, 2), tile_vectors=2, block_tiles=4)

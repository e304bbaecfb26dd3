"""Generates a contraction or a convolution for the GPU, as a batch of matrix products with an epilogue."""

from __future__ import annotations

from dataclasses import replace

from niello.compiler.backends.gpu.kernels import matvec
from niello.compiler.backends.gpu.kernels.frame import Kernel, Shaders
from niello.compiler.backends.gpu.kernels.tiles import Operand, Tiles, blocks, covering
from niello.compiler.backends.gpu.solvers.dense import (
    GpuMatmulSolver,
    GpuProductConfig,
    MatvecConfig,
    has_few_rows,
    suits_matvec,
)
from niello.compiler.loops.lowering import Lowering
from niello.compiler.loops.products import find_product, index_in_output
from niello.ir import dims, scalar, terms
from niello.ir.dims import Dim, Variable
from niello.ir.node import Node
from niello.ir.primitives import Conv, HalfContract
from niello.ir.signature import Signature
from niello.ir.terms import Load, Store
from niello.runtime.devices.gpu.target import GpuTarget

_LONGEST_DEPTH = 32_768  # For one workgroup.
# Estimates: the workgroups that fill a large GPU, and the least depth that is worth a workgroup's set-up.
_ENOUGH_GROUPS = 128
_SHORTEST_SPLIT = 256


def generate(signature: Signature, target: GpuTarget, perf_config: GpuProductConfig | None = None) -> Shaders:
    """Where the number of rows is free, it decides at run time between tiles and the kernel for a few."""
    node, kernel = _product(signature), Kernel(signature, target)
    is_few = has_few_rows(node) if suits_matvec(node) and not isinstance(node.shape[0], int) else 0
    if is_few != 0:
        with kernel.only_if(is_few):
            matvec.dispatch(kernel, node, matvec.heuristic(node))
    with kernel.only_if(1 - is_few):
        config = _in_tiles(kernel, node, perf_config)
    return kernel.finish(config)


def generate_matvec(signature: Signature, target: GpuTarget, perf_config: MatvecConfig | None = None) -> Shaders:
    node, kernel = _product(signature), Kernel(signature, target)
    is_few, config = has_few_rows(node), perf_config or matvec.heuristic(node)
    with kernel.only_if(is_few):
        matvec.dispatch(kernel, node, config)
    if is_few != 1:
        with kernel.only_if(1 - is_few):
            _in_tiles(kernel, node, None)
    return kernel.finish(config)


def _product(signature: Signature) -> Node:
    node = find_product(signature)
    assert node is not None
    return node


def _in_tiles(kernel: Kernel, node: Node, perf_config: GpuProductConfig | None) -> GpuProductConfig:
    signature, target, lowering = kernel.signature, kernel.target, Lowering(kernel.signature)
    left, right = node.inputs
    *matrices, depth, columns = right.shape
    pixels = node.shape[:-2] if isinstance(node.op, Conv) else node.shape[-2:-1]
    batch, row, column, step = map(lowering.fresh.one, (dims.product(matrices), dims.product(pixels), columns, depth))
    matrix, pixel = dims.unflatten(batch, matrices), dims.unflatten(row, pixels)
    if isinstance(node.op, Conv):
        *taps, channel = dims.unflatten(step, (*node.op.window, node.op.group_channels(node)))
        left_element, index = node.op.patch(node, pixel, batch, tuple(taps), channel, lowering), (*pixel, batch, column)
    else:
        left_element, index = lowering(left, (*matrix, row, step)), (*matrix, row, column)
    right_element = lowering(right, (*matrix, step, column))

    config = perf_config or _heuristic(signature, target, batch.extent, row.extent, columns, depth)
    height, width = config.tile_rows * config.down, config.tile_columns * config.across
    split = Variable("split", dims.maximum(config.splits, dims.ceil_div(depth, _LONGEST_DEPTH)))
    # With several splits, each leaves its sums in a temporary, and a second dispatch adds them up.
    places = split, batch, row, column
    partial = Load(node.dtype, "partial", dims.flatten(places, [x.extent for x in places]))
    lowering.given[node] = partial if split.extent == 1 else terms.fold(scalar.ADD, (split,), partial)
    epilogue = lowering.store(0, index_in_output(signature, node, index))
    if split.extent != 1:
        kernel.temporary("partial", node.dtype, split.extent * node.size)

    grid = split, batch, row_block, column_block = split, batch, blocks(row, height), blocks(column, width)
    with kernel.dispatch(dims.product(x.extent for x in grid), config.threads) as shader:
        scope = shader.at(grid, shader.group)
        tiles = Tiles(shader, node.dtype, config, in_halves=isinstance(node.op, HalfContract) and target.has("float16"))
        rows = Operand(scope, left_element, row, scope.index(row_block) * height, step)
        others = Operand(scope, right_element, column, scope.index(column_block) * width, step)
        share = shader.size(dims.round_up(dims.ceil_div(depth, split.extent), config.staged_depth))
        begin, sums = scope.index(split) * share, tiles.zeros(config.tile_rows, config.tile_columns, others)
        tiles.multiply(sums, rows, others, begin, (begin + share).min(shader.size(depth)))
        leave = epilogue if split.extent == 1 else Store(node.dtype, "partial", partial.offset, partial)
        tiles.store(sums, rows, others, partial, leave)
    if split.extent != 1:
        with kernel.over([batch, row, column]) as shader:
            shader.scope.run([epilogue])
    return config


def _heuristic(
    signature: Signature, target: GpuTarget, batch: Dim, rows: Dim, columns: Dim, depth: Dim
) -> GpuProductConfig:
    """Blocks of 128 by 128 if there are enough of them, else of 64 by 64 or less; and splits if there are too few."""

    def groups(height: int, width: int) -> Dim:
        return batch * dims.ceil_div(rows, height) * dims.ceil_div(columns, width)

    most = 128 if dims.at_most(_ENOUGH_GROUPS, groups(128, 128)) else 64
    height, width = covering(rows, most), covering(columns, most)
    down = min(max(height // 4, 1), 16)
    across = min(max(width // 4, 64 // down), width, 16 if down == 16 else 64)
    count, splits = groups(height, width), 1
    if isinstance(count, int) and isinstance(depth, int):
        while count * splits < _ENOUGH_GROUPS and depth >= 2 * splits * _SHORTEST_SPLIT:
            splits *= 2
    config = GpuProductConfig(
        height // down, width // across, max(covering(depth, 16), 4), down, across, 4, min(splits, 64)
    )
    while not GpuMatmulSolver().accepts(signature, target, config) and config.depth > config.unroll:
        config = replace(config, depth=config.depth // 2)
    return config

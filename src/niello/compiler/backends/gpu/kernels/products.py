"""Generates a contraction or a convolution for the GPU, as a batch of matrix products with an epilogue."""

from __future__ import annotations

from dataclasses import replace

from niello.compiler.backends.gpu.kernels.frame import Kernel, Shaders
from niello.compiler.backends.gpu.kernels.tiles import Operand, Tiles, blocks, covering, usual_unroll
from niello.compiler.backends.gpu.solvers.dense import GpuMatmulSolver, GpuProductConfig
from niello.compiler.loops.lowering import Lowering
from niello.compiler.loops.products import find_product, index_in_output
from niello.ir import dims, scalar, terms
from niello.ir.dims import Dim, Variable
from niello.ir.primitives import Conv
from niello.ir.signature import Signature
from niello.ir.terms import Load
from niello.runtime.devices.gpu.target import GpuTarget

_LONGEST_DEPTH = 32_768  # For one workgroup.
# Estimates: the workgroups that fill a large GPU, and the least depth that is worth a workgroup's set-up.
_ENOUGH_GROUPS = 128
_SHORTEST_SPLIT = 256


def generate(signature: Signature, target: GpuTarget, perf_config: GpuProductConfig | None = None) -> Shaders:
    node, lowering, kernel = find_product(signature), Lowering(signature), Kernel(signature, target)
    assert node is not None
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
    lowering.given[node] = total = partial if split.extent == 1 else terms.fold(scalar.ADD, (split,), partial)
    epilogue = lowering.store(0, index_in_output(signature, node, index))
    if split.extent != 1:
        kernel.temporary("partial", node.dtype, split.extent * node.size)

    grid = split, batch, row_block, column_block = split, batch, blocks(row, height), blocks(column, width)
    with kernel.dispatch(dims.product(x.extent for x in grid), config.threads) as shader:
        scope, tiles = shader.at(grid, shader.group), Tiles(shader, node.dtype, config)
        top, start = scope.index(row_block) * height, scope.index(column_block) * width
        share = shader.size(dims.round_up(dims.ceil_div(depth, split.extent), config.depth))
        begin, sums = scope.index(split) * share, tiles.zeros(config.tile_rows, config.tile_columns)
        operands = Operand(scope, left_element, row, top, step), Operand(scope, right_element, column, start, step)
        tiles.multiply(sums, *operands, begin, (begin + share).min(shader.size(depth)))
        for inner, value in tiles.elements(sums, scope, row, top, column, start):
            if split.extent == 1:
                inner.given(total, value).run([epilogue])
            else:
                shader.buffer("partial")[inner.index(partial.offset)] = value
    if split.extent != 1:
        with kernel.over([batch, row, column]) as shader:
            shader.scope.run([epilogue])
    return kernel.finish(config)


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
        height // down,
        width // across,
        max(covering(depth, 16), 4),
        down,
        across,
        usual_unroll(target),
        min(splits, 64),
    )
    while not GpuMatmulSolver().accepts(signature, target, config) and config.depth > config.unroll:
        config = replace(config, depth=config.depth // 2)
    return config

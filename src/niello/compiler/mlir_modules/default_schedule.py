"""The schedule for a module that brings none. It is built for the operations that the module holds.

Element-wise operations are first fused with each other. Each operation is then tiled down to a few vectors along its
contiguous axis. A contraction keeps a tile of sums in registers, and what initialises and what follows it runs inside
its loops. A ragged end is peeled off, and whatever MLIR cannot vectorise is left to LLVM.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from mlir import ir
from mlir.dialects import linalg, transform
from mlir.dialects.transform import memref as memref_patterns
from mlir.dialects.transform import structured
from mlir.dialects.transform import vector as vector_patterns

from niello.compiler.backends.cpu.tiling import most_tile_rows
from niello.compiler.emit import schedules
from niello.compiler.emit.operations import walk
from niello.compiler.mlir_modules import lowering
from niello.compiler.mlir_modules.interface import indexing_maps, output_count
from niello.compiler.mlir_modules.reading import apply_schedule
from niello.runtime.devices.cpu.target import CpuTarget

_PRODUCT, _OTHER = "niello.contract", "niello.vectorize"
_NAMED_MAPS = "elementwise map add sub mul div max min exp log abs ceil floor negf reciprocal round sqrt rsqrt square"
_NAMED_MAPS += " tanh erf powf select broadcast"
# With fewer rows than this, copying a panel costs more than reading it densely saves.
_FEWEST_ROWS_PACKED = 24


@dataclass(frozen=True)
class _Op:
    """A structured operation. Its loops are known by position, and a dynamic extent is None."""

    operation: Any
    axes: list[list[int | None]]  # The loop along each axis of each operand, or None for another expression.
    extents: list[int | None]
    is_plain: bool  # Whether each such other expression is the 0 of a broadcast.

    @staticmethod
    def of(operation: Any) -> _Op:
        maps = indexing_maps(operation)
        axes = [[x.position if isinstance(x, ir.AffineDimExpr) else None for x in each.results] for each in maps]
        extents: list[int | None] = [None] * maps[0].n_dims
        for loops, operand in zip(axes, operation.operands):
            for loop, extent in zip(loops, operand.type.shape if loops else ()):
                if loop is not None and extent >= 0:
                    extents[loop] = extent
        others = {str(x) for each in maps for x in each.results if not isinstance(x, ir.AffineDimExpr)}
        return _Op(operation, axes, extents, others <= {"0"})

    @property
    def parallel(self) -> list[int]:
        """The loops of its output, in the order of its axes."""
        return [loop for loop in self.axes[-1] if loop is not None]

    @property
    def reduced(self) -> list[int]:
        return [loop for loop in range(len(self.extents)) if loop not in self.parallel]

    @property
    def inputs(self) -> list[list[int | None]]:
        return self.axes[: -output_count(self.operation)]

    @property
    def can_be_tiled(self) -> bool:
        """MLIR tiles wrongly where an index can go down, as in a reversal."""
        return 0 not in self.extents and (self.is_plain or linalg.isa_convolution_op(self.operation))

    @property
    def element_bytes(self) -> int | None:
        """Of its widest operand, if all are numbers of the widths that a register's lanes have."""
        types = [argument.type for argument in self.operation.regions[0].blocks[0].arguments]
        widths = [x.width if isinstance(x, ir.IntegerType | ir.FloatType) else 0 for x in types]
        return max(widths) // 8 if self.is_plain and set(widths) <= {8, 16, 32, 64} else None

    @property
    def column(self) -> int | None:
        """The last long loop of the output, unless an input is contiguous along a reduction instead."""
        long = [[loop for loop in loops if loop is not None and self.extents[loop] != 1] for loops in self.axes]
        if not long[-1]:
            return None
        column = long[-1][-1]
        return None if any(column in loops and loops[-1] in self.reduced for loops in long) else column

    def sizes(self, chosen: dict[int, int]) -> list[int]:
        """Tile sizes for the `chosen` loops. The others are left whole."""
        return [min(chosen.get(loop, 0), extent or chosen.get(loop, 0)) for loop, extent in enumerate(self.extents)]


def build(payload: ir.Module, target: CpuTarget) -> ir.Module:
    # The operations to schedule are those that are left after the first steps, so a copy goes through these.
    trial, first_steps = ir.Module.parse(str(payload)), ir.Module.create()
    with schedules.sequence(first_steps) as root:
        _fuse_maps(root)
    apply_schedule(first_steps, trial)
    ops = [_Op.of(operation) for operation in walk(trial) if indexing_maps(operation)]

    schedule = ir.Module.create()
    with schedules.sequence(schedule) as root:
        _fuse_maps(root)
        handles = dict(
            zip((op.operation for op in ops), schedules.split(schedules.match(root), len(ops)) if ops else ())
        )
        for chain in _chains(ops):
            _schedule_chain(chain, [handles[op.operation] for op in chain], target)
        _vectorize_marked(root)
    return schedule


def _fuse_maps(root: ir.Value) -> None:
    lowering.decompose(root)
    named = schedules.match(root, *(f"linalg.{name}" for name in _NAMED_MAPS.split()))
    structured.structured_generalize(transform.any_op_t(), named)
    transform.apply_registered_pass(
        transform.any_op_t(), schedules.match(root, "func.func"), "linalg-fuse-elementwise-ops"
    )
    schedules.canonicalize(schedules.match(root, "func.func"))


def _chains(ops: list[_Op]) -> list[list[_Op]]:
    """The operations that share loops: a contraction and the map that follows it, with the one that initialises it."""
    chains = {op.operation: [op] for op in ops if op.can_be_tiled}
    by_operation = {op.operation: op for op in ops if op.can_be_tiled}

    def sole_producer(op: _Op, position: int) -> _Op | None:
        value = op.operation.operands[position]
        producer = by_operation.get(value.owner.operation) if isinstance(value, ir.OpResult) else None
        if producer is None or len(producer.operation.results) != 1 or len(list(value.uses)) != 1:
            return None
        is_aligned = op.axes[position] == op.axes[-1] == producer.axes[-1] == list(range(len(op.axes[-1])))
        return producer if is_aligned and producer.operation.block == op.operation.block else None

    for op in by_operation.values():
        producers = filter(None, (sole_producer(op, position) for position in range(len(op.inputs))))
        product = next(filter(_has_register_tile, producers), None)
        if product is None or op.reduced or len(op.operation.results) != 1:
            continue
        chains[op.operation][:0] = chains.pop(product.operation)
        # MLIR cannot fuse what initialises the last operation of a chain, only an earlier one.
        start = sole_producer(product, -1)
        if start and not start.reduced and len(chains[start.operation]) == 1:
            chains[op.operation][:0] = chains.pop(start.operation)
    return list(chains.values())


def _has_register_tile(op: _Op) -> bool:
    return bool(op.reduced) and op.column is not None and op.element_bytes is not None


def _is_matrix_product(op: _Op) -> bool:
    """Only these become a `vector.contract`. MLIR builds or lowers one wrongly for many other shapes."""
    if not _has_register_tile(op) or len(op.reduced) != 1 or not linalg.isa_contraction_op(op.operation):
        return False
    return all(op.reduced[0] in loops for loops in op.inputs) and all(x in op.axes[0] + op.axes[1] for x in op.parallel)


def _schedule_chain(chain: list[_Op], tiles: list[ir.Value], target: CpuTarget) -> None:
    op = next((op for op in chain if op.reduced), chain[-1])
    ones = dict.fromkeys(range(len(op.extents)), 1)
    width = (4 if target.registers >= 32 else 2) * target.lanes(op.element_bytes or 4)
    if _has_register_tile(op):
        _register_tile(chain, op, tiles, width, target)
    elif op.element_bytes is None:
        # One long parallel loop is left innermost, which is what LLVM can vectorise.
        _tile(chain, tiles, ones | dict.fromkeys(op.parallel[-1:], 0))
    else:
        along = op.reduced[-1] if op.reduced else op.column
        chosen = ones if along is None else ones | {along: width}
        loops = _tile(chain, tiles, chosen)
        _mark(chain, tiles)
        _peel_if_ragged(op, loops, along, width)


def _register_tile(chain: list[_Op], op: _Op, tiles: list[ir.Value], width: int, target: CpuTarget) -> None:
    """Panels of columns, then tiles of rows, then one step of the reduction at a time."""
    column, at = op.column, chain.index(op)
    assert column is not None and op.element_bytes
    panels = [k for k, loops in enumerate(op.inputs) if column in loops]
    rows = [x for x in op.parallel if x != column and op.extents[x] != 1 and all(x not in op.axes[k] for k in panels)]
    height = min(most_tile_rows(target, width // target.lanes(op.element_bytes)), 6)

    outer = {loop: 1 for loop in op.parallel if loop not in rows} | {column: width}
    column_loops = _tile(chain, tiles, outer)
    is_reused = rows and (op.extents[rows[-1]] or _FEWEST_ROWS_PACKED) >= _FEWEST_ROWS_PACKED
    if is_reused and len(panels) == 1 and (op.extents[column] or width + 1) > width:
        if op.operation.results:
            schedules.pack(tiles[at], panels[0])
        else:
            tiles[at] = structured.structured_promote(
                transform.any_op_t(), tiles[at], operands_to_promote=panels, alignment=64
            )
    row_loops = _tile(chain, tiles, dict.fromkeys(rows, 1) | dict.fromkeys(rows[-1:], height))
    tiles[at] = structured.TileUsingForOp(tiles[at], sizes=op.sizes(dict.fromkeys(op.reduced, 1))).tiled_linalg_op
    _mark(chain, tiles)
    _peel_if_ragged(op, row_loops, rows[-1] if rows else None, height)
    _peel_if_ragged(op, column_loops, column, width)


def _tile(chain: list[_Op], tiles: list[ir.Value], chosen: dict[int, int]) -> dict[int, ir.Value]:
    """Returns the new loops by position. `tiles` become the handles of the chain's operations inside them."""
    loops = {}
    for position, size in enumerate(chain[-1].sizes(chosen)):
        if size:
            tiles[-1], loops[position] = structured.TileUsingForOp(tiles[-1], sizes=[0] * position + [size]).results
            for k in reversed(range(len(chain) - 1)):
                tiles[k] = schedules.fuse_into(tiles[k], loops[position])
    return loops


def _mark(chain: list[_Op], tiles: list[ir.Value]) -> None:
    """Handles do not outlive peeling, but a mark does."""
    for op, tile in zip(chain, tiles):
        if op.element_bytes:
            transform.annotate(tile, _PRODUCT if _is_matrix_product(op) else _OTHER)


def _peel_if_ragged(op: _Op, loops: dict[int, ir.Value], loop: int | None, size: int) -> None:
    if loop is not None and ((extent := op.extents[loop]) is None or (extent > size and extent % size)):
        schedules.peel(loops[loop])


def _vectorize_marked(root: ir.Value) -> None:
    functions = schedules.match(root, "func.func")
    with schedules.patterns(functions):
        structured.apply_patterns_linalg_tiling_canonicalization()
        memref_patterns.apply_patterns_memref_resolve_ranked_shaped_type_result_dims()
    schedules.canonicalize(functions)
    _vectorize(root, _PRODUCT)
    with schedules.patterns(functions):
        vector_patterns.apply_patterns_vector_transfer_permutation_patterns()
        vector_patterns.apply_patterns_vector_reduction_to_contract()
    _vectorize(root, _OTHER)
    with schedules.patterns(functions):
        vector_patterns.apply_patterns_vector_transfer_permutation_patterns()
        memref_patterns.apply_patterns_memref_fold_memref_alias_ops()
    schedules.keep_in_registers(root)
    structured.structured_hoist_redundant_vector_transfers(transform.any_op_t(), functions)


def _vectorize(root: ir.Value, mark: str) -> None:
    marked = structured.structured_match(transform.any_op_t(), root, op_attrs={mark: ir.UnitAttr.get()})
    each = transform.ForeachOp([], [marked])
    with ir.InsertionPoint(each.body):
        # A remainder of dynamic size cannot be vectorised, nor can every body.
        attempt = transform.SequenceOp(transform.FailurePropagationMode.Suppress, [], each.bodyTargets[0])
        with ir.InsertionPoint(attempt.body):
            structured.VectorizeOp(attempt.bodyTarget)
            transform.yield_()
        transform.yield_()

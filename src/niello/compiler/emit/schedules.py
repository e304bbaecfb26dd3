"""Small functions that build transform schedules. Each reads like the MLIR that it makes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mlir import ir
from mlir.dialects import transform
from mlir.dialects.transform import loop, structured
from mlir.dialects.transform import memref as memref_patterns
from mlir.dialects.transform import tensor as tensor_patterns

ENTRY = "__transform_main"


@contextmanager
def sequence(module: ir.Module) -> Iterator[ir.Value]:
    """Open the entry point of a schedule in `module`. Yields the handle of the whole payload."""
    module.operation.attributes["transform.with_named_sequence"] = ir.UnitAttr.get()
    with ir.InsertionPoint(module.body):
        readonly = {"transform.readonly": ir.UnitAttr.get()}
        entry = transform.named_sequence(ENTRY, [transform.any_op_t()], [], arg_attrs=[readonly])
    with ir.InsertionPoint(entry.body):
        yield entry.bodyTarget
        transform.yield_()


def match(scope: ir.Value, *names: str) -> ir.Value:
    """The operations in `scope` that have one of these names. With no name, all the structured `linalg` ones."""
    if not names:
        return structured.structured_match(
            transform.any_op_t(), scope, interface=structured.MatchInterfaceEnum.LinalgOp
        )
    return structured.structured_match(transform.any_op_t(), scope, ops=list(names))


def split(operations: ir.Value, count: int) -> list[ir.Value]:
    """A handle for each of the `count` operations, in the order in which they were matched."""
    return list(transform.SplitHandleOp([transform.any_op_t()] * count, operations).results)


@contextmanager
def patterns(scope: ir.Value) -> Iterator[None]:
    """Apply the patterns named inside the block, with canonicalisation, and then merge equal operations."""
    with ir.InsertionPoint(transform.apply_patterns(scope).patterns):
        yield
        transform.apply_patterns_canonicalization()
    transform.apply_cse(scope)


def canonicalize(scope: ir.Value) -> None:
    with patterns(scope):
        tensor_patterns.apply_patterns_tensor_fold_tensor_empty()


def tile(operation: ir.Value, sizes: Sequence[int]) -> list[ir.Value]:
    """Tile with `scf.for`, where a size is not 0. Returns the loops, outermost first."""
    return list(structured.TileUsingForOp(operation, sizes=list(sizes)).loops)


def fuse(operation: ir.Value, sizes: Sequence[int]) -> list[ir.Value]:
    """`tile`, and compute each tile of the operation's producers inside the loops too."""
    loops = list(structured.FuseOp(transform.any_op_t(), operation, tile_sizes=list(sizes)).loops)
    if loops:
        transform.apply_dce(loops[0])  # A producer that cannot be tiled is left in there as a dead copy.
    return loops


def fuse_into(producer: ir.Value, inside: ir.Value) -> ir.Value:
    """Compute in the loop `inside` just the tile of one producer that it reads. Returns that tile's operation."""
    handle = transform.any_op_t()
    # Asking for the producer's size would count as reading all of it.
    with ir.InsertionPoint(transform.apply_patterns(inside).patterns):
        memref_patterns.apply_patterns_memref_resolve_ranked_shaped_type_result_dims()
    return structured.structured_fuse_into_containing_op(handle, handle, producer, inside)[0]


def peel(loops: ir.Value) -> tuple[ir.Value, ir.Value]:
    """Split off a ragged last step, which leaves the main loop with static tiles. Returns that loop and the rest."""
    handle = transform.any_op_t()
    main, remainder = loop.loop_peel(handle, handle, transform.cast(transform.OperationType.get("scf.for"), loops))
    return main, remainder


def pack(operation: ir.Value, operand: int) -> None:
    """Copy one tensor operand of a tiled operation to a dense buffer first."""
    structured.structured_promote_tensor(transform.get_operand(transform.AnyValueType.get(), operation, [operand]))


def vectorize(function: ir.Value) -> ir.Value:
    """Vectorise all that has a static shape. Returns the new handle of `function`."""
    function = structured.structured_vectorize_children_and_apply_patterns(transform.any_op_t(), function)
    with patterns(function):
        tensor_patterns.apply_patterns_tensor_fold_tensor_subset_ops_into_vector_transfers()
    return function


def keep_in_registers(function: ir.Value) -> None:
    """Move the reads and writes of accumulators out of the loops that update them."""
    loops = match(function, "scf.for")
    transform.apply_licm(loops)
    loop.loop_hoist_loop_invariant_subsets(loops)
    canonicalize(function)


def fuse_siblings(first: ir.Value, second: ir.Value) -> ir.Value:
    """Make one loop of two independent ones with the same bounds."""
    return loop.loop_fuse_sibling(transform.any_op_t(), first, second)


def unroll(loops: ir.Value, factor: int) -> None:
    if factor > 1:
        loop.loop_unroll(loops, factor)

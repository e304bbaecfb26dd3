"""Small functions that build transform schedules. Each reads like the MLIR that it makes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from mlir import ir
from mlir.dialects import transform
from mlir.dialects.transform import loop, structured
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


def match(scope: ir.Value, name: str) -> ir.Value:
    return structured.structured_match(transform.any_op_t(), scope, ops=[name])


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

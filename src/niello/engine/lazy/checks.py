"""The invariants of segments and stores, as NIELLO_CHECK checks them."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from niello.engine.lazy.segment import Segment, is_written_in_part
from niello.engine.lazy.storage import MatrixStore, VectorStore
from niello.engine.lazy.values import Lazy
from niello.ir.primitives import Push, Sweep
from niello.ir.primitives.traversals import coordinates, rows_of_entries, whole
from niello.runtime.plan import Plan


def check_plan(segment: Segment, plan: Plan) -> None:
    """A kernel that writes only some elements gets the store that it overwrites, as `Segment` says."""
    for step in (step for stage in plan.stages for step in stage.steps):
        signature = step.kernel.signature
        for output, _ in signature.updates:
            if isinstance(whole(signature.outputs[output]).op, Push | Sweep):
                place = step.operands[len(signature.inputs) + output]
                role = segment.roles[plan.tensors[place.number].name] if place.kind == "tensor" else None
                is_its_own = role and is_written_in_part(role.home)
                assert is_its_own, f"{', '.join(step.ops)} writes part of {role or 'a temporary'}, which is not its own"


def check_run(spares: Iterable[VectorStore], results: Iterable[Lazy]) -> None:
    for store in spares:
        if store.listed:
            _check_listing(store)
    for result in results:
        if type(store := result.store) is MatrixStore:
            _check_pattern(result)
        elif type(store) is VectorStore and result.count < result.shape[0]:
            count = np.count_nonzero(store.pool.memory.download(store.present))
            assert count == result.count, f"a vector of {result.count} entries has {count} bits set"


def _check_listing(store: VectorStore) -> None:
    present, indices = map(store.pool.memory.download, (store.present, store.indices))
    listed, marked = np.sort(indices[: store.used]), np.flatnonzero(present)
    assert np.array_equal(listed, marked), f"a store lists {listed}, but its bitmap has {marked}"


def _check_pattern(matrix: Lazy) -> None:
    assert matrix.form is not None
    offsets, columns = matrix.store.pattern.offsets.array, matrix.store.pattern.columns.array
    width = matrix.shape[matrix.form.layout == "rows"]
    assert (offsets[0], offsets[-1]) == (0, len(columns)), f"offsets {offsets} do not span {len(columns)} entries"
    assert 0 <= columns.min() <= columns.max() < width, f"columns {columns} are not all below {width}"
    assert (np.diff(coordinates(rows_of_entries(offsets), columns)) > 0).all(), f"columns {columns} do not ascend"

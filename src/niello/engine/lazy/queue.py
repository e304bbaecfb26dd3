"""The pending operations, and how they are cut into segments and run."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from niello import locks
from niello.engine.lazy import direction
from niello.engine.lazy.binding import Binding, remember
from niello.engine.lazy.memory import HOST, Memory
from niello.engine.lazy.places import Place
from niello.engine.lazy.recording import current_recording, recordings
from niello.engine.lazy.segment import BY_COLUMNS, EDGES_FROM, RELIST, Statement
from niello.engine.lazy.storage import VectorStore, most_entries
from niello.engine.lazy.values import Lazy, Operation, Product, empty_form, sure_entries
from niello.errors import NielloError, ShapeError
from niello.ir.dtypes import INT32, DType
from niello.ir.guards import GuardError
from niello.ir.sparse import restructuring
from niello.runtime import devices

# This bounds memory, and also the size of a fused kernel.
MOST_PENDING = 24
_MOST_BINDINGS = 512
_MOST_DRIFTING_TERMS = 256  # That atomics may add to one cell. A pull adds in tiles, and stays accurate.
_PACKAGE = f"{Path(__file__).parents[2]}{os.sep}"

_pending: list[Lazy] = []
# Whoever reads a vector's store takes it too, since another thread's push may swap that store for a listed one.
lock = locks.new()
_new = object.__new__
_running: list[object] = []  # Not empty while a segment has let go of operands that it still reads.


class Judge(Protocol):
    """What cutting a segment needs to know about computed vectors. In a native loop, only a branch can tell."""

    def is_sparse(self, vector: Lazy) -> bool:
        """Whether it has entries, but at under half of its indices."""

    def should_push(self, product: Product, operands: tuple[Lazy, ...]) -> bool: ...

    def give_listing(self, vector: Lazy) -> None: ...


class _Looking:
    """The judge that looks."""

    def is_sparse(self, vector: Lazy) -> bool:
        return 0 < vector.count * 2 < vector.shape[0]

    def should_push(self, product: Product, operands: tuple[Lazy, ...]) -> bool:
        if (place := current_place()).memory is HOST:
            return direction.should_push(place.switch_points, product, operands)
        if (target := place.device.target) and product.folded_bytes > 4 and not target.has("int64 atomics"):
            return False
        if product.drifts and operands[product.vector].count > _MOST_DRIFTING_TERMS:
            return False
        return direction.should_push(place.switch_points, product, operands, _count_edges)

    def give_listing(self, vector: Lazy) -> None:
        listed, unlisted = _at_once(RELIST, (vector,), vector.shape, vector.dtype).store, vector.store
        listed.listed = True  # However long the listing is, a push needs it.
        vector.form, vector.store = listed.pool.list_form, listed
        unlisted.recycle()


_LOOKING = _Looking()
_places: dict[tuple[str, int | None], Place] = {}
_choice: tuple[str, int | None] = ("cpu", None)


def current_place() -> Place:
    if (place := _places.get(choice := _choice)) is None:
        place = _places[choice] = Place(*choice, forget=lambda: _places.pop(choice, None))
    return place


@contextlib.contextmanager
def working_at(place: Place) -> Iterator[None]:
    """With other plans for the same device. The next work after the block starts afresh, from the perf-db."""
    with lock:
        flush()
        _places[choice := _choice] = place
    try:
        yield
    finally:
        _places.pop(choice, None)


def is_on_the_host() -> bool:
    """Whether later work runs in the host's memory."""
    with lock:
        return current_place().memory is HOST


def setting() -> tuple[str, int | None]:
    return _choice


def use(device: str, threads: int | None) -> None:
    """Set where later work runs."""
    global _choice
    with lock:
        flush()
        devices.create(device, threads)  # It refuses what is wrong.
        _choice = device, threads


def record(operation: Operation, operands: tuple[Lazy, ...], shape: tuple[int, ...], dtype: DType) -> Lazy:
    """The result, not yet computed. It holds its operands until it is."""
    if 0 in shape:
        # Plans do not depend on sizes, so to them even this could be full, and give a product of it entries.
        return Lazy(shape, dtype, empty_form(shape, dtype), 0, None)
    if recordings and (recording := current_recording()):
        return recording.add(operation, operands, shape, dtype)
    for operand in operands:
        if operand.is_hypersparse:
            return operand.record(operation, operands, shape, dtype)
    result = _new(Lazy)
    result.operation = operation
    result.operands = operands
    result.shape = shape
    result.dtype = dtype
    result.holders = 1
    result.form = result.store = None
    for operand in operands:
        operand.holders += 1
    if len(shape) == 2:
        result.origin = _calling_line()
    if len(_pending) >= MOST_PENDING:
        flush()
    _pending.append(result)
    return result


def release(value: Lazy) -> None:
    value.holders -= 1
    if not value.holders and not _running and type(store := value.store) is VectorStore:
        value.store = None
        store.recycle()


def wait(value: Lazy) -> None:
    """Run all that is pending, and raise the error that `value` met, if any."""
    flush()
    if value.form is None:
        raise value.error


def has_entries(value: Lazy, error: Callable[[], Exception] | None = None) -> bool:
    """It runs what is pending only if the answer depends on that.

    In the step of a loop the answer is yes, and a round in which it is wrong raises the `error`.
    """
    if value.form is None:
        if (recording := current_recording()) and value in recording.unknown:
            recording.require(value, error)
            return True
        with lock:
            if sure_entries(value, {}):
                return True
        wait(value)
    return value.count > 0


def flush() -> None:
    """A segment that fails leaves its error with its results. One that is interrupted is done, or stays pending."""
    with lock:
        while _pending:
            if _pending[0].operation is None:  # It was done when an interrupt came.
                del _pending[0]
                continue
            place = current_place()
            statements = None
            try:
                statements = next_segment(_pending, _LOOKING)
                _run(place, statements)
            except Exception as error:
                statements = statements or [(_pending[0], _pending[0].operands)]  # If a change of form failed.
                _fail(place, statements, error)
            del _pending[: len(statements)]


def stored_by_columns(matrix: Lazy) -> Lazy:
    if matrix.store is None:
        return matrix
    if matrix.store.by_columns is None:
        converted = _at_once(BY_COLUMNS, (matrix,), matrix.shape, matrix.dtype)
        # A symmetric pattern is then stored once, and plans see that the matrix and its transpose line up.
        if converted.store.pattern.equals(matrix.store.pattern) and matrix.shape[0] == matrix.shape[1]:
            converted.store.pattern = matrix.store.pattern
        matrix.store.by_columns = converted
    twin: Lazy = matrix.store.by_columns
    return twin


def on_the_host(vector: Lazy) -> VectorStore:
    """The store of a computed vector that has entries, after moving it if need be."""
    store: VectorStore = vector.store
    if store.pool.memory is not HOST:
        with lock:
            _move(vector, HOST)
            store = vector.store
    return store


def _move(vector: Lazy, memory: Memory) -> None:
    assert vector.form is not None
    if vector.store.pool.memory is not memory:
        vector.form, vector.store = vector.store.copy_to(memory, vector.form.layout)


def next_segment(pending: Sequence[Lazy], judge: Judge) -> list[Statement]:
    """As many statements as can run without a look at a result, each with its operands in the forms chosen for it."""
    statements: list[Statement] = []
    for result in pending:
        operation, operands = result.operation, result.operands
        assert operation is not None
        product, by_columns = operation.product, operation.by_columns
        if product is not None:
            matrix, vector = operands[product.matrix], operands[product.vector]
            if matrix.operation is not None or (vector.operation and not direction.is_dense(vector, judge.is_sparse)):
                break
            layout = vector.form.layout if vector.form else "full" if vector.operation else "empty"
            if matrix.store is not None and layout != "empty":
                pushes = layout != "full" and judge.should_push(product, operands)
                if pushes and layout != "list":
                    judge.give_listing(vector)
                if pushes != product.is_transposed:
                    by_columns = (product.matrix,)
        if by_columns:
            if any(operands[number].operation is not None for number in by_columns):
                break
            operands = tuple(stored_by_columns(x) if k in by_columns else x for k, x in enumerate(operands))
        statements.append((result, operands))
    return statements


def _run(place: Place, statements: Sequence[Statement], is_long: bool = False) -> None:
    numbers: dict[Lazy, int] = {}
    inputs: list[Lazy] = []
    key: list[Any] = [is_long]
    released: list[Lazy] = []
    try:
        _running.append(statements)
        for result, operands in statements:
            key.append(result.operation)
            for operand in operands:
                if operand in numbers:
                    key.append(numbers[operand])
                else:
                    numbers[operand] = len(numbers)
                    inputs.append(operand)
                    key.append(operand.form)
            numbers[result] = len(numbers)
            for operand in result.operands:
                operand.holders -= 1
                released.append(operand)
        for value in numbers:
            key.append(not value.holders)
        binding = place.bindings.get(found := tuple(key)) or _bind(place, found, statements, inputs, list(numbers))
        binding.run(inputs, statements)
    except BaseException:
        if statements[0][0].operation:
            for operand in released:
                operand.holders += 1
            for result, _ in statements:
                result.form = result.store = None
        raise
    finally:
        _running.pop()


def _bind(
    place: Place, key: tuple[Any, ...], statements: Sequence[Statement], inputs: Sequence[Lazy], values: Sequence[Lazy]
) -> Binding:
    """A vector in another memory has another Form, so no binding is ever found for it, and it is moved here."""
    moved = {}
    for operand in inputs:
        if (form := operand.form) is None:
            raise operand.error
        if type(operand.store) is VectorStore:
            _move(operand, place.memory)
            moved[form] = operand.form
    if (key := tuple(moved.get(x, x) for x in key)) in place.bindings:
        return place.bindings[key]
    # The plan must be the key's, though the garbage collector or another thread may since have dropped a value.
    held = {value for value, is_dropped in zip(values, key[-len(values) :]) if not is_dropped}
    remember(
        place.bindings, key, Binding(place.plan_for(statements, inputs, held, key[0]), inputs, held), _MOST_BINDINGS
    )
    return place.bindings[key]


def _fail(place: Place, statements: Sequence[Statement], error: BaseException) -> None:
    """Run the statements one by one, so that only the one at fault and those that need it are lost.

    Nothing has been overwritten yet: a kernel that can fail is never in a segment that updates in place. Where the
    device itself fails, the vectors that it was updating have the error too.
    """
    if statements[0][0].operation is None:  # They are done, so the error is not theirs.
        raise error
    if len(statements) > 1:
        for statement in statements:
            try:
                _run(place, [statement])
            except Exception as own_error:
                _fail(place, [statement], own_error)
        return
    ((result, operands),) = statements
    # Front ends check shapes when they record, so only the guard on a pattern's entries can fail.
    if isinstance(error, GuardError) and most_entries() > restructuring.MOST_ENTRIES:
        try:
            _run(place, statements, is_long=True)
            return
        except Exception as own_error:
            error = own_error
    if isinstance(error, GuardError):
        error = ShapeError(
            f"a matrix may have at most {most_entries()} entries here, and this result has more ({error})"
        )
    is_inherited = any(operand.form is None for operand in operands)
    if hasattr(result, "origin") and isinstance(error, NielloError | MemoryError) and not is_inherited:
        error = (type(error) if isinstance(error, NielloError) else MemoryError)(
            "{} (recorded at {}, line {})".format(error, *result.origin)
        )
    result.error, result.count = error, 0
    for operand in result.operands:
        release(operand)
    result.operation, result.operands = None, ()


def _at_once(operation: Operation, operands: tuple[Lazy, ...], shape: tuple[int, ...], dtype: DType) -> Lazy:
    """An operation on computed values, ahead of all that is pending."""
    with lock:
        result = Lazy(shape, dtype, None, 0, None)
        result.operation, result.operands = operation, operands
        for operand in operands:
            operand.holders += 1
        _run(current_place(), [(result, operands)])
        return result


def _count_edges(vector: Lazy, matrix: Lazy) -> int:
    return int(_at_once(EDGES_FROM, (vector, matrix), (), INT32).store)


def _calling_line() -> tuple[str, int]:
    frame = sys._getframe(2)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno

"""Operators that put elements in order, or pick the best of them."""

from __future__ import annotations

from niello.ir import dims, scalar
from niello.ir.builder import Value
from niello.ir.composites import control, indexing, shapes, sorting
from niello.ir.composites.elementwise import cast, logical_not, maximum, minimum, where
from niello.ir.composites.reductions import arg_extreme, reduce, scan
from niello.ir.dtypes import INT64
from niello.onnx.onnx_call import OnnxCall, Table
from niello.onnx.sizes import as_count, as_sizes

TABLE = Table()


@TABLE.converts("TopK")
def top_k(call: OnnxCall) -> list[Value]:
    x, axis = call[0], call.axis(call[0].rank)
    call.disregard("sorted")  # Without it, any order will do.
    count = call.get("k") if call.opset < 10 else as_sizes(shapes.reshape(call[1], ()))[0]
    return sorting.top_k(x, count, axis, bool(call.get("largest", 1)))


@TABLE.converts("Unique")
def unique(call: OnnxCall) -> list[Value]:
    builder = call.builder
    x = call[0] if "axis" in call.attributes else shapes.reshape(call[0], [dims.product(call[0].shape)])
    axis = call.axis(x.rank)
    length, width = x.shape[axis], call.fixed(dims.product(shapes.replaced(x.shape, axis)))
    rows, positions = shapes.reshape(shapes.move_axis(x, axis, 0), [length, width]), builder.iota([length])
    order = sorting.argsort(shapes.unstack(rows, width, 1) or [positions], 0)
    ordered = indexing.take(rows, order, 0)
    changes = reduce(ordered.differs(indexing.take(ordered, maximum(positions - 1, 0), 0)), scalar.MAX, [1])
    is_first = shapes.squeeze(changes, [1]) | positions.equals(0)
    starts = shapes.squeeze(indexing.nonzero(is_first), [0])
    ends = shapes.narrow(shapes.concat([starts, builder.sizes([length])], 0), 0, 1, starts.shape[0])
    firsts, counts = indexing.take(order, starts, 0), ends - starts
    inverse = indexing.scatter_elements(positions, order, scan(cast(is_first, INT64), scalar.ADD, 0) - 1, 0)
    if not call.get("sorted"):
        as_met = sorting.argsort([firsts], 0)
        firsts, counts = indexing.take(firsts, as_met, 0), indexing.take(counts, as_met, 0)
        inverse = indexing.take(sorting.argsort([as_met], 0), inverse, 0)
    return [indexing.take(x, firsts, axis), firsts, inverse, counts]


@TABLE.converts("NonMaxSuppression")
def non_max_suppression(call: OnnxCall) -> Value:
    """Each round picks the best remaining box of every image and class at once."""
    builder, scores = call.builder, call.ranked(1, 3, 3)
    batch, classes, count = scores.shape
    problem = f"boxes of {list(call[0].shape)} do not fit scores of {list(scores.shape)}"
    boxes = shapes.unsqueeze(builder.conform(call[0], (batch, count, 4), problem), [1])
    edges = [builder.broadcast(x, scores.shape) for x in _edges(boxes, bool(call.get("center_point_box")))]
    most = as_count(minimum(builder.sizes(count), call.scalar(2) or 0))
    limit, threshold, lowest = builder.sizes(most), call.scalar(3) or 0, call.scalar(4)

    def pick(state: list[Value]) -> tuple[Value, list[Value]]:
        turn, alive, picks = state
        best = arg_extreme(where(alive, scores, float("-inf")), scalar.MAX, 2)
        found = indexing.gather_elements(alive, best, 2)
        overlap = _overlap(edges, [indexing.gather_elements(edge, best, 2) for edge in edges])
        alive = alive & logical_not(overlap > threshold) & builder.iota(scores.shape, 2).differs(best)
        picks = indexing.scatter_elements(picks, builder.broadcast(turn, best.shape), where(found, best, -1), 2)
        any_left = shapes.reshape(reduce(alive, scalar.MAX, range(3)), ())
        return any_left & (turn + 1 < limit), [turn + 1, alive, picks]

    candidates = scores.equals(scores) if lowest is None else scores > lowest
    nothing = builder.broadcast(builder.constant(-1, INT64), (batch, classes, most))
    picks = control.while_loop(limit > 0, [builder.constant(0, INT64), candidates, nothing], pick)[2]
    places = shapes.transpose(indexing.nonzero(picks >= 0), [1, 0])
    return shapes.concat([shapes.narrow(places, 1, 0, 2), shapes.unsqueeze(indexing.gather_nd(picks, places), [1])], 1)


def _edges(boxes: Value, by_centre: bool) -> list[Value]:
    """The low edges along both axes, and then the high ones."""
    a, b, c, d = shapes.unstack(boxes, 4, boxes.rank - 1)
    if by_centre:
        return [a - c / 2, b - d / 2, a + c / 2, b + d / 2]
    return [minimum(a, c), minimum(b, d), maximum(a, c), maximum(b, d)]


def _overlap(first: list[Value], second: list[Value]) -> Value:
    """Intersection over union."""

    def area(top: Value, left: Value, bottom: Value, right: Value) -> Value:
        return maximum(bottom - top, 0) * maximum(right - left, 0)

    shared = area(*map(maximum, first[:2], second[:2]), *map(minimum, first[2:], second[2:]))
    return shared / (area(*first) + area(*second) - shared)

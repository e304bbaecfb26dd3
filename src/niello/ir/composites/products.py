"""Matrix products and convolutions."""

from __future__ import annotations

from collections.abc import Sequence

from niello.errors import ShapeError
from niello.ir import dims
from niello.ir.builder import Value
from niello.ir.composites import shapes
from niello.ir.composites.elementwise import cast, widened
from niello.ir.composites.quantization import Blocked, factored
from niello.ir.composites.windows import Window
from niello.ir.dims import Dim
from niello.ir.dtypes import FLOAT32, FLOAT64, is_float
from niello.ir.primitives import Contract, Conv


@widened
def matmul(a: Value, b: Value) -> Value:
    """As in NumPy: batch axes broadcast, and a vector counts as a row on the left and a column on the right."""
    if a.rank == 0 or b.rank == 0:
        raise ShapeError(f"cannot multiply {list(a.shape)} and {list(b.shape)}: a scalar is not a matrix")
    if min(a.rank, b.rank) >= 2 and (parts := factored(a, b, [b.rank - 2])):
        return cast(matmul(*parts[:2]), a.dtype) * parts[2]
    builder = a.builder
    depth = b.shape[max(b.rank - 2, 0)]
    problem = f"cannot multiply {list(a.shape)} and {list(b.shape)}: {a.shape[-1]} columns meet {depth} rows"
    a = builder.conform(a, (*a.shape[:-1], depth), problem)
    if isinstance(b, Blocked) and not b.is_transposed and a.dtype == b.dtype == FLOAT32:
        none = [0] * a.rank
        return matmul(shapes.pad(a, none, [*none[1:], b.packed.shape[0] - depth]), b.packed)
    if b.rank == 1:
        return shapes.reshape(matmul(a, shapes.unsqueeze(b, [1])), a.shape[:-1])
    if a.rank == 1:
        return shapes.squeeze(matmul(shapes.unsqueeze(a, [0]), b), [b.rank - 2])
    batch = builder.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if all(extent == 1 for extent in b.shape[:-2]):
        # With one matrix on the right, the whole batch is just more rows.
        rows = shapes.reshape(a, [dims.product(a.shape[:-1]), depth])
        product = rows.then(Contract(), shapes.reshape(b, b.shape[-2:]))
        return shapes.reshape(product, [*batch, a.shape[-2], b.shape[-1]])
    left, right = (builder.broadcast(x, (*batch, *x.shape[-2:])) for x in (a, b))
    return left.then(Contract(), right)


@widened
def gemm(a: Value, b: Value, c: Value | None = None, alpha: float = 1.0, beta: float = 1.0) -> Value:
    """`alpha * a @ b + beta * c`, where `c` broadcasts to the product."""

    def scaled(x: Value, factor: float) -> Value:
        if factor == 1:
            return x
        return x * factor if is_float(x.dtype) else cast(cast(x, FLOAT64) * factor, x.dtype)

    product = scaled(matmul(a, b), alpha)
    return product if c is None or beta == 0 else product + a.builder.broadcast(scaled(c, beta), product.shape)


@widened
def conv(image: Value, filter_: Value, window: Window, groups: int = 1, bias: Value | None = None) -> Value:
    """Convolve [batch, *space, channels] with a filter of [*window, channels of a group, outputs]."""
    builder = image.builder
    if parts := factored(image, filter_, range(filter_.rank - 1)):
        return biased(cast(conv(*parts[:2], window, groups), image.dtype) * parts[2], bias)
    *taps, group_channels, outputs = _static(filter_.shape)
    problem = f"an image of {list(image.shape)}, channels last, does not fit a filter of {list(filter_.shape)}"
    if tuple(taps) != window.shape:
        raise ShapeError(f"a window of {list(window.shape)} does not match the filter's {taps}")
    if groups < 1 or outputs % groups:
        raise ShapeError(f"{outputs} output channels cannot form {groups} groups")
    image = builder.conform(image, (*image.shape[:-1], group_channels * groups), f"{problem} in {groups} groups")
    window.check(image)
    matrices = shapes.reshape(filter_, [dims.product(taps) * group_channels, groups, outputs // groups])
    op = Conv(tuple(taps), window.strides, window.dilations, window.before, window.after)
    grouped = image.then(op, shapes.transpose(matrices, [1, 0, 2]))
    return biased(shapes.reshape(grouped, [*grouped.shape[:-2], outputs]), bias)


def biased(image: Value, bias: Value | None) -> Value:
    if bias is None:
        return image
    problem = f"a bias of {list(bias.shape)} does not fit {image.shape[-1]} channels"
    return image + image.builder.conform(bias, image.shape[-1:], problem)


def _static(shape: Sequence[Dim]) -> tuple[int, ...]:
    if not dims.is_static(shape):
        raise ShapeError(f"a filter needs fixed sizes, not {list(shape)}")
    return dims.concrete(shape)

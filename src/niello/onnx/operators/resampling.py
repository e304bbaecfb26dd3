"""Resize, Upsample and GridSample."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from niello.errors import FormatError, ShapeError
from niello.ir import dims, scalar
from niello.ir.builder import Value
from niello.ir.composites import indexing, resampling, shapes
from niello.ir.composites.elementwise import cast, clamp, maximum, minimum, unary, where
from niello.ir.composites.padding import reflected
from niello.ir.composites.resampling import Filter, Rounding
from niello.ir.composites.windows import channels_first, channels_last
from niello.ir.dims import Dim
from niello.ir.dtypes import FLOAT32, FLOAT64, INT64, DType
from niello.onnx.onnx_call import OnnxCall, Table
from niello.onnx.sizes import as_sizes

TABLE = Table()

_TIE = 1e-6  # ONNX Runtime takes what is this near to a half for one.


@dataclass(frozen=True)
class _Stretch:
    """How one axis is resized.

    Which pixel a coordinate picks turns on its last bit. So each formula takes the steps that ONNX Runtime takes, in
    float32: 4 / 0.8 is 5 there, as in PyTorch, but 4.99999993 in float64.
    """

    axis: int
    size: Dim
    old: Value
    scale: Value
    region: tuple[Value, Value] | None

    @property
    def new(self) -> Value:
        return cast(self.old.builder.sizes(self.size), self.old.dtype)

    @property
    def positions(self) -> Value:
        return cast(self.old.builder.iota([self.size]), self.old.dtype)

    @property
    def whole_factor(self) -> int | None:
        known = self.scale.known
        return int(known) if known is not None and known.item().is_integer() else None

    def asymmetric(self) -> Value:
        return self.positions / self.scale

    def tf_half_pixel_for_nn(self) -> Value:
        return (self.positions + 0.5) / self.scale

    def half_pixel(self) -> Value:
        return self.tf_half_pixel_for_nn() - 0.5

    def half_pixel_symmetric(self) -> Value:
        offset = self.old / 2 * (1 - self.new / (self.scale * self.old))
        offset, positions, scale = (cast(x, FLOAT64) for x in (offset, self.positions, self.scale))
        return cast(offset + (positions + 0.5) / scale - 0.5, self.old.dtype)

    def pytorch_half_pixel(self) -> Value:
        return where(self.new > 1, self.half_pixel(), 0)

    def align_corners(self) -> Value:
        return self.positions * (self.old - 1) / maximum(self.new - 1, 1)

    def tf_crop_and_resize(self) -> Value:
        start, end = self.region or (self.old.builder.constant(bound, self.old.dtype) for bound in (0, 1))
        last = self.old - 1
        spread = start * last + self.positions * (end - start) * last / maximum(self.new - 1, 1)
        return where(self.new > 1, spread, (start + end) / 2 * last)


def _rounded_to_nearest(at_a_tie: scalar.ScalarOp, x: Value) -> Value:
    fraction = x - unary(scalar.FLOOR, x)
    nearest = where(fraction > 0.5, unary(scalar.CEIL, x), unary(scalar.FLOOR, x))
    return where(abs(fraction - 0.5) <= _TIE, unary(at_a_tie, x), nearest)


_COORDINATES: dict[str, Callable[[_Stretch], Value]] = {
    method.__name__: method
    for method in (
        _Stretch.align_corners,
        _Stretch.asymmetric,
        _Stretch.half_pixel,
        _Stretch.half_pixel_symmetric,
        _Stretch.pytorch_half_pixel,
        _Stretch.tf_crop_and_resize,
        _Stretch.tf_half_pixel_for_nn,
    )
}
_ROUNDINGS: dict[str, Rounding] = {
    "ceil": functools.partial(unary, scalar.CEIL),
    "floor": functools.partial(unary, scalar.FLOOR),
    "round_prefer_ceil": functools.partial(_rounded_to_nearest, scalar.CEIL),
    "round_prefer_floor": functools.partial(_rounded_to_nearest, scalar.FLOOR),
}


def _transformation(call: OnnxCall) -> Callable[[_Stretch], Value]:
    return call.choice("coordinate_transformation_mode", _COORDINATES, "asymmetric")


def _given(call: OnnxCall, position: int) -> Value | None:
    """Before these inputs were optional, an empty one stood for none."""
    value = call.optional(position)
    return None if value is None or 0 in value.shape else value


def _entries(vector: Value, count: int, name: str) -> list[Value]:
    problem = f"{name} must have {count} entries, but its shape is {list(vector.shape)}"
    return shapes.unstack(vector.builder.conform(vector, (count,), problem), count)


def _stretches(call: OnnxCall, dtype: DType) -> list[_Stretch]:
    """Those of the axes that may change, with coordinates of that type."""
    x, builder = call[0], call.builder
    axes = call.fixed_axes(call.get("axes") or range(x.rank), x.rank)
    scales, sizes = _given(call, 2 if call.opset >= 11 else 1), _given(call, 3)
    if "scales" in call.attributes:
        scales = builder.constant(call.get("scales"), FLOAT32)
    extents = [builder.resolve(x.shape[axis]) for axis in axes]
    olds = [cast(builder.sizes(extent), dtype) for extent in extents]
    policies = {"stretch": None, "not_larger": minimum, "not_smaller": maximum}
    choose = call.choice("keep_aspect_ratio_policy", policies, "stretch")
    if scales is not None and sizes is None:
        if scales.known is not None and not (scales.known > 0).all():
            raise FormatError(f"scales must be positive, not {scales.known.tolist()}")
        factors = _entries(scales, len(axes), "scales")
        news = [as_sizes(cast(old, FLOAT32) * factor)[0] for old, factor in zip(olds, factors)]
    elif sizes is not None and scales is None:
        if len(news := as_sizes(sizes)) != len(axes):
            raise ShapeError(f"sizes must have {len(axes)} entries, not {len(news)}")
        factors = list(map(_ratio, news, extents, olds))
        if choose:
            factors = [functools.reduce(choose, factors)] * len(axes)
            news = [as_sizes(cast(old * factors[0], FLOAT64) + 0.5)[0] for old in olds]
    else:
        raise FormatError("it needs either scales or sizes, and not both")
    regions: list[tuple[Value, Value] | None] = [None] * len(axes)
    if (roi := _given(call, 1)) is not None and _transformation(call) is _Stretch.tf_crop_and_resize:
        bounds = _entries(cast(roi, dtype), 2 * len(axes), "roi")
        regions = list(zip(bounds, bounds[len(axes) :]))
    stretches = []
    for axis, new, extent, old, factor, region in zip(axes, news, extents, olds, factors, regions):
        builder.require(0, "<=", new, f"axis {axis} cannot have a negative size")
        stretch = _Stretch(axis, new, old, cast(factor, dtype), region)
        if region is not None or new != extent or stretch.whole_factor != 1:
            stretches.append(stretch)
    return stretches


def _ratio(new: Dim, extent: Dim, old: Value) -> Value:
    return old.builder.constant(1, old.dtype) if new == extent else cast(old.builder.sizes(new), old.dtype) / old


def _coordinates(call: OnnxCall, stretches: Sequence[_Stretch]) -> list[Value]:
    """Where each result lies in the source. Nothing moves if no size changes, nor along an axis whose scale is 1."""
    is_copy = functools.reduce(operator.and_, [x.new.equals(x.old) for x in stretches], call.builder.constant(True))
    transform, found = _transformation(call), []
    for stretch in stretches:
        stays = is_copy | stretch.scale.equals(1)
        found.append(transform(stretch) if stretch.region else where(stays, stretch.positions, transform(stretch)))
    return found


@TABLE.converts("Resize", "Upsample")
def resize(call: OnnxCall) -> Value:
    # Each is for some modes only, and exporters write them for all.
    call.disregard("nearest_mode", "exclude_outside", "antialias", "extrapolation_value")
    x, cubic = call[0], resampling.cubic(call.get("cubic_coeff_a", -0.75))
    filters = {"nearest": None, "linear": resampling.LINEAR, "bilinear": resampling.LINEAR, "cubic": cubic}
    filter_ = call.choice("mode", filters)
    stretches = _stretches(call, FLOAT64 if filter_ and x.dtype == FLOAT64 else FLOAT32)
    moves = list(zip(stretches, _coordinates(call, stretches)))

    def resized(image: Value) -> Value:
        for move in sorted(moves, key=lambda move: resampling.sort_key(image, move[0].axis, move[0].size)):
            image = _interpolated(call, filter_, image, *move) if filter_ else _nearest(call, image, *move)
        return image

    x = resampling.in_floats(x, resized) if filter_ else resized(x)
    if _transformation(call) is _Stretch.tf_crop_and_resize:
        outside = cast(call.builder.constant(call.get("extrapolation_value")), x.dtype)
        for stretch, coordinates in moves:
            is_outside = (coordinates < 0) | (coordinates > stretch.old - 1)
            x = where(shapes.along(is_outside, stretch.axis, x.rank), outside, x)
    return x


def _nearest(call: OnnxCall, x: Value, stretch: _Stretch, coordinates: Value) -> Value:
    transform, mode = _transformation(call), call.get("nearest_mode", "floor")
    rounding = call.choice("nearest_mode", _ROUNDINGS, "floor")
    only_repeats = transform is (_Stretch.asymmetric if mode == "floor" else _Stretch.half_pixel) and mode != "ceil"
    factor = stretch.whole_factor
    if factor and only_repeats and stretch.size == factor * x.shape[stretch.axis]:
        return shapes.repeat(x, stretch.axis, factor)
    if call.opset < 11:
        # These opsets leave rounding open. ONNX Runtime rounds up when it shrinks and down when it enlarges.
        coordinates = where(stretch.scale < 1, unary(scalar.CEIL, coordinates), coordinates)
    return resampling.nearest(x, stretch.axis, coordinates, rounding)


def _interpolated(call: OnnxCall, filter_: Filter, x: Value, stretch: _Stretch, coordinates: Value) -> Value:
    if call.get("antialias") and stretch.size != 0:
        narrow, shrinkage = filter_, cast(minimum(stretch.scale, 1), FLOAT64)
        reach = cast(call.builder.sizes(narrow.radius), FLOAT64) / shrinkage
        (radius,) = as_sizes(unary(scalar.CEIL, minimum(reach, 2**31)))
        filter_ = Filter(dims.maximum(radius, 1), lambda distance: narrow.weight(distance * shrinkage))
    coordinates = cast(coordinates, FLOAT64)
    return resampling.interpolate(x, stretch.axis, coordinates, filter_, bool(call.get("exclude_outside")))


@TABLE.converts("GridSample")
def grid_sample(call: OnnxCall) -> Value:
    x = call.ranked(0, 3)
    grid, spatial = call.ranked(1, x.rank, x.rank), x.rank - 2
    problem = f"a grid of {list(grid.shape)} does not fit an image of {list(x.shape)}"
    grid = call.builder.conform(grid, (x.shape[0], *grid.shape[1:-1], spatial), problem)
    wide_grid = cast(grid, FLOAT64 if FLOAT64 in (x.dtype, grid.dtype) else FLOAT32)
    places = reversed(shapes.unstack(wide_grid, spatial, grid.rank - 1))  # A grid lists the last axis first.
    taps = [_taps(call, place, extent) for place, extent in zip(places, x.shape[2:])]

    def sample(image: Value) -> Value:
        terms = []
        for corner in itertools.product(*taps):
            positions, weights, insides = zip(*corner)
            pixels = indexing.gather_nd(image, shapes.stack(positions, spatial + 1), batch_axes=1)
            weight = cast(shapes.unsqueeze(functools.reduce(operator.mul, weights), [spatial + 1]), image.dtype)
            inside = shapes.unsqueeze(functools.reduce(operator.and_, insides), [spatial + 1])
            terms.append(where(inside, pixels * weight, 0))
        return functools.reduce(operator.add, terms)

    return channels_first(resampling.in_floats(channels_last(x), sample))


def _taps(call: OnnxCall, place: Value, extent: Dim) -> list[tuple[Value, Value, Value]]:
    """The pixels along one axis that a sample is made of: the position, weight and presence of each."""
    linear, cubic = resampling.LINEAR, resampling.cubic(-0.75)
    filter_ = call.choice(
        "mode", {"nearest": None, "linear": linear, "bilinear": linear, "cubic": cubic, "bicubic": cubic}
    )
    last = cast(call.builder.sizes(extent - 1), place.dtype)
    margin = 0 if call.get("align_corners") else 0.5
    coordinate = (place + 1) / 2 * (last + 2 * margin) - margin
    paddings: dict[str, Callable[[Value], Value]] = {
        "zeros": lambda at: at,
        "border": lambda at: clamp(at, 0, last),
        "reflection": lambda at: where(last > 0, clamp(reflected(at + margin, last + 2 * margin) - margin, 0, last), 0),
    }
    pad = call.choice("padding_mode", paddings)
    if filter_ is None:
        samples = [(unary(scalar.ROUND_EVEN, pad(coordinate)), call.builder.constant(1, place.dtype))]
    else:
        radius = call.fixed(filter_.radius)
        around = [unary(scalar.FLOOR, coordinate) + offset for offset in range(1 - radius, radius + 1)]
        samples = [(pad(at), filter_.weight(abs(at - coordinate))) for at in around]
    return [
        (cast(clamp(at, 0, last), INT64), call.builder.broadcast(weight, place.shape), (at >= 0) & (at <= last))
        for at, weight in samples
    ]

"""Resize, Upsample and GridSample."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Callable
from dataclasses import dataclass

from niello.errors import FormatError, ShapeError
from niello.ir import dims, scalar
from niello.ir.builder import Value
from niello.ir.composites import indexing, resampling, shapes
from niello.ir.composites.elementwise import cast, clamp, maximum, minimum, unary, where
from niello.ir.composites.padding import reflected
from niello.ir.composites.resampling import Filter, Rounding
from niello.ir.dims import Dim
from niello.ir.dtypes import FLOAT32, FLOAT64, INT64
from niello.onnx.call import Call, Table
from niello.onnx.sizes import as_sizes

TABLE = Table()


@dataclass(frozen=True)
class _Stretch:
    """How one axis is resized. The scale is `top / bottom`; dividing last keeps ties between two pixels exact."""

    axis: int
    size: Dim
    old: Value
    top: Value
    bottom: Value
    region: tuple[Value, Value] | None

    @property
    def new(self) -> Value:
        return _real(self.old, self.size)

    @property
    def positions(self) -> Value:
        return cast(self.old.builder.iota([self.size]), FLOAT64)

    @property
    def whole_factor(self) -> int | None:
        known = (self.top / self.bottom).known
        return int(known) if known is not None and known.item().is_integer() else None

    def asymmetric(self) -> Value:
        return self.positions * self.bottom / self.top

    def tf_half_pixel_for_nn(self) -> Value:
        return (self.positions + 0.5) * self.bottom / self.top

    def half_pixel(self) -> Value:
        return self.tf_half_pixel_for_nn() - 0.5

    def half_pixel_symmetric(self) -> Value:
        return (self.old - self.new * self.bottom / self.top) / 2 + self.half_pixel()

    def pytorch_half_pixel(self) -> Value:
        return where(self.new > 1, self.half_pixel(), 0)

    def align_corners(self) -> Value:
        return self.positions * (self.old - 1) / maximum(self.new - 1, 1)

    def tf_crop_and_resize(self) -> Value:
        if self.region is None:
            return where(self.new > 1, self.align_corners(), (self.old - 1) / 2)
        start, end = self.region
        spread = start * (self.old - 1) + self.align_corners() * (end - start)
        return where(self.new > 1, spread, (start + end) * (self.old - 1) / 2)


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
    "round_prefer_ceil": resampling.round_half_up,
    "round_prefer_floor": resampling.round_half_down,
}


def _real(like: Value, size: Dim) -> Value:
    return cast(like.builder.sizes(size), FLOAT64)


def _transformation(call: Call) -> Callable[[_Stretch], Value]:
    return call.choice("coordinate_transformation_mode", _COORDINATES, "asymmetric")


def _given(call: Call, position: int) -> Value | None:
    """Before these inputs were optional, an empty one stood for none."""
    value = call.optional(position)
    return None if value is None or 0 in value.shape else value


def _entries(vector: Value, count: int, name: str) -> list[Value]:
    problem = f"{name} must have {count} entries, but its shape is {list(vector.shape)}"
    return shapes.unstack(vector.builder.conform(vector, (count,), problem), count)


def _stretches(call: Call) -> list[_Stretch]:
    x, builder = call[0], call.builder
    axes = call.fixed_axes(call.get("axes") or range(x.rank), x.rank)
    scales, sizes = _given(call, 2 if call.opset >= 11 else 1), _given(call, 3)
    if "scales" in call.attributes:
        scales = builder.constant(call.get("scales"), FLOAT32)
    olds = [_real(x, x.shape[axis]) for axis in axes]
    if scales is not None and sizes is None:
        if scales.known is not None and not (scales.known > 0).all():
            raise FormatError(f"scales must be positive, not {scales.known.tolist()}")
        factors = _entries(scales, len(axes), "scales")
        ratios = [(cast(factor, FLOAT64), _real(x, 1)) for factor in factors]
        counts = [cast(old, FLOAT32) * factor for old, factor in zip(olds, factors)]
    elif sizes is not None and scales is None:
        counts = [builder.sizes(size) for size in as_sizes(sizes)]
        if len(counts) != len(axes):
            raise ShapeError(f"sizes must have {len(axes)} entries, not {len(counts)}")
        ratios = [(cast(count, FLOAT64), old) for count, old in zip(counts, olds)]
        policies = {"stretch": None, "not_larger": minimum, "not_smaller": maximum}
        if choose := call.choice("keep_aspect_ratio_policy", policies, "stretch"):
            common = functools.reduce(choose, [top / bottom for top, bottom in ratios])
            ratios, counts = [(common, _real(x, 1))] * len(axes), [old * common + 0.5 for old in olds]
    else:
        raise FormatError("it needs either scales or sizes, and not both")
    regions: list[tuple[Value, Value] | None] = [None] * len(axes)
    if _transformation(call) is _Stretch.tf_crop_and_resize and (roi := _given(call, 1)) is not None:
        bounds = _entries(cast(roi, FLOAT64), 2 * len(axes), "roi")
        regions = list(zip(bounds, bounds[len(axes) :]))
    stretches = []
    for axis, count, old, ratio, region in zip(axes, counts, olds, ratios, regions):
        (size,) = as_sizes(count)
        builder.require(0, "<=", size, f"axis {axis} cannot have a negative size")
        stretch = _Stretch(axis, size, old, *ratio, region)
        scale_follows_size = sizes is not None and call.get("keep_aspect_ratio_policy", "stretch") == "stretch"
        is_unchanged = size == builder.resolve(x.shape[axis]) and (scale_follows_size or stretch.whole_factor == 1)
        if region is not None or not is_unchanged:
            stretches.append(stretch)
    return stretches


@TABLE.converts("Resize", "Upsample")
def resize(call: Call) -> Value:
    x, stretches = call[0], _stretches(call)
    cubic = resampling.cubic(call.get("cubic_coeff_a", -0.75))
    filters = {"nearest": None, "linear": resampling.LINEAR, "bilinear": resampling.LINEAR, "cubic": cubic}
    if filter_ := call.choice("mode", filters):
        along_axis = functools.partial(_interpolated, call, filter_)
        x = resampling.in_floats(x, lambda wide: functools.reduce(along_axis, stretches, wide))
    else:
        x = functools.reduce(functools.partial(_nearest, call), stretches, x)
    if _transformation(call) is _Stretch.tf_crop_and_resize:
        outside = cast(call.builder.constant(call.get("extrapolation_value")), x.dtype)
        for stretch in stretches:
            coordinates = shapes.along(stretch.tf_crop_and_resize(), stretch.axis, x.rank)
            x = where((coordinates < 0) | (coordinates > stretch.old - 1), outside, x)
    return x


def _nearest(call: Call, x: Value, stretch: _Stretch) -> Value:
    transform, mode = _transformation(call), call.get("nearest_mode", "floor")
    only_repeats = transform is (_Stretch.asymmetric if mode == "floor" else _Stretch.half_pixel) and mode != "ceil"
    factor = stretch.whole_factor
    if factor and only_repeats and stretch.size == factor * x.shape[stretch.axis]:
        return shapes.repeat(x, stretch.axis, factor)
    coordinates = transform(stretch)
    if call.opset < 11:
        # These opsets leave rounding open. ONNX Runtime rounds up when it shrinks and down when it enlarges.
        coordinates = where(stretch.top < stretch.bottom, unary(scalar.CEIL, coordinates), coordinates)
    return resampling.nearest(x, stretch.axis, coordinates, call.choice("nearest_mode", _ROUNDINGS, "floor"))


def _interpolated(call: Call, filter_: Filter, x: Value, stretch: _Stretch) -> Value:
    if call.get("antialias") and stretch.size != 0:
        narrow, shrinkage = filter_, minimum(stretch.top / stretch.bottom, 1)
        (radius,) = as_sizes(unary(scalar.CEIL, minimum(_real(x, narrow.radius) / shrinkage, 2**31)))
        filter_ = Filter(dims.maximum(radius, 1), lambda distance: narrow.weight(distance * shrinkage))
    coordinates = _transformation(call)(stretch)
    return resampling.interpolate(x, stretch.axis, coordinates, filter_, bool(call.get("exclude_outside")))


@TABLE.converts("GridSample")
def grid_sample(call: Call) -> Value:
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

    return shapes.move_axis(resampling.in_floats(shapes.move_axis(x, 1, x.rank - 1), sample), x.rank - 1, 1)


def _taps(call: Call, place: Value, extent: Dim) -> list[tuple[Value, Value, Value]]:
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

"""Operators that read an image between its elements, at places that the run decides."""

from __future__ import annotations

import functools
import itertools
import operator as python
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from nncore.errors import ModelError
from nncore.formats.onnx.arguments import choose
from nncore.formats.onnx.operators.convolution import biased
from nncore.formats.onnx.registry import operator
from nncore.formats.onnx.windows import channels_first, channels_last, windows_of
from nncore.formats.shared.axes import positions_along
from nncore.formats.shared.resize import cubic_weights
from nncore.ir import Value
from nncore.ir.dims import product
from nncore.ir.types import F32, I32, arithmetic_type, is_float
from nncore.ops import Builder, Scalar
from nncore.ops.scalar import apply, literal, select

if TYPE_CHECKING:
    from nncore.formats.onnx.importer import Source

Taps: TypeAlias = Callable[[Scalar, int], list[tuple[Scalar, Scalar]]]
"""From a place on an axis of some size: each element that it draws on, as a whole float, with its weight."""


def _linear(place: Scalar, size: int) -> list[tuple[Scalar, Scalar]]:
    low = apply("floor", place)
    return [(low, 1 - (place - low)), (low + 1, place - low)]


def _nearest(place: Scalar, size: int) -> list[tuple[Scalar, Scalar]]:
    return [(apply("round_even", place), literal(1, place.dtype))]


def _cubic(place: Scalar, size: int) -> list[tuple[Scalar, Scalar]]:
    low = apply("floor", place)
    return [(low + tap, cubic_weights(abs(place - low - tap), -0.75)[tap not in (0, 1)]) for tap in range(-1, 3)]


def _interpolate(b: Builder, x: Value, image: Value, places: Sequence[Value], taps: Taps, how: str = "add") -> Value:
    """Reads `x[images, *space, channels]` at places that broadcast together. Elements outside it count as 0."""
    space = [python.index(size) for size in x.shape[1:-1]]
    rows = b.reshape(x, [x.shape[0] * product(space), x.shape[-1]])

    def chosen(choice: Sequence[int], arguments: Sequence[Scalar]) -> list[tuple[Scalar, Scalar]]:
        return [taps(place, size)[tap] for place, size, tap in zip(arguments, space, choice, strict=True)]

    def row(choice: Sequence[int], image: Scalar, *arguments: Scalar) -> Scalar:
        flat = image.cast(I32)
        for (at, _), size in zip(chosen(choice, arguments), space, strict=True):
            flat = flat * size + at.cast(I32).clamp(0, size - 1)
        return flat

    def weight(choice: Sequence[int], *arguments: Scalar) -> Scalar:
        pairs = zip(chosen(choice, arguments), space, strict=True)
        return functools.reduce(python.mul, [select((at >= 0) & (at < n), share, 0) for (at, share), n in pairs])

    total = None
    for choice in itertools.product(range(len(taps(literal(0, F32), 2))), repeat=len(space)):
        seen = b.take(rows, b.map(functools.partial(row, choice), image, *places), 0)
        shares = b.unsqueeze(b.map(functools.partial(weight, choice), *places), -1)
        term = b.map(lambda x, share: select(share.eq(0), 0, x.cast(share.dtype) * share), seen, shares)
        total = term if total is None else b.apply(how, total, term)
    assert total is not None
    return total


@operator("GridSample")
def grid_sample(
    b: Builder, x: Value, grid: Value, *, mode: str = "linear", padding_mode: str = "zeros", align_corners: int = 0
) -> Value:
    kernels = {"linear": _linear, "bilinear": _linear, "nearest": _nearest, "cubic": _cubic, "bicubic": _cubic}
    kernel, margin = choose("mode", mode, kernels), 0 if align_corners else 0.5

    def reflected(at: Scalar, size: int) -> Scalar:
        span = size - 1 + 2 * margin
        if not span:
            return literal(0, at.dtype)
        phase = apply("rem", abs(at + margin), 2 * span)
        return phase.min(2 * span - phase) - margin

    folds = {"zeros": lambda at, _: at, "border": lambda at, size: at.clamp(0, size - 1), "reflection": reflected}
    fold = choose("padding_mode", padding_mode, folds)

    def taps(place: Scalar, size: int) -> list[tuple[Scalar, Scalar]]:
        place = (place + 1) / 2 * (size - 1) if align_corners else ((place + 1) * size - 1) / 2
        return [(fold(at, size), share) for at, share in kernel(place, size)]

    if grid.rank != x.rank:
        raise ModelError(f"the grid {grid.type} does not fit {x.type}")
    parts = b.split(b.cast(grid, arithmetic_type(grid.dtype)), -1, [1] * (x.rank - 2))
    images = positions_along(b, x.shape[0], 0, x.rank - 1)
    y = _interpolate(b, channels_last(b, x), images, [b.squeeze(part, -1) for part in reversed(parts)], taps)
    return channels_first(b, b.cast(y, x.dtype))


@operator("DeformConv")
def deform_conv(
    b: Builder,
    x: Value,
    w: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    **geometry: Any,
) -> Value:
    batch, channels, *space = x.shape
    kernel, outer, rank = w.shape[2:], offsets.shape[2:], len(space)
    spread = [batch, offset_group, *kernel, *outer]
    offsets = b.reshape(b.cast(offsets, arithmetic_type(x.dtype)), [*spread[:-rank], rank, *outer])
    places = []
    for axis, window in enumerate(windows_of(space, kernel, **geometry)):

        def place(offset: Scalar, tap: Scalar, at: Scalar, window: Any = window) -> Scalar:
            return offset + (tap * window.dilation + at * window.stride - window.before).cast(offset.dtype)

        counters = [positions_along(b, spread[each], each, len(spread)) for each in (2 + axis, 2 + rank + axis)]
        places.append(b.map(place, b.reshape(b.pick(offsets, 2 + rank, axis, 1), spread), *counters))
    images = b.reshape(b.iota(batch * offset_group, I32), [batch, offset_group, *[1] * 2 * rank])
    parts = channels_last(b, b.reshape(x, [batch * offset_group, channels // offset_group, *space]))
    seen = _interpolate(b, parts, images, places, _linear)
    if mask is not None:
        seen = b.apply("mul", seen, b.cast(b.reshape(mask, [*spread, 1]), seen.dtype))
    seen = b.reshape(seen, [batch, offset_group, product(kernel), product(outer), channels // offset_group])
    columns = b.reshape(b.transpose(seen, [0, 3, 1, 4, 2]), [batch, *outer, channels * product(kernel)])
    weights = b.reshape(w, [w.shape[0], *[1] * rank, product(w.shape[1:])])
    return channels_first(b, biased(b, b.conv(columns, weights, windows_of(outer, [1] * rank), group), bias, x))


def _clamped_linear(place: Scalar, size: int) -> list[tuple[Scalar, Scalar]]:
    near = (place >= -1) & (place <= size)
    return [(at, select(near, share, 0)) for at, share in _linear(place.clamp(0, size - 1), size)]


@operator("RoiAlign")
def roi_align(
    b: Builder,
    x: Value,
    regions: Value,
    images: Value,
    *,
    coordinate_transformation_mode: str | None = None,
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    node: Source,
) -> Value:
    """Each trip of a loop adds one sample of every bin. A region may have as many as its size asks for."""
    how, wide = choose("mode", mode.lower(), {"avg": "add", "max": "max"}), arithmetic_type(x.dtype)
    shifts = {"half_pixel": 0.5, "output_half_pixel": 0, None: 0.5 * (node.version >= 16)}
    shift = choose("coordinate_transformation_mode", coordinate_transformation_mode, shifts)
    count, bins, x = regions.shape[0], (output_height, output_width), channels_last(b, x)
    corners = b.reshape(b.map(lambda x: x.cast(wide) * spatial_scale - shift, regions), [count, 4, 1])
    left, top, right, bottom = b.split(corners, 1, [1] * 4)
    steps = [
        b.map(lambda low, high, n=n: (high - low if shift else (high - low).max(1)) / n, low, high)
        for low, high, n in ((top, bottom, bins[0]), (left, right, bins[1]))
    ]
    fixed = b.full([count, 1, 1], sampling_ratio, I32)
    down, across = (
        fixed if sampling_ratio > 0 else b.map(lambda s: apply("ceil", s).cast(I32).max(0), s) for s in steps
    )
    samples = b.apply("mul", down, across)
    most = b.reduce("max", samples, range(3), keep=False)

    def add_sample(b: Builder, _: Value, trip: Value, total: Value) -> list[Value]:
        def place(start: Scalar, step: Scalar, bin_: Scalar, index: Scalar, parts: Scalar) -> Scalar:
            return start + bin_ * step + (index.cast(wide) + 0.5) * step / parts.cast(wide)

        rows, columns = b.unsqueeze(b.iota(bins[0], wide), 1), b.iota(bins[1], wide)
        places = [
            b.map(place, top, steps[0], rows, b.apply("floor_div", trip, across), down),
            b.map(place, left, steps[1], columns, b.apply("mod", trip, across), across),
        ]
        seen = _interpolate(b, x, b.reshape(images, [count, 1, 1]), places, _clamped_linear, how)

        def combined(total: Scalar, seen: Scalar, trip: Scalar, samples: Scalar) -> Scalar:
            return select(trip < samples, select(trip.eq(0), seen, apply(how, total, seen)), total)

        total, trip = b.map(combined, total, seen, trip, b.unsqueeze(samples, -1)), b.map(lambda trip: trip + 1, trip)
        return [b.apply("lt", trip, most), trip, total]

    start = [b.map(lambda most: most > 0, most), b.constant(0, I32), b.full([count, *bins, x.shape[-1]], 0, wide)]
    y = b.repeat(add_sample, sampling_ratio**2 if sampling_ratio > 0 else None, start, conditional=True)[2]
    if how == "add":
        y = b.map(lambda total, samples: total / samples.max(1).cast(wide), y, b.unsqueeze(samples, -1))
    return channels_first(b, b.cast(y, x.dtype))


@operator("MaxRoiPool")
def max_roi_pool(
    b: Builder, x: Value, regions: Value, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0
) -> Value:
    if x.rank != 4 or len(pooled_shape) != 2 or not is_float(x.dtype):
        raise ModelError(f"cannot pool {x.type} to {list(pooled_shape)}")
    x, wide = channels_last(b, x), arithmetic_type(x.dtype)

    def pool_region(b: Builder, region: Value) -> list[Value]:
        image, left, top, right, bottom = b.split(b.cast(region, wide), 0, [1] * 5)
        y = b.take(x, b.reshape(b.cast(image, I32), []), 0)
        for low, high, bins in (top, bottom, pooled_shape[0]), (left, right, pooled_shape[1]):
            y = b.move_axis(_bin_maxima(b, y, low, high, bins, spatial_scale), 0, 1)
        return [b.map(lambda y: select(y.eq(-np.inf), 0, y), y)]

    return channels_first(b, b.repeat(pool_region, regions.shape[0], [], [regions])[0])


def _bin_maxima(b: Builder, x: Value, low: Value, high: Value, bins: int, scale: float) -> Value:
    """The maxima over each bin of axis 0."""

    def masked(x: Scalar, at: Scalar, bin_: Scalar, low: Scalar, high: Scalar) -> Scalar:
        first = apply("round_away", low * scale)
        step = (apply("round_away", high * scale) - first + 1).max(1) / bins
        inside = (at >= first + apply("floor", bin_ * step)) & (at < first + apply("ceil", (bin_ + 1) * step))
        return select(inside, x, -np.inf)

    def one_bin(b: Builder, bin_: Value) -> list[Value]:
        positions = positions_along(b, x.shape[0], 0, x.rank, low.dtype)
        return [b.reduce("max", b.map(masked, x, positions, bin_, low, high), [0], keep=False)]

    return b.repeat(one_bin, bins, [], [b.iota(bins, low.dtype)])[0]

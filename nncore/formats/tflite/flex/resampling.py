"""The methods of `tf.image.resize` that are not builtins, and `crop_and_resize`. All give float32.

Places are worked out in float32, as TensorFlow does, since that decides which pixels a kernel reaches.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from nncore.formats.shared.resize import blend_along, cubic_weights
from nncore.formats.tflite.node import TfliteNode, TfliteTensor, flex_operator, require
from nncore.formats.tflite.operators.resizing import new_sizes
from nncore.ir import Array, Value
from nncore.ir.types import F32, I32
from nncore.ops import Builder, Scalar
from nncore.ops.scalar import apply, select

_CUBIC_STEPS = 1024
"""The bicubic method rounds a place to this fraction of a pixel."""
_MOST_WEIGHTS = 2**22


def _cubic(slope: float, x: Array) -> Array:
    near, far = cubic_weights(x, slope)
    return np.where(x < 1, near, far * (x < 2))


def _mitchell(x: Array) -> Array:
    near = (7 / 6 * x - 2) * x * x + 8 / 9
    return np.where(x < 1, near, (((-7 / 18 * x + 2) * x - 10 / 3) * x + 16 / 9) * (x < 2))


def _lanczos(radius: int, x: Array) -> Array:
    return np.sinc(x) * np.sinc(x / radius) * (x < radius)


_KERNELS: dict[str, tuple[float, Callable[[Array], Array]]] = {
    **{f"lanczos{radius}": (radius, partial(_lanczos, radius)) for radius in (1, 3, 5)},
    "gaussian": (1.5, lambda x: np.exp(-2 * x * x) * (x < 1.5)),
    "box": (1, lambda x: np.sign(0.5 - x) / 2 + 0.5),
    "triangle": (1, lambda x: (1 - x).clip(0)),
    "keyscubic": (2, partial(_cubic, -0.5)),
    "mitchellcubic": (2, _mitchell),
}
"""The radius, and the weight at each distance."""


def _resampled(
    node: TfliteNode, x: TfliteTensor, listed: TfliteTensor, taps: Callable[[int, int, int], tuple[Array, Array]]
) -> Value:
    """`taps(axis, old size, new size)` gives each new place's sources and weights. Sources are clamped."""
    b = node.b
    result = b.cast(x.value, F32)
    for axis, size in enumerate(new_sizes(node, x.value, listed), 1):
        old = int(x.shape[axis])
        sources, weights = taps(axis, old, int(size))
        result = blend_along(b, result, axis, sources.astype(I32).clip(0, old - 1), weights)
    return result


def _runs(first: Array, length: int) -> Array:
    require(len(first) * length <= _MOST_WEIGHTS, "its kernel is impossibly wide")
    return first[:, None] + np.arange(length, dtype=F32)


def _of_those_inside(sources: Array, weights: Array, old: int) -> Array:
    weights = weights * ((sources >= 0) & (sources < old))
    total = weights.sum(1, keepdims=True)
    return np.divide(weights, total, out=np.zeros_like(weights), where=total != 0)


def _step(node: TfliteNode, old: int, new: int) -> np.float32:
    corners = bool(node.custom.get("align_corners")) and new > 1
    return np.float32(old - corners) / np.float32(new - corners)


@flex_operator("ScaleAndTranslate")
def scale_and_translate(
    node: TfliteNode, x: TfliteTensor, listed: TfliteTensor, scales: TfliteTensor, shifts: TfliteTensor
) -> Value:
    radius, kernel = _KERNELS[node.custom.get("kernel_type", "lanczos3")]

    def taps(axis: int, old: int, new: int) -> tuple[Array, Array]:
        scale, shift = (node.b.array(each.value, "the scale and the shift")[axis - 1] for each in (scales, shifts))
        require(scale > 0, f"its scale is {scale}")
        step = 1 / scale
        width = max(step, 1) if node.custom.get("antialias", True) else 1
        places = (np.arange(new, dtype=F32) + 0.5) * step - step * shift
        sources = _runs(np.ceil(places - radius * width - 0.5).clip(0), min(int(2 * radius * width) + 1, old))
        weights = kernel(abs((sources + 0.5 - places[:, None]) * (1 / width)))
        return sources, _of_those_inside(sources, weights * ((places >= 0) & (places <= old))[:, None], old)

    return _resampled(node, x, listed, taps)


@flex_operator("ResizeBicubic")
def resize_bicubic(node: TfliteNode, x: TfliteTensor, listed: TfliteTensor) -> Value:
    half = 0.5 if node.custom.get("half_pixel_centers") else 0

    def taps(axis: int, old: int, new: int) -> tuple[Array, Array]:
        places = (np.arange(new, dtype=F32) + half) * _step(node, old, new) - half
        sources = _runs(np.floor(places) - 1, 4)
        distances = abs(sources - np.rint(places * _CUBIC_STEPS)[:, None] / _CUBIC_STEPS)
        return sources, _of_those_inside(sources, _cubic(-0.5, distances), old) if half else _cubic(-0.75, distances)

    return _resampled(node, x, listed, taps)


@flex_operator("ResizeArea")
def resize_area(node: TfliteNode, x: TfliteTensor, listed: TfliteTensor) -> Value:
    def taps(axis: int, old: int, new: int) -> tuple[Array, Array]:
        step = _step(node, old, new)
        edges = np.arange(new + 1, dtype=F32) * step
        sources = _runs(np.floor(edges[:-1]), int(step) + 2)
        covered = np.minimum(sources + 1, edges[1:, None]) - np.maximum(sources, edges[:-1, None])
        return sources, covered.clip(0) / step

    return _resampled(node, x, listed, taps)


def _places(b: Builder, boxes: Value, axis: int, old: int, new: int) -> Value:
    """`[boxes, new]`, in pixels."""

    def place(first: Scalar, last: Scalar, i: Scalar) -> Scalar:
        if new == 1:
            return (first + last) * (0.5 * (old - 1))
        return first * (old - 1) + i * ((last - first) * (old - 1) / (new - 1))

    return b.map(place, b.pick(boxes, 1, axis, 1), b.pick(boxes, 1, axis + 2, 1), b.iota(new, F32))


@flex_operator("CropAndResize")
def crop_and_resize(
    node: TfliteNode, x: TfliteTensor, boxes: TfliteTensor, owners: TfliteTensor, listed: TfliteTensor
) -> Value:
    b = node.b
    height, width = map(int, x.shape[1:3])
    rows, columns = map(int, new_sizes(node, x.value, listed))
    down = b.unsqueeze(_places(b, boxes.value, 0, height, rows), 2)
    across = b.unsqueeze(_places(b, boxes.value, 1, width, columns), 1)
    pixels = b.reshape(x.value, [-1, x.shape[3]])

    def neighbour(row_rounding: str, column_rounding: str) -> Value:
        def position(image: Scalar, down: Scalar, across: Scalar) -> Scalar:
            row = apply(row_rounding, down).cast(I32).clamp(0, height - 1)
            return (image * height + row) * width + apply(column_rounding, across).cast(I32).clamp(0, width - 1)

        return b.take(pixels, b.map(position, b.unsqueeze(owners.value, 1, 2), down, across), 0)

    def between(first: Scalar, second: Scalar, place: Scalar) -> Scalar:
        return first + (second - first) * (place - apply("floor", place))

    def sample(down: Scalar, across: Scalar, *seen: Scalar) -> Scalar:
        value, *others = (each.cast(F32) for each in seen)
        if others:
            value = between(between(value, others[0], across), between(others[1], others[2], across), down)
        inside = (down >= 0) & (down <= height - 1) & (across >= 0) & (across <= width - 1)
        return select(inside, value, node.custom.get("extrapolation_value", 0.0))

    sides = ["round_away"] if node.custom.get("method") == "nearest" else ["floor", "ceil"]
    seen = [neighbour(row, column) for row in sides for column in sides]
    return b.map(sample, b.unsqueeze(down, 3), b.unsqueeze(across, 3), *seen)

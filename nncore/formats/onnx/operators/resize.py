"""Resize and Upsample."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import TYPE_CHECKING, Any

import numpy as np

from nncore.errors import ModelError, OpenDimension
from nncore.formats.onnx import inference
from nncore.formats.onnx.arguments import choose, tabulable
from nncore.formats.onnx.registry import operator
from nncore.formats.onnx.windows import channels_first, channels_last
from nncore.formats.shared.axes import along
from nncore.formats.shared.resize import blend_along, cubic_weights, enlarge_along, select_along
from nncore.ir import Array, Dim, Type, Value
from nncore.ir.dims import LARGEST, limited_symbols, symbols
from nncore.ir.types import F32, arithmetic_type, is_float
from nncore.ops import Builder, scalar
from nncore.ops.builder import axis_of

if TYPE_CHECKING:
    from nncore.formats.onnx.importer import Source

_LARGEST_DENOMINATOR = 4096
_NEAREST: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@dataclass(frozen=True)
class _Resampling:
    mode: str = "nearest"
    coordinate_transformation_mode: str = "half_pixel"
    nearest_mode: str = "round_prefer_floor"
    cubic_coeff_a: float = -0.75
    exclude_outside: int = 0
    antialias: int = 0
    extrapolation_value: float = 0.0

    def places(self, old: int, new: int, scale: float, start: float, end: float) -> Array:
        """Where on the old axis each new element lies."""
        at = np.arange(tabulable(new), dtype=np.float64)
        centred, share = (at + 0.5) / scale - 0.5, at / max(new - 1, 1)
        places = {
            "half_pixel": centred,
            "half_pixel_symmetric": centred + (old - new / scale) / 2,
            "pytorch_half_pixel": centred if new > 1 else at,
            "tf_half_pixel_for_nn": centred + 0.5,
            "align_corners": share * (old - 1),
            "asymmetric": at / scale,
            "tf_crop_and_resize": (start + (share if new > 1 else at + 0.5) * (end - start)) * (old - 1),
        }
        # What is a tie or a whole number but for rounding must count as one.
        return np.round(choose("coordinate_transformation_mode", self.coordinate_transformation_mode, places), 10)

    def along(self, b: Builder, x: Value, axis: int, places: Array, scale: float) -> Value:
        sources, weights = self._taps(places, scale, x.type.fixed[axis] - 1)
        sources = sources.clip(0, x.type.fixed[axis] - 1)
        return select_along(b, x, axis, sources[:, 0]) if weights is None else blend_along(b, x, axis, sources, weights)

    @property
    def is_periodic(self) -> bool:
        """Whether enlarging a whole number of times treats every element alike, whatever the size."""
        return not self.exclude_outside and self.coordinate_transformation_mode not in (
            "align_corners",
            "tf_crop_and_resize",
        )

    def along_length(self, b: Builder, x: Value, axis: int, times: int) -> Value:
        return enlarge_along(b, x, axis, *self._taps(self.places(1, times, times, 0, 1), times, LARGEST))

    def _taps(self, places: Array, scale: float, last: int) -> tuple[Array, Array | None]:
        """For each place, the elements that it reads, which may lie outside; and their weights, if they are blended."""
        reach = choose("mode", self.mode, {"nearest": 0, "linear": 1, "bilinear": 1, "cubic": 2})
        if not reach:
            rounding = self.nearest_mode or ("floor" if scale >= 1 else "ceil")
            return choose("nearest_mode", rounding, _NEAREST)(places).clip(-1, last).astype(int)[:, None], None
        squeeze = min(scale, 1) if self.antialias else 1
        half = math.ceil(reach / squeeze)
        tabulable(len(places) * half)
        sources = np.floor(places).astype(int)[:, None] + np.arange(1 - half, half + 1)
        distance = np.abs(sources - places[:, None]) * squeeze
        near, far = cubic_weights(distance, self.cubic_coeff_a) if reach == 2 else (1 - distance, 0)
        weights = np.where(distance <= 1, near, np.where(distance < 2, far, 0))
        if self.exclude_outside:
            weights = weights * ((sources >= 0) & (sources <= last))
        totals = weights.sum(1, keepdims=True)
        return sources, weights / np.where(totals == 0, 1, totals)


def _meant(scale: float) -> float:
    """The simple ratio that a float32 stands for. Taken literally, 1 / 3 would put each place just short of a pixel."""
    if not 0 < scale < math.inf:
        raise ModelError(f"the scale {scale} is not a positive number")
    ratio = float(Fraction(scale).limit_denominator(_LARGEST_DENOMINATOR))
    return ratio if np.float32(ratio) == scale else scale


def _scaled(size: Dim, scale: float) -> Dim:
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))
    ratio = Fraction(scale).limit_denominator(_LARGEST_DENOMINATOR)
    return size * ratio.numerator // ratio.denominator


def _enlargement(old: Dim, new: Dim, factor: float | None) -> int:
    """How many times a length grows, if that is a whole number; else 0."""
    times = new // old if limited_symbols([old]) else 0
    return times if isinstance(times, int) and times > 1 and new == old * times and factor in (None, times) else 0


def _given(x: Value | None) -> bool:
    return x is not None and x.type.size != 0


@operator("Resize", since=11)
def resize(
    b: Builder,
    x: Value,
    roi: Value | None = None,
    scales: Any = None,
    sizes: Any = None,
    *,
    axes: Sequence[int] | None = None,
    keep_aspect_ratio_policy: str = "stretch",
    node: Source,
    **attributes: Any,
) -> Value:
    how = _Resampling(**attributes)
    chosen = list(range(x.rank)) if axes is None else [axis_of(axis, x.rank) for axis in axes]
    old = [x.shape[axis] for axis in chosen]
    factors: list[Any] = [None] * len(chosen)
    if _given(sizes):
        new = b.dims(sizes, "the new sizes")
        pick = choose(
            "keep_aspect_ratio_policy",
            keep_aspect_ratio_policy,
            {"stretch": None, "not_larger": min, "not_smaller": max},
        )
        if pick:
            factors = [pick(int(size) / int(was) for size, was in zip(new, old, strict=True))] * len(chosen)
            new = [int(factors[0] * int(size) + 0.5) for size in old]
    elif _given(scales):
        factors = [_meant(each) for each in b.array(scales, "the scales").tolist()]
        new = [_scaled(size, factor) for size, factor in zip(old, factors, strict=False)]
    else:
        raise ModelError("it has neither scales nor sizes")
    if not len(chosen) == len(new) == len(factors):
        raise ModelError(f"the scales or sizes do not fit {len(chosen)} axes")
    crops = how.coordinate_transformation_mode == "tf_crop_and_resize"
    box = b.array(roi, "the region").reshape(2, -1).T.tolist() if crops and roi and _given(roi) else [[0, 1]] * len(old)
    if not np.all(np.abs(box) < LARGEST):
        raise ModelError(f"the region {box} is not made of ordinary numbers")
    changes = {
        axis: (was, size, factor, ends)
        for axis, was, size, factor, ends in zip(chosen, old, new, factors, box, strict=True)
        if was != size or factor not in (None, 1) or ends != [0, 1]
    }
    open_changes = {axis: change for axis, change in changes.items() if symbols(change[:2])}
    is_whole = how.is_periodic and all(_enlargement(*change[:3]) for change in open_changes.values())
    if not is_whole and (names := symbols(size for change in open_changes.values() for size in change[:2])):
        shape = [changes[axis][1] if axis in changes else size for axis, size in enumerate(x.shape)]
        return inference.waiting(b, node.model, OpenDimension(names), [Type.of(x.dtype, shape)], [x])[0]
    image = x.rank > 2 and min(changes, default=0) >= 2
    y = channels_last(b, x) if image else x
    if how.mode != "nearest":
        y = b.cast(y, arithmetic_type(x.dtype) if is_float(x.dtype) else F32)
    outside = []
    # Shrinking goes first, and the outermost axis grows last, as that copies whole rows.
    for axis, (was, size, factor, ends) in sorted(
        changes.items(), key=lambda item: (item[0] in open_changes or item[1][1] > item[1][0], -item[0])
    ):
        if axis in open_changes:
            y = how.along_length(b, y, axis - image, _enlargement(was, size, factor))
            continue
        scale = factor or int(size) / int(was)
        places = how.places(int(was), int(size), scale, *ends)
        y = how.along(b, y, axis - image, places, scale) if size else b.pick(y, axis - image, 0, 0)
        outside.append((axis - image, (places < 0) | (places > int(was) - 1)))
    for axis, flags in outside if crops else ():
        fill = scalar.literal(how.extrapolation_value, y.dtype)
        y = b.map(lambda flag, y, fill=fill: scalar.select(flag, fill, y), along(b, b.constant(flags), axis, y.rank), y)
    if y.dtype != x.dtype:
        y = b.map(lambda y: (y if is_float(x.dtype) else scalar.apply("round_even", y)).cast(x.dtype), y)
    return channels_first(b, y) if image else y


@operator("Resize", "Upsample")
def upsample(b: Builder, x: Value, scales: Value | Sequence[float], *, mode: str = "nearest", node: Source) -> Value:
    """Before opset 11, the nearest element is found by rounding down when enlarging, and up when shrinking."""
    given = scales if isinstance(scales, Value) else b.constant(scales, F32)
    return resize(b, x, None, given, node=node, mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode="")

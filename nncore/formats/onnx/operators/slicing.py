"""Operators that cut a tensor, or pad it."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from nncore.errors import ModelError
from nncore.formats.onnx.arguments import Ints, choose, dims, ints
from nncore.formats.onnx.registry import operator
from nncore.formats.shared.algebra import constant_difference
from nncore.formats.shared.axes import pad_along
from nncore.formats.shared.rearrange import pad_from_edges, pad_with
from nncore.ir import Dim, Expr, Value
from nncore.ir.dims import LARGEST, ceil_div, limited_symbols, maximum, minimum, symbols
from nncore.ir.types import I32, I64
from nncore.ops import Builder, Check, Scalar
from nncore.ops.builder import axis_of
from nncore.ops.scalar import select

if TYPE_CHECKING:
    from nncore.formats.onnx.importer import Source

_TO_THE_END = 10**9
"""The least of the large numbers with which exporters ask for the rest of an axis."""


@operator("Slice")
def slice_(
    b: Builder, x: Value, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None, *, node: Source
) -> Value:
    first, last = (
        b.reshape(each, [-1]) if isinstance(each, Value) else b.constant(each, I64) for each in (starts, ends)
    )
    count = int(first.shape[0])
    chosen = range(count) if axes is None else [axis_of(axis, x.rank) for axis in ints(b, axes, "the axes")]
    strides = [1] * count if steps is None else ints(b, steps, "the steps")
    if not count == last.shape[0] == len(set(chosen)) == len(strides) or 0 in strides:
        raise ModelError("the starts, ends, axes and steps do not fit each other, or a step is 0")
    known = b.known(first) is not None and b.known(last) is not None
    for position, (axis, step) in enumerate(zip(chosen, strides, strict=True)):
        if known:
            x = _known_slice(b, x, axis, b.dims(first)[position], b.dims(last)[position], step, node)
        else:
            x = _live_slice(b, x, axis, b.pick(first, 0, position, 1), b.pick(last, 0, position, 1), step, node)
    return x


def _known_slice(b: Builder, x: Value, axis: int, start: Dim, stop: Dim, step: int, node: Source) -> Value:
    size = x.shape[axis]
    if (start, step) == (0, 1) and (stop == size or (isinstance(stop, int) and stop >= LARGEST)):
        return x
    if node.model.extents.within(size, start, stop):
        return _live_slice(b, x, axis, b.sizes([start]), b.sizes([stop]), step, node)
    is_limited = bool(limited_symbols([size, start, stop]))
    if not is_limited and isinstance(size, Expr) and isinstance(stop, int) and step > 0 and stop > 0:
        stop = minimum(stop, size) if stop < _TO_THE_END else size
    if step < 0 and (is_limited or not symbols([size, start])):
        start = maximum(start, -size)  # ONNX clamps this to the first element, where Python would give nothing
    return b.slice(x, axis, start, stop, step)


def _live_slice(b: Builder, x: Value, axis: int, start: Value, stop: Value, step: int, node: Source) -> Value:
    """A slice whose place, and maybe whose size, the run decides."""
    size = x.shape[axis]
    start, stop, length = b.cast(start, I64), b.cast(stop, I64), b.sizes([size])
    span = constant_difference(b, stop, start)
    if span is not None and step > 0 and isinstance(size, int):
        inside = b.map(lambda a, z, n: select(a < 0, (a >= -n) & (z < 0), z <= n), start, stop, length)
        b.node(Check("a slice of a fixed size reaches outside its axis"), inside)
        count: Dim = max(ceil_div(span, step), 0)
    else:
        start, kept = (b.map(functools.partial(_clamped, part, step), start, stop, length) for part in (0, 1))
        longest = b.known(stop) if step > 0 else None
        most = minimum(size, longest.item()) if longest is not None and longest.item() >= 0 else size
        count = node.model.extents.new(b, kept, ceil_div(most, abs(step)))
        if step == 1 and b.known(start) == 0:
            return b.pick(x, axis, 0, count)
    return b.take(x, b.map(lambda i, start: start + i * min(step, LARGEST), b.iota(count), start), axis)


def _clamped(part: int, step: int, start: Scalar, stop: Scalar, size: Scalar) -> Scalar:
    """The first position, or the count, by ONNX's rules."""
    top, step = size if step > 0 else size - 1, max(min(step, LARGEST), -LARGEST)
    first = select(start < 0, start + size, start).clamp(0, top)
    last = select(stop < 0, stop + size, stop).clamp(-(step < 0), top)
    return [first, (-((first - last) // step)).max(0)][part]


@operator("Split")
def split(
    b: Builder, x: Value, split: Ints | None = None, *, axis: int = 0, num_outputs: int | None = None, node: Source
) -> list[Value]:
    sizes = [] if split is None else dims(b, split, "the sizes")
    if not sizes:
        parts, size = node.output_count, x.shape[axis_of(axis, x.rank)]
        if num_outputs not in (None, parts):
            raise ModelError(f"it splits into {num_outputs} parts, but has {parts} outputs")
        chunk = size // parts if num_outputs is None else ceil_div(size, parts)
        sizes = [chunk] * (parts - 1) + [chunk if num_outputs is None else size - chunk * (parts - 1)]
    return b.split(x, axis, sizes)


@operator("Pad")
def pad(
    b: Builder,
    x: Value,
    pads: Ints,
    value: Value | float | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Value:
    amounts = dims(b, pads, "the pads")
    chosen = range(x.rank) if axes is None else [axis_of(axis, x.rank) for axis in ints(b, axes, "the axes")]
    if len(amounts) != 2 * len(chosen):
        raise ModelError(f"{len(amounts)} pads do not fit {len(chosen)} axes")
    widths: list[tuple[Dim, Dim]] = [(0, 0)] * x.rank
    for axis, before, after in zip(chosen, amounts, amounts[len(chosen) :], strict=False):
        front, back = (-amount if isinstance(amount, int) and amount < 0 else 0 for amount in (before, after))
        kept = x.shape[axis] - front - back
        if isinstance(kept, int) and kept < 0:  # the crop reaches into the padding on the other side
            x, widths[axis] = b.pick(x, axis, 0, 0), (0, x.shape[axis] + before + after)
        else:
            x, widths[axis] = b.pick(x, axis, front, kept), (before + front, after + back)
    kind: Any = choose("mode", mode, {each: each for each in ("constant", "reflect", "edge", "wrap")})
    if kind != "constant":
        return pad_from_edges(b, x, widths, kind)
    if not isinstance(value, Value) or value.type.size == 0:
        return b.pad(x, widths, value if isinstance(value, float | int) else 0)
    return pad_with(b, x, widths, value)


@operator("CenterCropPad")
def center_crop_pad(b: Builder, x: Value, shape: Value, *, axes: Ints | None = None) -> Value:
    chosen = range(x.rank) if axes is None else ints(b, axes, "the axes")
    for axis, size in zip(chosen, b.dims(shape, "the new shape"), strict=True):
        extra, missing = maximum(x.shape[axis] - size, 0), maximum(size - x.shape[axis], 0)
        x = b.pick(x, axis, extra // 2, x.shape[axis] - extra)
        x = b.pick(pad_along(b, x, axis, missing // 2, missing - missing // 2), axis, 0, size)
    return x


@operator("Trilu")
def trilu(b: Builder, x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    rows, columns = b.unsqueeze(b.iota(x.shape[-2], I32), 1), b.iota(x.shape[-1], I32)

    def kept(x: Scalar, row: Scalar, column: Scalar, k: Scalar) -> Scalar:
        return select(column - row >= k.saturate(I32) if upper else column - row <= k.saturate(I32), x, 0)

    return b.map(kept, x, rows, columns, b.constant(0, I64) if k is None else b.reshape(k, []))

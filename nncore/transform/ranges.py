"""Range analysis: bounds that hold for every input, per channel where the weights are known."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from nncore.errors import OpenDimension, Unsupported
from nncore.ir import Array, DType, Graph, Node, Value
from nncore.ir.types import F64, I8, I16, I32, I64, U8, U16, U32, U64, arithmetic_type, is_float, is_integer, limits
from nncore.ops import (
    Branch,
    ByOp,
    Call,
    Concat,
    Constant,
    Conv,
    Cumulate,
    Gather,
    Iota,
    Map,
    MatMul,
    Pad,
    Pool,
    Reduce,
    Reshape,
    Scatter,
    Sort,
    View,
)
from nncore.ops.reductions import neutral
from nncore.transform import intervals
from nncore.transform.broadcasting import picks_for, shapes_for
from nncore.transform.intervals import Interval, union, whole_type, wrapped
from nncore.transform.layers import Weights

MOST_BOUNDS = 4096
"""A value with more keeps one for each index of its last axis."""


class Ranges:
    """Bounds for the values of any graph, worked out on demand. Called with a value, it is a `Context.ranges`."""

    def __init__(self) -> None:
        self._known: dict[Value, Interval] = {}
        self._of_alike: dict[Hashable, list[Interval]] = {}

    def __call__(self, value: Value) -> tuple[Array, Array] | None:
        if not is_integer(value.dtype) or value.dtype == U64:
            return None
        bounds, (least, most) = self.interval(value), limits(value.dtype)
        if (bounds.low == least).all() and (bounds.high == most).all():
            return None
        shape = bounds.low.shape if value.type.dims else ()
        return bounds.low.astype(I64).reshape(shape), bounds.high.astype(I64).reshape(shape)

    def interval(self, value: Value) -> Interval:
        """Its bounds have the value's rank, or else the shape (1,)."""
        pending = [value]
        while pending:
            node = pending[-1].producer
            if pending[-1] in self._known:
                pending.pop()
            elif node is None:
                self._known[pending[-1]] = whole_type(pending[-1].dtype)
            elif missing := [x for x in _sources(node) if x not in self._known]:
                pending += missing
            else:
                self._known |= zip(node.outputs, self._of_node(node), strict=True)
        return self._known[value]

    def channels(self, value: Value) -> Interval:
        """One bound for each index of the last axis."""
        return _channels(self.interval(value), value.type.fixed[-1])

    def _of_node(self, node: Node) -> list[Interval]:
        """An unrolled loop repeats its layers, and their bounds soon repeat too."""
        operands = [self._known[x] for x in _sources(node)]
        if not isinstance(node.op, Map | Conv | MatMul):
            return self._derived(node, operands)
        bounds = (repr((x.low.tolist(), x.high.tolist(), x.nan)) for x in operands)  # text keeps -0.0 from 0.0
        key = node.op, *node.input_types, *(x.op for x in node.inputs[len(operands) :]), *bounds
        if key not in self._of_alike:
            self._of_alike[key] = self._derived(node, operands)
        return self._of_alike[key]

    def _derived(self, node: Node, operands: Sequence[Interval]) -> list[Interval]:
        results: Sequence[Interval | None] = [None] * len(node.outputs)
        if isinstance(node.op, Call):
            results = _through(node.op.body, operands)
        elif isinstance(node.op, Branch):
            then, otherwise = (_through(*side) for side in node.op.sides(operands))
            results = [union([_flat(a), _flat(b)]) for a, b in zip(then, otherwise, strict=True)]
        elif handler := _BOUNDS.get(node.op):
            try:
                if all(x.type.size != 0 for x in (*node.inputs, *node.outputs)):
                    results = [handler(node, *operands)]
            except (OpenDimension, Unsupported):
                pass  # open sizes leave only the type's limits
        return [whole_type(y.dtype) if x is None else _small(x) for x, y in zip(results, node.outputs, strict=True)]


def narrowest_type(bounds: Interval, choices: Sequence[DType] = (I8, U8, I16, U16, I32, U32, I64, U64)) -> DType | None:
    return next((dtype for dtype in choices if bounds.fits(dtype)), None)


def exact_total(node: Node, ranges: Ranges) -> Interval | None:
    """What an integer sum would hold if it never wrapped."""
    operands = [ranges.interval(x) for x in _sources(node)]
    return _products(node, *operands) if isinstance(node.op, Conv | MatMul) else _combined(node, *operands)


def _sources(node: Node) -> Sequence[Value]:
    return node.inputs[:1] if Weights.of(node) else node.inputs


def _through(body: Graph, operands: Sequence[Interval]) -> list[Interval]:
    inner = Ranges()
    inner._known = dict(zip(body.inputs, operands, strict=True))
    return [inner.interval(value) for value in body.outputs]


def _flat(x: Interval) -> Interval:
    return Interval.of(x.least, x.most, x.nan)


def _small(x: Interval) -> Interval:
    if (x.low == x.low.flat[0]).all() and (x.high == x.high.flat[0]).all():
        return _flat(x)
    return x if x.low.size <= MOST_BOUNDS else x.merged(range(x.low.ndim - 1))


def _channels(x: Interval, count: int) -> Interval:
    return x.merged(range(x.low.ndim - 1)).each(lambda ends: np.broadcast_to(ends.ravel(), count))


def _ranked(x: Interval, rank: int) -> Interval:
    return x if x.low.ndim >= rank else x.each(lambda ends: ends.reshape((1,) * (rank - 1) + (-1,)))


def _over(x: Interval, axes: Sequence[int]) -> Interval:
    return x if x.low.size == 1 else x.merged(axes)


_BOUNDS: ByOp[Callable[..., Interval | None]] = ByOp()


@_BOUNDS.on(Constant)
def _constant(node: Node) -> Interval | None:
    array = node.op.array.astype(arithmetic_type(node.op.array.dtype), copy=False)
    if is_float(array.dtype) and np.isnan(array).any():
        return None
    if array.size <= MOST_BOUNDS:
        return Interval.of(array, array)
    axes = tuple(range(array.ndim - (array.shape[-1] <= MOST_BOUNDS)))
    return Interval.of(array.min(axes, keepdims=True), array.max(axes, keepdims=True))


@_BOUNDS.on(Iota)
def _iota(node: Node) -> Interval | None:
    return None if is_float(node.op.dtype) else wrapped(Interval.of(0, int(node.op.size) - 1), node.op.dtype)


@_BOUNDS.on(Sort)
def _sort(node: Node, x: Interval) -> Interval:
    return Interval.of(0, node.inputs[0].type.fixed[node.op.axis] - 1)


@_BOUNDS.on(Map)
def _map(node: Node, *operands: Interval) -> Interval:
    if math.prod(np.broadcast_shapes(*(x.low.shape for x in operands))) > MOST_BOUNDS:
        operands = tuple(x.merged(range(x.low.ndim - 1)) for x in operands)
    return intervals.of_parts(node.op.expression, operands)[node.op.expression]


@_BOUNDS.on(View)
def _view(node: Node, x: Interval) -> Interval:
    return x if x.low.size == 1 else x.each(lambda ends: View(picks_for(ends.shape, node.op.picks)).reference(ends))


@_BOUNDS.on(Reshape)
def _reshape(node: Node, x: Interval) -> Interval:
    if x.low.size == 1:
        return x
    spread, shape = shapes_for(x.low.shape, node.inputs[0].type.fixed, node.output.type.fixed)
    if math.prod(map(int, spread)) > 16 * MOST_BOUNDS:
        return _flat(x)
    return x.each(lambda ends: np.broadcast_to(ends, spread).reshape(shape))  # type: ignore[arg-type]


@_BOUNDS.on(Pad)
def _pad(node: Node, x: Interval) -> Interval:
    padded = [axis for axis, pair in enumerate(node.op.widths) if pair != (0, 0)]
    return union([_over(x, padded), intervals.step(node.op.fill, [])])


@_BOUNDS.on(Concat)
def _concat(node: Node, *parts: Interval) -> Interval:
    rank = node.output.rank
    if node.op.axis != rank - 1:
        return union([_over(x, [node.op.axis]) for x in parts])
    spread = [_channels(x, value.type.fixed[-1]) for x, value in zip(parts, node.inputs, strict=True)]
    low, high, nan = zip(*spread, strict=True)
    return _ranked(Interval(np.concatenate(low), np.concatenate(high), any(nan)), rank)


@_BOUNDS.on(Gather)
def _gather(node: Node, x: Interval, indices: Interval) -> Interval:
    return _over(x, [node.op.axis])


@_BOUNDS.on(Scatter)
def _scatter(node: Node, x: Interval, indices: Interval, updates: Interval) -> Interval | None:
    return None if node.op.how in ("add", "mul") else union([x, _over(updates, [node.op.axis])])


@_BOUNDS.on(Pool, Reduce, Cumulate)
def _reduction(node: Node, x: Interval) -> Interval | None:
    total, dtype = _combined(node, x), node.output.dtype
    if total is not None and is_float(dtype):
        return total if dtype == node.inputs[0].dtype else None
    return total and wrapped(total, dtype)


def _combined(node: Node, x: Interval) -> Interval | None:
    op, operand = node.op, node.inputs[0]
    partial = empty = False
    if isinstance(op, Pool):
        axes = [axis for axis, window in enumerate(op.windows) if window != type(window)()]
        count = math.prod(int(window.size) for window in op.windows)
        partial = any(window.before != 0 or window.after != 0 for window in op.windows)
        empty = partial and any(w.dilation > 1 or max(w.before, w.after) >= w.size for w in op.windows)
    else:
        axes = list(op.axes) if isinstance(op, Reduce) else [op.axis]
        count, partial = math.prod(operand.type.fixed[axis] for axis in axes), isinstance(op, Cumulate)
    x = _over(x, axes)
    if op.how in ("min", "max"):
        if is_float(operand.dtype) != is_float(node.output.dtype):
            return None
        if not is_float(operand.dtype) and not x.fits(node.output.dtype):
            return None
        nothing = neutral(op.how, operand.dtype)
        return union([x, Interval.of(nothing, nothing)]) if empty else x
    if is_float(operand.dtype) or is_float(node.output.dtype):
        # Sums of floats round in an order that is the kernel's to choose; only zeros are certain.
        zero = (x.low == 0) & (x.high == 0)
        return _zero_where(zero) if zero.any() else None
    if op.how == "mul":
        return None
    return (union([x, Interval.of(0, 0)]) if partial else x).each(lambda ends: ends * count)


def _zero_where(zero: Array) -> Interval:
    return Interval.of(np.where(zero, 0.0, -np.inf), np.where(zero, 0.0, np.inf), True)


@_BOUNDS.on(Conv, MatMul)
def _product(node: Node, *operands: Interval) -> Interval | None:
    if not is_float(node.output.dtype):
        total = _products(node, *operands)
        return total and wrapped(total, node.output.dtype)
    weights = Weights.of(node)
    if weights is None:
        return None
    x = _channels(operands[0], weights.inputs)
    zero = weights.totals(weights.centred() != 0, (x.low != node.op.x_zero) | (x.high != node.op.x_zero)) == 0
    return _ranked(_zero_where(zero), node.output.rank) if zero.any() else None


def _products(node: Node, x: Interval, w: Interval | None = None) -> Interval | None:
    op, weights = node.op, Weights.of(node)
    if any(is_float(value.dtype) for value in node.inputs):
        return None
    x = x.each(lambda ends: ends - op.x_zero)
    if isinstance(op, Conv) and any(window.before != 0 or window.after != 0 for window in op.windows):
        x = union([x, Interval.of(0, 0)])
    if weights is None:
        assert w is not None
        shape = node.inputs[1].type.fixed
        depth = math.prod(shape[1:]) if isinstance(op, Conv) else shape[-2]
        corners = [a * (b - op.w_zero) * depth for a in (x.least, x.most) for b in (w.least, w.most)]
        return Interval.of(min(corners), max(corners))
    x, centred = _channels(x, weights.inputs), weights.centred()
    reach = float(np.abs(centred).max()) * max(abs(x.least), abs(x.most)) * centred[0].size
    if reach >= 2**53:
        return None
    low, high, rising, falling = x.low.astype(F64), x.high.astype(F64), np.maximum(centred, 0), np.minimum(centred, 0)
    ends: Any = [weights.totals(rising, a) + weights.totals(falling, b) for a, b in ((low, high), (high, low))]
    return _ranked(Interval.of(ends[0].astype(I64), ends[1].astype(I64)), node.output.rank)

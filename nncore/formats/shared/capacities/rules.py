"""What each op becomes when its shapes are capacities."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nncore.formats.shared.capacities.writer import RULES, CapacityWriter, is_packed, restrided
from nncore.formats.shared.extents import unsupported_extent
from nncore.ir import Dim, Expr, Node, Shape, Value
from nncore.ir.dims import symbols
from nncore.ir.types import I32, I64, is_float
from nncore.ops import (
    Branch,
    Builder,
    Call,
    Concat,
    Conv,
    Extent,
    Fourier,
    Gather,
    Iota,
    Map,
    MatMul,
    Pad,
    Pick,
    Pool,
    Reduce,
    Repeat,
    Reshape,
    Scalar,
    Scatter,
    Sizes,
    Sort,
    View,
)
from nncore.ops.reductions import neutral
from nncore.ops.scalar import select
from nncore.transform.lengths.loops import counted_repeat


@RULES.on(Extent)
def _extent(w: CapacityWriter, node: Node, count: Value) -> list[Value]:
    most = w.extents.fixed_capacity(w.extents.capacities[node.op.name])
    w.require(f"a size exceeds its capacity, {most}", lambda _, count: count <= most, [], count)
    w.counts[node.op.name] = count
    return []


@RULES.on(Sizes)
def _sizes(w: CapacityWriter, node: Node) -> Value:
    return w.b.cast(w.b.stack([w.real(dim) for dim in node.op.dims], 0), node.op.dtype)


@RULES.on(Iota)
def _iota(w: CapacityWriter, node: Node) -> Value:
    return w.b.iota(w.extents.capacity(node.op.size), node.op.dtype)


@RULES.on(Map)
def _map(w: CapacityWriter, node: Node, *operands: Value) -> Value:
    return w.b.add(node.op, *w.aligned(node.inputs, operands, range(node.output.rank)))


@RULES.on(View)
def _view(w: CapacityWriter, node: Node, x: Value) -> Value:
    old, picks = node.inputs[0].shape, []
    for source, size, start, step in node.op.picks:
        most = w.extents.fixed_capacity(size)
        if (size, start, step) != (old[source], 0, 1) and symbols([size, start, old[source]]):
            ends = [size, start, start + (size - 1) * step, old[source]]
            w.require("a slice lies outside a size that depends on data", _fits, ends)
        if isinstance(start, Expr) or (most and not 0 <= start + (most - 1) * step < x.shape[source]):
            x = w.taken(x, source, most, lambda sizes, i: sizes[0] + i * sizes[1], [start, step])
            start, step = 0, 1
        picks.append(Pick(source, most, start, step))
    return w.b.view(x, picks)


def _fits(sizes: Sequence[Scalar]) -> Scalar:
    size, first, last, length = sizes
    return size.eq(0) | ((size > 0) & (first.min(last) >= 0) & (first.max(last) < length))


@RULES.on(Reshape)
def _reshape(w: CapacityWriter, node: Node, x: Value) -> Value:
    old, new = node.inputs[0].shape, node.output.shape
    capacity = w.capacity(new)
    if [dim for dim in old if dim != 1] == [dim for dim in new if dim != 1]:
        return w.b.reshape(x, capacity)
    w.require_equal([node.inputs[0].type.size, node.output.type.size])
    flat, size = w.packed(x, old), math.prod(capacity)
    if is_packed(new):
        return w.b.reshape(w.fitted(flat, [size]), capacity)
    return w.b.reshape(w.taken(flat, 0, size, lambda sizes, i: restrided(i, capacity, sizes), new), capacity)


@RULES.on(Pad)
def _pad(w: CapacityWriter, node: Node, x: Value) -> Value:
    if symbols(before for before, _ in node.op.widths):
        raise unsupported_extent()
    grown = [axis for axis, (_, after) in enumerate(node.op.widths) if after != 0]
    x = w.masked(x, node.inputs[0].shape, node.op.fill.value, grown)
    sizes = zip(node.op.widths, x.shape, w.capacity(node.output.shape), strict=True)
    return w.b.pad(x, [(before, max(new - before - old, 0)) for (before, _), old, new in sizes], node.op.fill.value)


@RULES.on(Concat)
def _concat(w: CapacityWriter, node: Node, *parts: Value) -> Value:
    axis, capacity = node.op.axis, w.capacity(node.output.shape)
    for other in set(range(len(capacity))) - {axis}:
        w.require_equal(old.shape[other] for old in node.inputs)
    joined = w.b.concat([w.fitted(x, (*capacity[:axis], x.shape[axis], *capacity[axis + 1 :])) for x in parts], axis)
    lengths = [old.shape[axis] for old in node.inputs[:-1]]
    if not symbols(lengths):
        return joined

    def source(sizes: Sequence[Scalar], i: Scalar) -> Scalar:
        gaps = zip(sizes, parts, itertools.accumulate(sizes), strict=False)
        return sum((select(i >= end, part.type.fixed[axis] - size, 0) for size, part, end in gaps), i)

    return w.taken(joined, axis, capacity[axis], source, lengths)


def _addresses(w: CapacityWriter, indices: Value, shape: Shape, length: Dim, unused: Dim) -> Value:
    """Checked positions from 0 on an axis of the real `length`; beyond the indices' real `shape`, `unused`."""
    indices = w.b.cast(indices, I64)
    valid = w.compute(lambda n, i: (i >= -n[0].cast(I64)) & (i < n[0].cast(I64)), [length], indices)
    w.require("an index is out of range", lambda _, valid: valid, [], w.masked(valid, shape, True))
    forwards = w.compute(lambda n, i: select(i < 0, i.cast(I32) + n[0], i.cast(I32)), [length], indices)
    return w.masked(forwards, shape, unused)


@RULES.on(Gather)
def _gather(w: CapacityWriter, node: Node, *operands: Value) -> Value:
    axis, (old, old_indices) = node.op.axis, node.inputs
    x, indices = w.aligned(node.inputs, operands, set(range(old.rank)) - {axis})
    x = w.not_empty(x, axis)
    return w.b.gather(x, _addresses(w, indices, old_indices.shape, old.shape[axis], 0), axis)


@RULES.on(Scatter)
def _scatter(w: CapacityWriter, node: Node, *operands: Value) -> Value:
    axis, (old, old_indices, _) = node.op.axis, node.inputs
    x, *rest = w.aligned(node.inputs, operands, set(range(old.rank)) - {axis})
    indices, updates = w.aligned(node.inputs[1:], rest, [axis])
    # Updates that are not real land in one spare place.
    places = _addresses(w, indices, old_indices.shape, old.shape[axis], x.shape[axis])
    if old_indices.shape[axis] == 1 != node.inputs[2].shape[axis]:
        raise unsupported_extent()
    x = w.fitted(x, [size + (each == axis) for each, size in enumerate(x.shape)])
    return w.b.add(node.op, x, places, updates)


@RULES.on(Reduce)
def _reduce(w: CapacityWriter, node: Node, x: Value) -> Value:
    return w.b.add(node.op, w.masked(x, node.inputs[0].shape, neutral(node.op.how, x.dtype), node.op.axes))


@RULES.on(Sort)
def _sort(w: CapacityWriter, node: Node, x: Value) -> Value:
    op, shape = node.op, node.inputs[0].shape
    if op.count != shape[op.axis]:
        w.require("there are too few elements to choose from", lambda n: n[0] <= n[1], [op.count, shape[op.axis]])
    last = neutral("max", x.dtype) if op.descending else np.nan if is_float(x.dtype) else neutral("min", x.dtype)
    count = min(w.extents.capacity(op.count), x.shape[op.axis])
    return w.b.add(replace(op, count=count), w.masked(x, shape, last, [op.axis]))


@RULES.on(Fourier)
def _fourier(w: CapacityWriter, node: Node, *operands: Value) -> Value:
    return w.b.add(node.op, *operands)


@RULES.on(MatMul)
def _matmul(w: CapacityWriter, node: Node, *operands: Value) -> Value:
    (left, right), rank = node.inputs, node.output.rank
    x, y = w.aligned(node.inputs, operands, range(rank - 2))
    w.require_equal([left.shape[-1], right.shape[-2]])
    depth = min(x.shape[-1], y.shape[-2])
    x = w.masked(w.b.pick(x, -1, 0, depth), left.shape, node.op.x_zero, [rank - 1])
    return w.b.add(node.op, x, w.masked(w.b.pick(y, -2, 0, depth), right.shape, node.op.w_zero, [rank - 2]))


@RULES.on(Conv, Pool)
def _windowed(w: CapacityWriter, node: Node, x: Value, *weights: Value) -> Value:
    op, shape = node.op, node.inputs[0].shape
    fixed_parts = [dim for window in op.windows for dim in window] + [dim for y in node.inputs[1:] for dim in y.shape]
    if symbols([*fixed_parts, *shape[-1:] * len(weights)]):
        raise unsupported_extent()
    return w.b.add(op, w.masked(x, shape, op.x_zero if weights else neutral(op.how, x.dtype)), *weights)


@RULES.on(Call)
def _call(w: CapacityWriter, node: Node, *operands: Value) -> list[Value]:
    return w.run(node.op.body, operands)


@RULES.on(Branch)
def _branch(w: CapacityWriter, node: Node, *operands: Value) -> Sequence[Value]:
    then, otherwise = node.op.sides(operands)
    return w.b.branch(operands[0], lambda b: w.inside(b).run(*then), lambda b: w.inside(b).run(*otherwise))


@RULES.on(Repeat)
def _repeat(w: CapacityWriter, node: Node, *operands: Value) -> Sequence[Value]:
    op, b = node.op, w.b
    carried, invariant = operands[: op.carried], operands[op.carried + op.scanned :]
    scanned = operands[op.carried : op.carried + op.scanned]
    for before, after in zip(node.inputs, op.body.outputs[: op.carried], strict=False):
        if before.shape != after.shape:
            raise unsupported_extent()

    def body(b: Builder, *inputs: Value) -> list[Value]:
        return w.inside(b).run(op.body, [*inputs, *invariant])

    def is_real(b: Builder, trip: Value) -> Value:
        return w.inside(b).compute(lambda sizes, trip: trip < sizes[0], [op.trips], trip)

    rows = [old.shape[0] for old in node.inputs[op.carried : op.carried + op.scanned]]
    if not isinstance(op.trips, Expr):
        for count in rows:
            w.require_equal([op.trips, count])
        return b.repeat(body, op.trips, carried, scanned, op.conditional)
    w.require_equal([op.trips, *rows])
    most = w.extents.capacity(op.trips)
    scanned = tuple(w.fitted(x, (most, *x.shape[1:])) for x in scanned)
    return counted_repeat(b, body, most, carried, scanned, op.conditional, is_real)

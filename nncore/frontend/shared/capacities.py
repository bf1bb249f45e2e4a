"""Rewrites a graph with data-dependent sizes as one whose shapes are all numbers.

Each tensor gets its capacity on every axis. The real elements fill the corner at index 0; the rest may hold anything,
so whatever combines or addresses elements masks it first. Where the import assumed something of a size, such as that
two agree, the run checks it.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nncore.errors import Error, OpenDimension
from nncore.frontend.shared.axes import positions_along
from nncore.frontend.shared.extents import Extent, Extents, unsupported_extent
from nncore.ir import Dim, Expr, Graph, Node, Shape, Value
from nncore.ir.dims import evaluate, symbols
from nncore.ir.types import BOOL, I32, I64, is_float
from nncore.ops import (
    Branch,
    Builder,
    ByOp,
    Call,
    Check,
    Concat,
    Conv,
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
    scalar,
)
from nncore.ops.reductions import neutral
from nncore.ops.scalar import select

_RULES: ByOp[Callable[..., Any]] = ByOp()
_SCALAR_FUNCTIONS = {"//": "floor_div", "min": "min", "max": "max"}


def give_capacities(graph: Graph, extents: Extents) -> Graph:
    """The same model on numbers alone. An output whose size depends on data gets a `Port.real_shape`."""
    writer = _Writer(Builder(), extents, {})
    b = writer.b
    inputs = [b.graph.add_input(value.type, value.name) for value in graph.inputs]
    for old, new in zip(graph.inputs, inputs, strict=True):
        new.declared = old.declared
    outputs, ports = writer.run(graph, inputs), list(graph.interface.outputs)
    for position, old in enumerate(graph.outputs):
        if not old.type.is_fixed:
            outputs[position] = b.reshape(writer.packed(outputs[position], old.shape), outputs[position].shape)
            ports[position] = replace(ports[position], real_shape=len(outputs))
            outputs.append(b.stack([writer.real(dim) for dim in old.shape], 0))
    result = b.finish(*outputs)
    result.interface = replace(graph.interface, outputs=tuple(ports))
    return result


class _Writer:
    def __init__(self, b: Builder, extents: Extents, counts: dict[str, Value]) -> None:
        self.b = b
        self.extents = extents
        self.counts = counts

    def run(self, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        b, twins = self.b, dict(zip(graph.inputs, inputs, strict=True))
        for node in graph:
            b.origin = node.origin
            try:
                results = self._rewritten(node, [twins[value] for value in node.inputs])
                for old, new in zip(node.outputs, results, strict=True):
                    twins[old] = new = self.fitted(new, self.capacity(old.shape))
                    new.name, new.declared = new.name or old.name, new.declared or old.declared
            except OpenDimension:
                raise unsupported_extent().within(str(node.origin)) from None
            except Error as error:
                raise error.within(str(node.origin)) from None
        return [twins[value] for value in graph.outputs]

    def _rewritten(self, node: Node, operands: list[Value]) -> Sequence[Value]:
        op, rule = node.op, _RULES.get(node.op)
        plain = all(value.type.is_fixed for value in (*node.inputs, *node.outputs))
        in_fields = isinstance(op, Extent | Sizes | Repeat | Branch | View | Pad)
        if rule is None or (plain and not in_fields):
            return self.b.node(op, *operands).outputs
        results = rule(self, node, *operands)
        return [results] if isinstance(results, Value) else results

    def inside(self, b: Builder) -> _Writer:
        return _Writer(b, self.extents, dict(self.counts))

    def capacity(self, shape: Iterable[Dim]) -> tuple[int, ...]:
        return tuple(map(self.extents.fixed_capacity, shape))

    def compute(self, function: Callable[..., Scalar], dims: Sequence[Dim], *operands: Value) -> Value:
        """A map of `function(sizes, *operands)`, where `sizes` are the real values of `dims`, as int32."""
        names = sorted(symbols(dims))
        if not self.counts.keys() >= set(names):
            raise unsupported_extent()

        def expression(*arguments: Scalar) -> Scalar:
            counts = dict(zip(names, arguments[len(operands) :], strict=False))
            sizes = [evaluate(dim, counts, _scalar_function) for dim in dims]
            return function([_as_scalar(size) for size in sizes], *arguments[: len(operands)])

        return self.b.map(expression, *operands, *([self.counts[name] for name in names] or [self.b.constant(0, I32)]))

    def real(self, dim: Dim) -> Value:
        return self.compute(lambda sizes: sizes[0], [dim]) if isinstance(dim, Expr) else self.b.constant(dim, I32)

    def require(self, message: str, holds: Callable[..., Scalar], dims: Sequence[Dim], *operands: Value) -> None:
        flags = self.compute(holds, dims, *operands)
        self.b.node(Check(message), self.b.reduce("min", flags, range(flags.rank), dtype=BOOL))

    def require_equal(self, dims: Iterable[Dim]) -> None:
        for pair in itertools.pairwise(dict.fromkeys(dims)):
            self.require("two sizes that depend on data differ", lambda sizes: sizes[0].eq(sizes[1]), pair)

    def fitted(self, x: Value, shape: Sequence[Dim]) -> Value:
        """Cut or extended to another capacity."""
        if x.shape == tuple(shape):
            return x
        x = self.b.view(
            x, [Pick(axis, min(old, new)) for axis, (old, new) in enumerate(zip(x.shape, shape, strict=True))]
        )
        return self.b.pad(x, [(0, new - old) for old, new in zip(x.shape, shape, strict=True)])

    def aligned(self, olds: Sequence[Value], operands: Sequence[Value], axes: Iterable[int]) -> list[Value]:
        """Operands that broadcast together on `axes`, at one capacity there."""
        shapes = [list(x.shape) for x in operands]
        for axis in axes:
            spanning = [position for position, old in enumerate(olds) if old.shape[axis] != 1]
            self.require_equal(olds[position].shape[axis] for position in spanning)
            for position in spanning:
                shapes[position][axis] = max(operands[each].shape[axis] for each in spanning)
        return list(map(self.fitted, operands, shapes))

    def masked(self, x: Value, shape: Shape, fill: Any, axes: Iterable[int] | None = None) -> Value:
        """`x`, with `fill` beyond its real `shape` on `axes`."""
        for axis in range(x.rank) if axes is None else axes:
            if isinstance(shape[axis], Expr):
                at, outside = positions_along(self.b, x.shape[axis], axis, x.rank), scalar.literal(fill, x.dtype)
                x = self.compute(functools.partial(_inside_or, outside), [shape[axis]], at, x)
        return x

    def taken(self, x: Value, axis: int, size: int, source: Callable[..., Scalar], dims: Sequence[Dim]) -> Value:
        """`size` elements of an axis, of which element i comes from `source(sizes, i)`, wherever that exists."""
        x = self.fitted(x, [max(old, 1) if each == axis else old for each, old in enumerate(x.shape)])
        last = x.type.fixed[axis] - 1
        indices = self.compute(lambda sizes, i: source(sizes, i).clamp(0, last), dims, self.b.iota(size, I32))
        return self.b.take(x, indices, axis)

    def packed(self, x: Value, shape: Shape) -> Value:
        """A vector that starts with the real elements, in row-major order."""
        flat = self.b.reshape(x, [x.type.size])
        if _is_packed(shape):
            return flat
        return self.taken(flat, 0, flat.type.fixed[0], lambda sizes, i: _restrided(i, sizes, x.type.fixed), shape)


def _as_scalar(size: Any) -> Scalar:
    return size if isinstance(size, Scalar) else scalar.literal(min(size, 2**31 - 1), I32)


def _scalar_function(name: str, left: Any, right: Any) -> Scalar:
    return scalar.apply(_SCALAR_FUNCTIONS[name], _as_scalar(left), _as_scalar(right))


def _inside_or(outside: Scalar, sizes: Sequence[Scalar], at: Scalar, x: Scalar) -> Scalar:
    return select(at < sizes[0], x, outside)


def _is_packed(shape: Shape) -> bool:
    return not any(isinstance(dim, Expr) for dim in [dim for dim in shape if dim != 1][1:])


def _restrided(index: Scalar, old: Sequence[Any], new: Sequence[Any]) -> Scalar:
    """Where the element at a row-major `index` in the shape `old` lies in the shape `new`."""
    place, stride = _as_scalar(0), _as_scalar(1)
    for old_size, new_size in zip(reversed(old), reversed(new), strict=True):
        place, index, stride = place + index % old_size * stride, index // old_size, stride * new_size
    return place


@_RULES.on(Extent)
def _extent(w: _Writer, node: Node, count: Value) -> list[Value]:
    most = w.extents.fixed_capacity(w.extents.capacities[node.op.name])
    w.require(f"a size exceeds its capacity, {most}", lambda _, count: count <= most, [], count)
    w.counts[node.op.name] = count
    return []


@_RULES.on(Sizes)
def _sizes(w: _Writer, node: Node) -> Value:
    return w.b.cast(w.b.stack([w.real(dim) for dim in node.op.dims], 0), node.op.dtype)


@_RULES.on(Iota)
def _iota(w: _Writer, node: Node) -> Value:
    return w.b.iota(w.extents.capacity(node.op.size), node.op.dtype)


@_RULES.on(Map)
def _map(w: _Writer, node: Node, *operands: Value) -> Value:
    return w.b.add(node.op, *w.aligned(node.inputs, operands, range(node.output.rank)))


@_RULES.on(View)
def _view(w: _Writer, node: Node, x: Value) -> Value:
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


@_RULES.on(Reshape)
def _reshape(w: _Writer, node: Node, x: Value) -> Value:
    old, new = node.inputs[0].shape, node.output.shape
    capacity = w.capacity(new)
    if [dim for dim in old if dim != 1] == [dim for dim in new if dim != 1]:
        return w.b.reshape(x, capacity)
    w.require_equal([node.inputs[0].type.size, node.output.type.size])
    flat, size = w.packed(x, old), math.prod(capacity)
    if _is_packed(new):
        return w.b.reshape(w.fitted(flat, [size]), capacity)
    return w.b.reshape(w.taken(flat, 0, size, lambda sizes, i: _restrided(i, capacity, sizes), new), capacity)


@_RULES.on(Pad)
def _pad(w: _Writer, node: Node, x: Value) -> Value:
    if symbols(before for before, _ in node.op.widths):
        raise unsupported_extent()
    grown = [axis for axis, (_, after) in enumerate(node.op.widths) if after != 0]
    x = w.masked(x, node.inputs[0].shape, node.op.fill.value, grown)
    sizes = zip(node.op.widths, x.shape, w.capacity(node.output.shape), strict=True)
    return w.b.pad(x, [(before, max(new - before - old, 0)) for (before, _), old, new in sizes], node.op.fill.value)


@_RULES.on(Concat)
def _concat(w: _Writer, node: Node, *parts: Value) -> Value:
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


def _addresses(w: _Writer, indices: Value, shape: Shape, length: Dim, unused: Dim) -> Value:
    """Checked positions from 0 on an axis of the real `length`; beyond the indices' real `shape`, `unused`."""
    indices = w.b.cast(indices, I64)
    valid = w.compute(lambda n, i: (i >= -n[0].cast(I64)) & (i < n[0].cast(I64)), [length], indices)
    w.require("an index is out of range", lambda _, valid: valid, [], w.masked(valid, shape, True))
    forwards = w.compute(lambda n, i: select(i < 0, i.cast(I32) + n[0], i.cast(I32)), [length], indices)
    return w.masked(forwards, shape, unused)


@_RULES.on(Gather)
def _gather(w: _Writer, node: Node, *operands: Value) -> Value:
    axis, (old, old_indices) = node.op.axis, node.inputs
    x, indices = w.aligned(node.inputs, operands, set(range(old.rank)) - {axis})
    x = w.fitted(x, [max(size, 1) if each == axis else size for each, size in enumerate(x.shape)])
    return w.b.gather(x, _addresses(w, indices, old_indices.shape, old.shape[axis], 0), axis)


@_RULES.on(Scatter)
def _scatter(w: _Writer, node: Node, *operands: Value) -> Value:
    axis, (old, old_indices, _) = node.op.axis, node.inputs
    x, *rest = w.aligned(node.inputs, operands, set(range(old.rank)) - {axis})
    indices, updates = w.aligned(node.inputs[1:], rest, [axis])
    # Updates that are not real land in one spare place.
    places = _addresses(w, indices, old_indices.shape, old.shape[axis], x.shape[axis])
    if old_indices.shape[axis] == 1 != node.inputs[2].shape[axis]:
        raise unsupported_extent()
    x = w.fitted(x, [size + (each == axis) for each, size in enumerate(x.shape)])
    return w.b.add(node.op, x, places, updates)


@_RULES.on(Reduce)
def _reduce(w: _Writer, node: Node, x: Value) -> Value:
    return w.b.add(node.op, w.masked(x, node.inputs[0].shape, neutral(node.op.how, x.dtype), node.op.axes))


@_RULES.on(Sort)
def _sort(w: _Writer, node: Node, x: Value) -> Value:
    op, shape = node.op, node.inputs[0].shape
    if op.count != shape[op.axis]:
        w.require("there are too few elements to choose from", lambda n: n[0] <= n[1], [op.count, shape[op.axis]])
    last = neutral("max", x.dtype) if op.descending else np.nan if is_float(x.dtype) else neutral("min", x.dtype)
    count = min(w.extents.capacity(op.count), x.shape[op.axis])
    return w.b.add(replace(op, count=count), w.masked(x, shape, last, [op.axis]))


@_RULES.on(MatMul)
def _matmul(w: _Writer, node: Node, *operands: Value) -> Value:
    (left, right), rank = node.inputs, node.output.rank
    x, y = w.aligned(node.inputs, operands, range(rank - 2))
    w.require_equal([left.shape[-1], right.shape[-2]])
    depth = min(x.shape[-1], y.shape[-2])
    x = w.masked(w.b.pick(x, -1, 0, depth), left.shape, node.op.x_zero, [rank - 1])
    return w.b.add(node.op, x, w.masked(w.b.pick(y, -2, 0, depth), right.shape, node.op.w_zero, [rank - 2]))


@_RULES.on(Conv, Pool)
def _windowed(w: _Writer, node: Node, x: Value, *weights: Value) -> Value:
    op, shape = node.op, node.inputs[0].shape
    fixed_parts = [dim for window in op.windows for dim in window] + [dim for y in node.inputs[1:] for dim in y.shape]
    if symbols([*fixed_parts, *shape[-1:] * len(weights)]):
        raise unsupported_extent()
    return w.b.add(op, w.masked(x, shape, op.x_zero if weights else neutral(op.how, x.dtype)), *weights)


@_RULES.on(Call)
def _call(w: _Writer, node: Node, *operands: Value) -> list[Value]:
    return w.run(node.op.body, operands)


@_RULES.on(Branch)
def _branch(w: _Writer, node: Node, condition: Value, *operands: Value) -> Sequence[Value]:
    then, otherwise = node.op.bodies
    return w.b.branch(
        condition,
        lambda b: w.inside(b).run(then, operands[: len(then.inputs)]),
        lambda b: w.inside(b).run(otherwise, operands[len(then.inputs) :]),
    )


@_RULES.on(Repeat)
def _repeat(w: _Writer, node: Node, *operands: Value) -> Sequence[Value]:
    op, b = node.op, w.b
    carried, invariant = operands[: op.carried], operands[op.carried + op.scanned :]
    scanned = operands[op.carried : op.carried + op.scanned]
    for before, after in zip(node.inputs, op.body.outputs[: op.carried], strict=False):
        if before.shape != after.shape:
            raise unsupported_extent()
    if not isinstance(op.trips, Expr):
        for old in node.inputs[op.carried : op.carried + op.scanned]:
            w.require_equal([op.trips, old.shape[0]])
        return b.repeat(
            lambda b, *inputs: w.inside(b).run(op.body, [*inputs, *invariant]),
            op.trips,
            carried,
            scanned,
            op.conditional,
        )

    def goes_on(w: _Writer, trip: Value, values: Sequence[Value]) -> Value:
        flag = w.compute(lambda sizes, trip: trip < sizes[0], [op.trips], trip)
        return w.b.apply("and", flag, w.b.reshape(values[0], [])) if op.conditional else flag

    def counted(b: Builder, _: Value, trip: Value, *inputs: Value) -> list[Value]:
        inner = w.inside(b)
        results, trip = inner.run(op.body, [*inputs, *invariant]), b.map(lambda trip: trip + 1, trip)
        return [goes_on(inner, trip, results), trip, *results]

    w.require_equal([op.trips, *(old.shape[0] for old in node.inputs[op.carried : op.carried + op.scanned])])
    most, first = w.extents.capacity(op.trips), b.constant(0, I32)
    scanned = tuple(w.fitted(x, (most, *x.shape[1:])) for x in scanned)
    return b.repeat(counted, most, [goes_on(w, first, carried), first, *carried], scanned, conditional=True)[2:]

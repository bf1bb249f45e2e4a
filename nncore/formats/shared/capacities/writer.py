"""Copies a graph onto capacities, and gives the rule of each op its real sizes and masks."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from nncore.errors import Error, OpenDimension
from nncore.formats.shared.axes import positions_along
from nncore.formats.shared.extents import Extents, unsupported_extent
from nncore.ir import Dim, Expr, Graph, Node, Shape, Value
from nncore.ir.dims import evaluate, symbols
from nncore.ir.types import BOOL, I32
from nncore.ops import (
    Branch,
    Builder,
    ByOp,
    Check,
    Extent,
    Pad,
    Pick,
    Repeat,
    Scalar,
    Sizes,
    View,
    scalar,
)
from nncore.ops.scalar import select

RULES: ByOp[Callable[..., Any]] = ByOp()
_SCALAR_FUNCTIONS = {"//": "floor_div", "min": "min", "max": "max"}


class CapacityWriter:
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
                raise unsupported_extent().within(node.origin) from None
            except Error as error:
                raise error.within(node.origin) from None
        return [twins[value] for value in graph.outputs]

    def _rewritten(self, node: Node, operands: list[Value]) -> Sequence[Value]:
        op, rule = node.op, RULES.get(node.op)
        plain = all(value.type.is_fixed for value in (*node.inputs, *node.outputs))
        in_fields = isinstance(op, Extent | Sizes | Repeat | Branch | View | Pad)
        if rule is None or (plain and not in_fields):
            return self.b.node(op, *operands).outputs
        results = rule(self, node, *operands)
        return [results] if isinstance(results, Value) else results

    def inside(self, b: Builder) -> CapacityWriter:
        return CapacityWriter(b, self.extents, dict(self.counts))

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

    def not_empty(self, x: Value, axis: int) -> Value:
        return self.fitted(x, [max(size, 1) if each == axis else size for each, size in enumerate(x.shape)])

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
        x = self.not_empty(x, axis)
        last = x.type.fixed[axis] - 1
        indices = self.compute(lambda sizes, i: source(sizes, i).clamp(0, last), dims, self.b.iota(size, I32))
        return self.b.take(x, indices, axis)

    def packed(self, x: Value, shape: Shape) -> Value:
        """A vector that starts with the real elements, in row-major order."""
        flat = self.b.reshape(x, [x.type.size])
        if is_packed(shape):
            return flat
        return self.taken(flat, 0, flat.type.fixed[0], lambda sizes, i: restrided(i, sizes, x.type.fixed), shape)


def _as_scalar(size: Any) -> Scalar:
    return size if isinstance(size, Scalar) else scalar.literal(min(size, 2**31 - 1), I32)


def _scalar_function(name: str, left: Any, right: Any) -> Scalar:
    return scalar.apply(_SCALAR_FUNCTIONS[name], _as_scalar(left), _as_scalar(right))


def _inside_or(outside: Scalar, sizes: Sequence[Scalar], at: Scalar, x: Scalar) -> Scalar:
    return select(at < sizes[0], x, outside)


def is_packed(shape: Shape) -> bool:
    return not any(isinstance(dim, Expr) for dim in [dim for dim in shape if dim != 1][1:])


def restrided(index: Scalar, old: Sequence[Any], new: Sequence[Any]) -> Scalar:
    """Where the element at a row-major `index` in the shape `old` lies in the shape `new`."""
    place, stride = _as_scalar(0), _as_scalar(1)
    for old_size, new_size in zip(reversed(old), reversed(new), strict=True):
        place, index, stride = place + index % old_size * stride, index // old_size, stride * new_size
    return place

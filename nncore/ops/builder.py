"""The graph builder: numpy's habits on top of the core ops. Axes may be negative, and ranks broadcast."""

from __future__ import annotations

import builtins
import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from nncore.errors import ModelError
from nncore.ir import Array, Dim, DType, Expr, Shape, Value
from nncore.ir.dims import LARGEST, bounds, ceil_div, limited_symbols, maximum, minimum, product
from nncore.ir.types import I32, I64, arithmetic_type, as_shape, is_float
from nncore.ops import scalar
from nncore.ops.base import differ
from nncore.ops.elementwise import Map
from nncore.ops.indexing import Gather, Scatter
from nncore.ops.movement import Concat, Pad, Pick, Reshape, View
from nncore.ops.products import Conv, MatMul
from nncore.ops.reductions import Cumulate, How, Pool, Reduce, Sort
from nncore.ops.scalar import Scalar
from nncore.ops.scope import Scope
from nncore.ops.sources import Constant, Iota, constant_of
from nncore.ops.window import Window


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ModelError(f"axis {axis} does not exist in rank {rank}")
    return int(axis) % rank


class Builder(Scope):
    def map(self, function: Callable[..., Scalar], *operands: Value | Array) -> Value:
        """One `Map` of `function`, which takes a `Scalar` for each operand. One-element constants become literals."""
        inputs: list[Value] = []
        arguments, ranks = [], set()
        for left, operand in zip(range(len(operands) - 1, -1, -1), operands, strict=True):
            x = operand if type(operand) is Value else self.constant(operand)
            (dtype, dims), op = x.type, x.op
            ranks.add(-1 if dims is None else len(dims))
            if type(op) is Constant and op.array.size == 1 and (inputs or left):
                arguments.append(Scalar("literal", dtype, (), op.array.tobytes()))
            else:
                arguments.append(scalar.argument(len(inputs), dtype))
                inputs.append(x)
        if len(ranks) > 1 and -1 not in ranks:
            inputs = [self.with_rank(x, max(ranks)) for x in inputs]
        return self.node(_map_of(function(*arguments)), *inputs).outputs[0]

    def apply(self, name: str, *operands: Value | Array) -> Value:
        """One operation of the scalar table."""
        return self.map(lambda *arguments: scalar.apply(name, *arguments), *operands)

    def cast(self, x: Value, dtype: Any) -> Value:
        return x if x.dtype == dtype else self.map(lambda element: element.cast(dtype), x)

    def iota(self, size: Dim, dtype: Any = I64) -> Value:
        return self.add(Iota(as_shape([size])[0], np.dtype(dtype)))

    def full(self, shape: Iterable[Dim], fill: Any, dtype: Any) -> Value:
        return self.broadcast(self.constant(fill, dtype), shape)

    def reshape(self, x: Value, shape: Iterable[Dim]) -> Value:
        """One size may be -1."""
        new = as_shape(shape)
        if -1 in new:
            rest = product(size for size in new if size != -1)
            if rest == 0 or new.count(-1) > 1:
                raise ModelError(f"cannot reshape {x.type} to {list(new)}")
            new = tuple(x.type.size // rest if size == -1 else size for size in new)
        if new == x.type.dims:
            return x
        array = constant_of(x)
        if array is not None and product(new) == array.size and min(new, default=0) >= 0:
            return self.constant(array.reshape(new))
        return self.add(Reshape(new), x)

    def with_rank(self, x: Value, rank: int) -> Value:
        """Adds leading axes of size 1."""
        return x if x.rank >= rank else self.reshape(x, (1,) * (rank - x.rank) + x.shape)

    def unsqueeze(self, x: Value, *axes: int) -> Value:
        rank = x.rank + len(axes)
        new, sizes = {axis_of(axis, rank) for axis in axes}, iter(x.shape)
        if len(new) != len(axes):
            raise ModelError(f"the axes {list(axes)} repeat")
        return self.reshape(x, [1 if axis in new else next(sizes) for axis in range(rank)])

    def squeeze(self, x: Value, *axes: int) -> Value:
        if not axes:
            return x
        gone = {axis_of(axis, x.rank) for axis in axes}
        if any(differ(x.shape[axis], 1) for axis in gone):
            raise ModelError(f"the axes {list(axes)} of {x.type} do not all have size 1")
        return self.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in gone])

    def view(self, x: Value, picks: Iterable[Pick]) -> Value:
        return self._viewed(x, *_view_of(x.shape, tuple(picks)))

    def _viewed(self, x: Value, op: View | None, order: tuple[int, ...] | None) -> Value:
        array = constant_of(x)
        if array is not None and order is not None:
            return self.constant(array.transpose(order))  # numpy's transpose is free, and kernels need constant weights
        return x if op is None else self.add(op, x)

    def transpose(self, x: Value, order: Iterable[int]) -> Value:
        axes = [axis_of(axis, x.rank) for axis in order]
        return self.view(x, [Pick(axis, x.shape[axis]) for axis in axes])

    def move_axis(self, x: Value, source: int, destination: int) -> Value:
        return self._viewed(x, *_axis_moved(x.shape, source, destination))

    def pick(self, x: Value, axis: int, start: Dim, size: Dim, step: int = 1) -> Value:
        """Exactly `size` elements of one axis, from `start` on."""
        axis = axis_of(axis, x.rank)
        return self.view(x, [Pick(a, size, start, step) if a == axis else Pick(a, n) for a, n in enumerate(x.shape)])

    def slice(self, x: Value, axis: int, start: Dim | None, stop: Dim | None, step: int = 1) -> Value:
        """Python's `start:stop:step` on one axis. An open axis without limits is taken to be long enough."""
        size = x.shape[axis_of(axis, x.rank)]
        if step == 0:
            raise ModelError("a slice's step is 0")
        if not any(isinstance(dim, Expr) for dim in (size, start, stop)):
            kept = range(*builtins.slice(start, stop, step).indices(size))
            return self.pick(x, axis, kept.start if kept else 0, len(kept), step if len(kept) > 1 else 1)
        low, high = (0, size) if step > 0 else (-1, size - 1)

        is_limited = bool(limited_symbols(dim for dim in (size, start, stop) if dim is not None))

        def place(offset: Dim | None, default: Dim) -> Dim:
            if is_limited and offset is not None:
                is_negative = minimum(maximum(-offset, 0), 1)
                return minimum(maximum(offset + size * is_negative, low), high)
            if isinstance(offset, Expr):
                return offset + size if bounds(offset)[1] < 0 else offset
            if offset is None or abs(offset) >= LARGEST // 2:
                return default if offset is None else high if offset > 0 else low
            if isinstance(size, Expr):
                return offset + size if offset < 0 else offset
            return minimum(maximum(offset + size if offset < 0 else offset, low), high)

        first, last = place(start, low if step > 0 else high), place(stop, high if step > 0 else low)
        count = ceil_div(last - first if step > 0 else first - last, abs(step))
        return self.pick(x, axis, first, maximum(count, 0) if is_limited or isinstance(count, int) else count, step)

    def flip(self, x: Value, axis: int) -> Value:
        return self.slice(x, axis, None, None, -1)

    def split(self, x: Value, axis: int, sizes: Sequence[Dim]) -> list[Value]:
        if differ(sum(sizes), x.shape[axis_of(axis, x.rank)]):
            raise ModelError(f"the sizes {list(sizes)} do not add up to axis {axis} of {x.type}")
        starts = itertools.accumulate(sizes, initial=0)
        return [self.pick(x, axis, start, size) for start, size in zip(starts, sizes, strict=False)]

    def broadcast(self, x: Value, shape: Iterable[Dim]) -> Value:
        new = as_shape(shape)
        x = self.with_rank(x, len(new))
        if x.rank != len(new) or any(old != 1 and differ(old, size) for old, size in zip(x.shape, new, strict=True)):
            raise ModelError(f"cannot broadcast {x.type} to {list(new)}")
        return self.view(x, [Pick(a, size, 0, int(x.shape[a] != 1 or size == 1)) for a, size in enumerate(new)])

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        if not parts:
            raise ModelError("there is nothing to join")
        return parts[0] if len(parts) == 1 else self.add(Concat(axis_of(axis, parts[0].rank)), *parts)

    def stack(self, parts: Sequence[Value], axis: int) -> Value:
        return self.concat([self.unsqueeze(part, axis) for part in parts], axis)

    def pad(self, x: Value, widths: Iterable[tuple[Dim, Dim]], fill: Any = 0) -> Value:
        pairs: Any = tuple(as_shape(pair) for pair in widths)
        return x if pairs == ((0, 0),) * x.rank else self.add(Pad(pairs, scalar.literal(fill, x.dtype)), x)

    def gather(self, x: Value, indices: Value, axis: int) -> Value:
        """numpy's `take_along_axis`."""
        return self.add(Gather(axis_of(axis, x.rank)), x, indices)

    def take(self, x: Value, indices: Value, axis: int) -> Value:
        """numpy's `take`: the indices' axes replace `axis`. Evenly spaced constant indices become a view."""
        axis = axis_of(axis, x.rank)
        known = constant_of(indices)
        flat = np.empty(0, I64) if known is None else known.astype(I64).ravel()
        steps = set(np.diff(flat).tolist()) or {1}
        if flat.size and len(steps) == 1 and (flat.min() >= 0 or flat.max() < 0):
            start = int(flat[0]) + (x.shape[axis] if flat[0] < 0 else 0)
            taken = self.pick(x, axis, start, flat.size, steps.pop())
        else:
            spread = [indices.type.size if each == axis else 1 for each in range(x.rank)]
            taken = self.gather(x, self.reshape(indices, spread), axis)
        return self.reshape(taken, x.shape[:axis] + indices.shape + x.shape[axis + 1 :])

    def scatter(self, x: Value, indices: Value, updates: Value, axis: int, how: How | None = None) -> Value:
        return self.add(Scatter(axis_of(axis, x.rank), how), x, indices, updates)

    def conv(
        self,
        x: Value,
        w: Value,
        windows: Iterable[Window],
        groups: int = 1,
        x_zero: int = 0,
        w_zero: int = 0,
        accumulator: DType | None = None,
    ) -> Value:
        """A `Conv`. Floats accumulate in float32 or float64, and integers by default in int32."""
        op = Conv(tuple(windows), int(groups), accumulator or _accumulator(x), int(x_zero), int(w_zero))
        return self.add(op, x, w)

    def matmul(self, x: Value, w: Value, x_zero: int = 0, w_zero: int = 0, accumulator: DType | None = None) -> Value:
        """numpy's `matmul`, vectors included. The result has the accumulator's type, as for `conv`."""
        if min(x.rank, w.rank) == 0:
            raise ModelError(f"cannot multiply {x.type} by {w.type}")
        rank = max(x.rank, w.rank, 2)
        right = self.with_rank(self.unsqueeze(w, 1) if w.rank == 1 else w, rank)
        op = MatMul(accumulator or _accumulator(x), int(x_zero), int(w_zero))
        result = self.add(op, self.with_rank(x, rank), right)
        return self.squeeze(result, *[-2] * (x.rank == 1), *[-1] * (w.rank == 1))

    def pool(self, how: How, x: Value, windows: Iterable[Window], dtype: DType | None = None) -> Value:
        result = self.add(Pool(how, tuple(windows), dtype or arithmetic_type(x.dtype)), x)
        return self.cast(result, dtype or x.dtype)

    def reduce(self, how: How, x: Value, axes: Iterable[int], keep: bool = True, dtype: DType | None = None) -> Value:
        chosen = tuple(sorted({axis_of(axis, x.rank) for axis in axes}))
        result = self.add(Reduce(how, chosen, dtype or arithmetic_type(x.dtype)), x) if chosen else x
        result = self.cast(result, dtype or x.dtype)
        return result if keep else self.squeeze(result, *chosen)

    def cumulate(self, how: How, x: Value, axis: int) -> Value:
        wide = self.cast(x, arithmetic_type(x.dtype))
        return self.cast(self.add(Cumulate(how, axis_of(axis, x.rank)), wide), x.dtype)

    def sort(self, x: Value, axis: int, descending: bool = False, count: Dim | None = None) -> Value:
        """The int32 positions of the first `count` elements in order."""
        axis = axis_of(axis, x.rank)
        op = Sort(axis, descending, *as_shape([x.shape[axis] if count is None else count]))
        return self.add(op, self.cast(x, arithmetic_type(x.dtype)))


# Large models repeat a few shapes and expressions many times, so these are worth remembering.
_map_of = lru_cache(maxsize=4096)(Map)


@lru_cache(maxsize=4096)
def _view_of(shape: Shape, picks: tuple[Pick, ...]) -> tuple[View | None, tuple[int, ...] | None]:
    """The op, unless it changes nothing; and its order of axes, if it is a mere transpose."""
    op = View(tuple(Pick(int(p.source), *as_shape([p.size, p.start]), int(p.step)) for p in picks))  # type: ignore[call-arg, arg-type]
    whole = [Pick(axis, size) for axis, size in enumerate(shape)]
    if list(op.picks) == whole:
        return None, None
    return op, op.order if sorted(op.picks, key=lambda pick: pick.source) == whole else None


@lru_cache(maxsize=4096)
def _axis_moved(shape: Shape, source: int, destination: int) -> tuple[View | None, tuple[int, ...] | None]:
    order = list(range(len(shape)))
    order.insert(axis_of(destination, len(shape)), order.pop(axis_of(source, len(shape))))
    return _view_of(shape, tuple(Pick(axis, shape[axis]) for axis in order))


def _accumulator(x: Value) -> DType:
    return arithmetic_type(x.dtype) if is_float(x.dtype) or x.dtype.itemsize >= 4 else I32

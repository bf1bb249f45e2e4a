"""Gathers and scatters whose indices are tuples of coordinates."""

from __future__ import annotations

from nncore.errors import ModelError
from nncore.ir import Shape, Value
from nncore.ir.dims import product
from nncore.ir.types import I32
from nncore.ops import Builder, Scalar
from nncore.ops.reductions import How
from nncore.ops.scalar import select


def gather_nd(b: Builder, x: Value, indices: Value, batch_axes: int = 0) -> Value:
    """The last axis of `indices` holds coordinates into the axes of `x` that follow the batch axes."""
    depth = _depth(x, indices, batch_axes)
    batch, indexed, rest = x.shape[:batch_axes], x.shape[batch_axes:depth], x.shape[depth:]
    rows = b.reshape(x, [product(batch), product(indexed), product(rest)])
    places = b.reshape(_flat(b, indices, indexed), [product(batch), product(indices.shape[batch_axes:-1]), 1])
    return b.reshape(b.gather(rows, places, 1), indices.shape[:-1] + rest)


def scatter_nd(b: Builder, x: Value, indices: Value, updates: Value, how: How | None = None) -> Value:
    depth = _depth(x, indices, 0)
    count, width = product(indices.shape[:-1]), product(x.shape[depth:])
    rows = b.reshape(x, [product(x.shape[:depth]), width])
    places = b.reshape(_flat(b, indices, x.shape[:depth]), [count, 1])
    return b.reshape(b.scatter(rows, places, b.reshape(updates, [count, width]), 0, how), x.shape)


def _depth(x: Value, indices: Value, batch_axes: int) -> int:
    if indices.rank <= batch_axes or batch_axes + int(indices.shape[-1]) > x.rank:
        raise ModelError(f"{indices.type} cannot index {x.type}")
    return batch_axes + int(indices.shape[-1])


def _flat(b: Builder, indices: Value, shape: Shape) -> Value:
    """Row-major positions. One with a coordinate out of range is itself out of range."""
    if len(shape) == 1:
        return indices
    if not shape:
        return b.full(indices.shape[:-1], 0, I32)

    def position(*operands: Scalar) -> Scalar:
        *sizes, total = operands[len(shape) :]
        coordinates = operands[: len(shape)]
        wrapped = [select(at < 0, at + size, at) for at, size in zip(coordinates, sizes, strict=True)]
        flat, inside = wrapped[0], (wrapped[0] >= 0) & (wrapped[0] < sizes[0])
        for at, size in zip(wrapped[1:], sizes[1:], strict=True):
            flat, inside = flat * size + at, inside & (at >= 0) & (at < size)
        return select(inside, flat, total).cast(I32)

    wide = indices if indices.dtype.itemsize >= 4 else b.cast(indices, I32)
    lengths = [b.sizes([size], wide.dtype) for size in (*shape, product(shape))]
    return b.map(position, *b.split(wide, -1, [1] * len(shape)), *lengths)

"""Resampling along one axis, at places that are known at import. Each format works out its own places."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from nncore.ir import Array, Value
from nncore.ir.types import I32
from nncore.ops import Builder, Scalar

_MOST_TAPS_IN_ONE_MAP = 4


def cubic_weights(distance: Any, a: float) -> tuple[Any, Any]:
    """Keys' kernel, for a distance of up to 1 and for one of 1 to 2."""
    near = ((a + 2) * distance - (a + 3)) * distance * distance + 1
    return near, (((distance - 5) * distance + 8) * distance - 4) * a


def select_along(b: Builder, x: Value, axis: int, sources: Array) -> Value:
    """`take` of constant positions. Repeating each element equally often is a view, and needs no table."""
    size, count = operator.index(x.shape[axis]), len(sources)
    times = count // max(size, 1)
    if times > 1 and np.array_equal(sources, np.arange(size).repeat(times)):
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        repeated = b.broadcast(b.unsqueeze(x, axis + 1), [*before, size, times, *after])
        return b.reshape(repeated, [*before, count, *after])
    return b.take(x, b.constant(sources, I32), axis)


def blend_along(b: Builder, x: Value, axis: int, sources: Array, weights: Array) -> Value:
    """Element i of the result is `sum(weights[i] * x[sources[i]])` along `axis`, in the type of `x`."""
    used = np.any(weights != 0, axis=0)
    sources, weights = sources[:, used], weights[:, used]
    trailing, taps = (1,) * (x.rank - axis - 1), sources.shape[1]
    if not 0 < taps <= _MOST_TAPS_IN_ONE_MAP:
        factors = b.constant(weights.reshape(*weights.shape, *trailing), x.dtype)
        return b.reduce("add", b.apply("mul", b.take(x, b.constant(sources, I32), axis), factors), [axis + 1], False)
    seen = [select_along(b, x, axis, column) for column in sources.T]
    if taps == 1 and np.all(weights == 1):
        return seen[0]
    return _blended(b, seen, weights, trailing)


def enlarge_along(b: Builder, x: Value, axis: int, offsets: Array, weights: Array | None) -> Value:
    """For an open axis. Element i becomes one for each row of `offsets`, which reads `x[i + row]`, or the nearest."""
    before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    at, last = b.unsqueeze(b.iota(size, I32), 1), b.sizes([size - 1], I32)

    def read(column: Array) -> Value:
        if not column.any():
            return b.broadcast(b.unsqueeze(x, axis + 1), [*before, size, len(column), *after])
        return b.take(
            x, b.map(lambda at, offset, last: (at + offset).max(0).min(last), at, column.astype(I32), last), axis
        )

    used = [True] if weights is None else np.any(weights != 0, axis=0)
    seen = list(map(read, offsets[:, used].T))
    y = seen[0] if weights is None else _blended(b, seen, weights[:, used], (1,) * len(after))
    return b.reshape(y, [*before, size * len(offsets), *after])


def _blended(b: Builder, seen: Sequence[Value], weights: Array, trailing: tuple[int, ...]) -> Value:
    def blend(*operands: Scalar) -> Scalar:
        return functools.reduce(operator.add, map(operator.mul, operands[: len(seen)], operands[len(seen) :]))

    return b.map(blend, *seen, *(b.constant(column.reshape(-1, *trailing), seen[0].dtype) for column in weights.T))

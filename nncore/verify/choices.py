"""The radii of ops that pick among their operands' elements, where rounding may change what is picked."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nncore.ir import Array
from nncore.ir.types import F64
from nncore.ops import (
    Cumulate,
    Gather,
    Pad,
    Scatter,
    Sort,
)
from nncore.ops.scalar import literal
from nncore.verify.estimate import Estimate, radius_type


def radius_of_choice(op: Any, operands: Sequence[Estimate]) -> Array | None:
    """The radius of an op that picks among its operands' elements, and computes nothing."""
    x = operands[0]
    if isinstance(op, Pad):
        return replace(op, fill=literal(0, x.spread.dtype)).reference(x.radii)
    if isinstance(op, Sort):
        return _unsure_places(op, x) * float(x.value.shape[op.axis]) if x.varies else None
    if isinstance(op, Gather):
        indices = operands[1]
        radius = op.reference(x.radii, indices.value)
        return radius if indices.radius is None else np.where(indices.radius > 0, _span(x, op.axis), radius)
    if isinstance(op, Scatter):
        radius = replace(op, how=op.how and "max").reference(x.radii, operands[1].value, operands[2].radii)
        return radius + misplaced(op.axis, operands)
    dtype = radius_type(x.value.dtype)
    wide, middle = op if isinstance(op, Cumulate) else replace(op, dtype=dtype), x.value.astype(dtype)
    return wide.reference(middle + x.spread) - wide.reference(middle - x.spread)


def _span(x: Estimate, axis: int) -> Array:
    """How far apart two elements along the axis may be."""
    return 2 * np.nan_to_num(np.abs(x.value.astype(F64)) + x.spread, posinf=0).max(axis, keepdims=True)


def misplaced(axis: int, operands: Sequence[Estimate]) -> Array | float:
    """What a scatter's updates may do by landing elsewhere."""
    x, indices, updates = operands
    if indices.radius is None:
        return 0
    return indices.radius.any(axis, keepdims=True) * (_span(x, axis) + _span(updates, axis))


def _unsure_places(op: Sort, x: Estimate) -> Array:
    """Whether the element at each place of the order may change with one before or after it."""
    order = replace(op, count=x.value.shape[op.axis]).reference(x.value)
    middle, radius = (
        np.moveaxis(np.take_along_axis(each, order, op.axis), op.axis, 0) for each in (x.value.astype(F64), x.radii)
    )
    middle = -middle if op.descending else middle
    low, high = middle - radius, middle + radius
    unsure = np.zeros(middle.shape, bool)
    unsure[1:] |= low[1:] < np.fmax.accumulate(high)[:-1]
    unsure[:-1] |= high[:-1] > np.fmin.accumulate(low[::-1])[::-1][1:]
    return np.moveaxis(unsure[: int(op.count)], 0, op.axis)

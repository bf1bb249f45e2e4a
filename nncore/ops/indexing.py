"""Ops that move elements to places which data decides.

A negative index counts from the end. One that is out of range stops the run with an error.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from nncore.errors import ModelError, RunError
from nncore.ir import Array, Shape, Type
from nncore.ir.access import WHOLE, Access, Index, Read, Write, loop
from nncore.ir.types import I64, arithmetic_type, is_integer
from nncore.ops.base import Op, broadcast_index, broadcast_shape
from nncore.ops.reductions import How
from nncore.ops.scalar_table import OPERATIONS


def _check_indices(x: Type, indices: Type, axis: int) -> None:
    if not is_integer(indices.dtype) or not x.rank == indices.rank > axis >= 0:
        raise ModelError(f"{indices} cannot index axis {axis} of {x}")


def _in_range(indices: Array, size: int) -> Array:
    indices = indices.astype(I64)
    wrong = indices[(indices < -size) | (indices >= size)]
    if wrong.size:
        raise RunError(f"the index {wrong[0]} is out of range for an axis of {size}")
    return indices


def _collapsed(shape: Shape, axis: int) -> Shape:
    return (*shape[:axis], 1, *shape[axis + 1 :])


@dataclass(frozen=True)
class Gather(Op):
    """numpy's `take_along_axis`: the indices have the operand's rank, and the other axes of both broadcast."""

    kind = "gather"
    axis: int

    def access(self, *operands: Type) -> Access:
        x, indices = operands
        _check_indices(x, indices, self.axis)
        loops = [loop(size) for size in broadcast_shape([_collapsed(x.shape, self.axis), indices.shape])]
        source: list[Index | None] = list(broadcast_index(x.shape, loops))
        source[self.axis] = WHOLE
        return Access([Read(source), Read(broadcast_index(indices.shape, loops))], Write(loops, x.dtype))

    def reference(self, *operands: Array) -> Array:
        x, indices = operands
        return np.take_along_axis(x, _in_range(indices, x.shape[self.axis]), self.axis)


@dataclass(frozen=True)
class Scatter(Op):
    """A copy of `x` in which `updates` land along `axis` at `indices`, in order, replacing or combined by `how`.

    The updates have the shape of `x` on the other axes. The indices broadcast to the updates.
    """

    kind = "scatter"
    axis: int
    how: How | None = None

    def access(self, *operands: Type) -> Access:
        x, indices, updates = operands
        _check_indices(x, indices, self.axis)
        spread = broadcast_shape([indices.shape, updates.shape])
        shapes = {_collapsed(shape, self.axis) for shape in (x.shape, updates.shape, spread)}
        fixed = x.is_fixed and indices.is_fixed and updates.is_fixed
        if updates.dtype != x.dtype or (fixed and (len(shapes) > 1 or spread != updates.shape)):
            raise ModelError(f"cannot scatter {updates} into {x} at {indices}")
        loops = [loop(size) for size in x.shape]
        reads = [Read(loops)]
        for operand in indices, updates:
            index = broadcast_index(operand.shape, loops)
            reads.append(Read([*index[: self.axis], WHOLE, *index[self.axis + 1 :]]))
        return Access(reads, Write(loops, x.dtype))

    def reference(self, *operands: Array) -> Array:
        x, indices, updates = operands
        places: list[Array] = list(np.indices(updates.shape, sparse=True))
        places[self.axis] = np.broadcast_to(_in_range(indices, x.shape[self.axis]), updates.shape)
        if self.how is None:
            result = x.copy()
            result[tuple(places)] = updates
            return result
        combine: Any = OPERATIONS[self.how].meaning
        result = x.astype(arithmetic_type(x.dtype))
        combine.at(result, tuple(places), updates.astype(result.dtype))
        return result.astype(x.dtype)

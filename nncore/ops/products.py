"""Sums of products.

Both operands are converted to the accumulator's type and have their zero point subtracted. So float activations
may meet int8 or float16 weights, and the weights stay small.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from nncore.errors import ModelError
from nncore.ir import Array, DType, Type
from nncore.ir.access import Access, Read, Write, loop
from nncore.ir.types import BOOL, F64, I64, is_float, limits
from nncore.ops.base import Op, broadcast_index, broadcast_shape, differ
from nncore.ops.window import Window, taps

_LEAST_DEPTH = 32
"""Of one matrix product in a convolution. With fewer channels, several taps share it."""
_FEW_ELEMENTS = 2**15
"""So do the taps of a small tensor, up to this size, where numpy's calls would cost more than its work."""


def _widened(x: Array, w: Array, op: Conv | MatMul, depth: int) -> tuple[Array, Array]:
    """float64 is far faster than numpy's integer products, and as exact while every sum stays under 2**53."""
    wide: DType = F64
    if not is_float(op.accumulator):
        x_low, x_high = limits(x.dtype)
        w_low, w_high = limits(w.dtype)
        if (x_high - x_low + abs(op.x_zero)) * (w_high - w_low + abs(op.w_zero)) * depth >= 2**53:
            wide = I64
    x, w = x.astype(wide, copy=False), w.astype(wide, copy=False)
    return x - op.x_zero if op.x_zero else x, w - op.w_zero if op.w_zero else w


def _check_numbers(*operands: Type) -> None:
    if any(x.dtype == BOOL for x in operands):
        raise ModelError(f"a sum of products needs numbers, not {' and '.join(map(str, operands))}")


def _narrowed(total: Array, accumulator: DType) -> Array:
    return (total if is_float(accumulator) else total.astype(I64)).astype(accumulator)


@dataclass(frozen=True)
class Conv(Op):
    """Channels last: `x[batch, *space, in]` and `w[out, *taps, in / groups]` give `[batch, *space, out]`.

    Padding reads as `x_zero`, so it adds nothing.
    """

    kind = "conv"
    windows: tuple[Window, ...]
    groups: int
    accumulator: DType
    x_zero: int = 0
    w_zero: int = 0

    def access(self, *operands: Type) -> Access:
        x, w = operands
        _check_numbers(x, w)
        if not x.rank == w.rank == len(self.windows) + 2 or w.shape[1:-1] != tuple(each.size for each in self.windows):
            raise ModelError(f"the weights {w} do not fit a {len(self.windows)}-D convolution of {x}")
        if self.groups < 1 or differ(w.shape[0] % self.groups, 0):
            raise ModelError(f"{w.shape[0]} output channels do not divide into {self.groups} groups")
        if differ(x.shape[-1], w.shape[-1] * self.groups):
            raise ModelError(f"the weights expect {w.shape[-1] * self.groups} input channels, but get {x.shape[-1]}")
        batch, group, depth = loop(x.shape[0]), loop(self.groups), loop(w.shape[-1], "reducing")
        per_group = w.shape[0] // self.groups
        channel = group * per_group + loop(per_group)
        space = [window.indices(size) for window, size in zip(self.windows, x.shape[1:-1], strict=True)]
        reads = [
            Read([batch, *(element for _, _, element in space), group * w.shape[-1] + depth], self.x_zero),
            Read([channel, *(tap for _, tap, _ in space), depth]),
        ]
        return Access(reads, Write([batch, *(position for position, _, _ in space), channel], self.accumulator))

    def reference(self, *operands: Array) -> Array:
        x, w = _widened(operands[0], operands[1], self, math.prod(operands[1].shape[1:]))
        per_group, depth = len(w) // self.groups, w.shape[-1]
        views = list(taps(x, (Window(), *self.windows, Window()), 0))
        weights, positions = w.reshape(self.groups, per_group, len(views), depth), views[0].shape[:-1]
        count = math.prod(positions)
        total = np.zeros((count, self.groups, per_group), x.dtype)
        if depth == 1 and self.groups > 1:
            for tap, seen in enumerate(views):
                total += seen.reshape(count, self.groups, 1) * weights[:, :, tap, 0]
        else:
            run = max(_LEAST_DEPTH // max(depth, 1), _FEW_ELEMENTS // max(views[0].size, 1), 1)
            for first in range(0, len(views), run):
                some = [seen.reshape(*positions, self.groups, depth) for seen in views[first : first + run]]
                rows = np.concatenate(some, -1).reshape(count, self.groups, len(some) * depth)
                columns = weights[:, :, first : first + run].reshape(self.groups, per_group, len(some) * depth)
                total += (rows.transpose(1, 0, 2) @ columns.transpose(0, 2, 1)).transpose(1, 0, 2)
        return _narrowed(total.reshape(*positions, len(w)), self.accumulator)


@dataclass(frozen=True)
class MatMul(Op):
    """`x[*batch, rows, depth]` times `w[*batch, depth, columns]`, of one rank. Batch axes of size 1 broadcast."""

    kind = "matmul"
    accumulator: DType
    x_zero: int = 0
    w_zero: int = 0

    def access(self, *operands: Type) -> Access:
        x, w = operands
        _check_numbers(x, w)
        if min(x.rank, w.rank) < 2 or differ(x.shape[-1], w.shape[-2]):
            raise ModelError(f"cannot multiply {x} by {w}")
        batch = [loop(size) for size in broadcast_shape([x.shape[:-2], w.shape[:-2]])]
        row, column, depth = loop(x.shape[-2]), loop(w.shape[-1]), loop(w.shape[-2], "reducing")
        reads = [
            Read([*broadcast_index(x.shape[:-2], batch), row, depth]),
            Read([*broadcast_index(w.shape[:-2], batch), depth, column]),
        ]
        return Access(reads, Write([*batch, row, column], self.accumulator))

    def reference(self, *operands: Array) -> Array:
        x, w = _widened(operands[0], operands[1], self, operands[0].shape[-1])
        return _narrowed(x @ w, self.accumulator)

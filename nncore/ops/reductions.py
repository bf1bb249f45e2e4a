"""Ops that combine or order the elements along axes."""

from __future__ import annotations

import functools
import operator
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from nncore.errors import ModelError
from nncore.ir import Array, Dim, DType, Type
from nncore.ir.access import WHOLE, ZERO, Access, Index, Read, Write, loop
from nncore.ir.types import F64, I32, arithmetic_type, is_float, limits
from nncore.ops.base import Op
from nncore.ops.scalar_table import OPERATIONS
from nncore.ops.window import Window, taps

How: TypeAlias = Literal["add", "mul", "max", "min"]
"""The scalar operation that combines two elements."""


def neutral(how: str, dtype: DType) -> Any:
    """What combining no elements gives."""
    if how in ("add", "mul"):
        return int(how == "mul")
    low, high = (-np.inf, np.inf) if is_float(dtype) else limits(dtype)
    return low if how == "max" else high


def _widened(x: Array, dtype: DType) -> Array:
    return x.astype(F64 if is_float(dtype) else arithmetic_type(dtype))


def _ufunc(how: How) -> Any:
    return OPERATIONS[how].meaning


@dataclass(frozen=True)
class Pool(Op):
    """Reduce a sliding window on every axis, in `dtype`. `Window()` passes its axis through. Padding is ignored."""

    kind = "pool"
    how: How
    windows: tuple[Window, ...]
    dtype: DType

    def access(self, *operands: Type) -> Access:
        (x,) = operands
        if len(self.windows) != x.rank:
            raise ModelError(f"{len(self.windows)} windows do not fit {x}")
        axes = [window.indices(size) for window, size in zip(self.windows, x.shape, strict=True)]
        index = [
            element if window != Window() else at for window, (at, _, element) in zip(self.windows, axes, strict=True)
        ]
        return Access([Read(index, neutral(self.how, x.dtype))], Write([at for at, _, _ in axes], self.dtype))

    def reference(self, *operands: Array) -> Array:
        (x,) = operands
        seen = taps(_widened(x, self.dtype), self.windows, neutral(self.how, x.dtype))
        return functools.reduce(_ufunc(self.how), seen).astype(self.dtype)


def _reducing(x: Type, axes: tuple[int, ...], dtype: DType) -> Access:
    if not all(0 <= axis < x.rank for axis in axes):
        raise ModelError(f"{x} lacks one of the axes {list(axes)}")
    index = [loop(size, "reducing" if axis in axes else "parallel") for axis, size in enumerate(x.shape)]
    return Access([Read(index)], Write([ZERO if axis in axes else at for axis, at in enumerate(index)], dtype))


@dataclass(frozen=True)
class Reduce(Op):
    """Combine all elements along `axes`, in `dtype`. Those axes stay, with size 1."""

    kind = "reduce"
    how: How
    axes: tuple[int, ...]
    dtype: DType

    def access(self, *operands: Type) -> Access:
        return _reducing(operands[0], self.axes, self.dtype)

    def reference(self, *operands: Array) -> Array:
        x, initial = _widened(operands[0], self.dtype), neutral(self.how, self.dtype)
        return np.asarray(_ufunc(self.how).reduce(x, self.axes, keepdims=True, initial=initial)).astype(self.dtype)


@dataclass(frozen=True)
class Cumulate(Op):
    """Each element combined with all those before it on `axis`."""

    kind = "cumulate"
    how: How
    axis: int

    def access(self, *operands: Type) -> Access:
        (x,) = operands
        index = [loop(size, "sequential" if axis == self.axis else "parallel") for axis, size in enumerate(x.shape)]
        return Access([Read(index)], Write(index, x.dtype))

    def reference(self, *operands: Array) -> Array:
        (x,) = operands
        return _ufunc(self.how).accumulate(_widened(x, x.dtype), self.axis).astype(x.dtype)


@dataclass(frozen=True)
class Sort(Op):
    """The int32 positions of the first `count` elements in order along `axis`; a count of 1 is an argmax or argmin.

    Equal elements keep their order. NaN counts as the greatest.
    """

    kind = "sort"
    axis: int
    descending: bool
    count: Dim

    def access(self, *operands: Type) -> Access:
        (x,) = operands
        spare = x.shape[self.axis] - self.count
        if any(isinstance(size, int) and size < 0 for size in (spare, self.count)):
            raise ModelError(f"cannot take {self.count} elements from axis {self.axis} of {x}")
        loops = [loop(self.count if axis == self.axis else size) for axis, size in enumerate(x.shape)]
        index: list[Index | None] = [WHOLE if axis == self.axis else at for axis, at in enumerate(loops)]
        return Access([Read(index)], Write(loops, I32))

    def reference(self, *operands: Array) -> Array:
        x = operands[0].astype(arithmetic_type(operands[0].dtype))
        if self.descending:
            backwards = np.argsort(np.flip(x, self.axis), self.axis, kind="stable")
            order = x.shape[self.axis] - 1 - np.flip(backwards, self.axis)
        else:
            order = np.argsort(x, self.axis, kind="stable")
        return np.take(order, np.arange(operator.index(self.count)), self.axis).astype(I32)

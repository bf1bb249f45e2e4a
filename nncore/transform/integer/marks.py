"""The two ops that mark where a float graph is quantised. `lower` removes them all."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from nncore.ir import Array, Dim, DType, Type
from nncore.ir.types import F32, I64, limits
from nncore.ops import Op


def collapsed(array: Array) -> Array:
    """The same values under broadcasting, with size 1 on every axis along which they do not change."""
    for axis in range(array.ndim):
        if array.shape[axis] > 1 and np.all(array == (first := array.take([0], axis))):
            array = first
    return array


def _smallest(array: Array) -> Array:
    if array.ndim == 0:
        return array
    array = collapsed(array)
    return array.reshape(()) if array.size == 1 else array


@dataclass(frozen=True, eq=False)
class Grid:
    """The integer `q` stands for `(q - zero) * scale`. Each array is 0-D or has the rank of the tensor."""

    dtype: DType
    scale: Array
    zero: Array

    @staticmethod
    def of(dtype: Any, scale: Any, zero: Any = 0) -> Grid:
        return Grid(np.dtype(dtype), _smallest(np.asarray(scale, F32)), _smallest(np.asarray(zero).astype(I64)))

    @property
    def is_uniform(self) -> bool:
        return self.scale.ndim == self.zero.ndim == 0

    @property
    def ends(self) -> Array:
        """The least and the greatest real value of a uniform grid."""
        return self.dequantize(np.array(limits(self.dtype)))

    def same(self, other: Grid) -> bool:
        if self is other:
            return True
        equal = np.array_equal(self.scale, other.scale) and np.array_equal(self.zero, other.zero)
        return equal and self.dtype == other.dtype

    def quantize(self, real: Any) -> Array:
        with np.errstate(all="ignore"):
            steps = np.nan_to_num(np.rint(np.asarray(real, F32) / self.scale))
        return np.asarray(np.clip(steps + self.zero, *limits(self.dtype))).astype(I64).astype(self.dtype)

    def dequantize(self, stored: Array) -> Array:
        return np.asarray((stored.astype(I64) - self.zero).astype(F32) * self.scale)

    def __str__(self) -> str:
        return f"{self.dtype.name}({self.scale}, {self.zero})" if self.is_uniform else f"{self.dtype.name}(by axis)"


@dataclass(frozen=True, eq=False)
class _Mark(Op):
    grid: Grid

    def bound(self, sizes: Mapping[str, Dim]) -> Self:
        return self


class Quantize(_Mark):
    """float32 to the nearest point of a grid, ties to even."""

    kind = "quantize"

    def infer(self, *operands: Type) -> tuple[Type, ...]:
        return (Type(self.grid.dtype, operands[0].dims),)

    def reference(self, *operands: Array) -> Array:
        return self.grid.quantize(operands[0])


class Dequantize(_Mark):
    """Points of a grid to float32."""

    kind = "dequantize"

    def infer(self, *operands: Type) -> tuple[Type, ...]:
        return (Type(F32, operands[0].dims),)

    def reference(self, *operands: Array) -> Array:
        return self.grid.dequantize(operands[0])

"""Ops without operands."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from nncore.ir import Array, Dim, DType, Shape, Type, Value
from nncore.ir.access import Access, Write, loop
from nncore.ops.base import Op


@dataclass(frozen=True, eq=False)
class Constant(Op):
    """Never write to `array`. Constants are equal only if they are one object."""

    kind = "constant"
    array: Array

    def infer(self, *operands: Type) -> tuple[Type, ...]:
        return (Type(self.array.dtype, self.array.shape),)

    def reference(self, *operands: Array) -> Array:
        return self.array

    def bound(self, sizes: Mapping[str, Dim]) -> Self:
        return self

    def __str__(self) -> str:
        return f"constant({self.array.tolist()})" if self.array.size <= 8 else "constant(...)"


def constant_of(value: Value) -> Array | None:
    op = value.op
    return op.array if type(op) is Constant else None


@dataclass(frozen=True)
class Sizes(Op):
    """Dimensions as data: a vector that becomes a constant once they are bound."""

    kind = "sizes"
    dims: Shape
    dtype: DType

    def infer(self, *operands: Type) -> tuple[Type, ...]:
        return (Type(self.dtype, (len(self.dims),)),)

    def reference(self, *operands: Array) -> Array:
        return np.array([operator.index(dim) for dim in self.dims], np.int64).astype(self.dtype)


@dataclass(frozen=True)
class Iota(Op):
    """0, 1, 2, and so on."""

    kind = "iota"
    size: Dim
    dtype: DType

    def access(self, *operands: Type) -> Access:
        return Access([], Write([loop(self.size)], self.dtype))

    def reference(self, *operands: Array) -> Array:
        return np.arange(operator.index(self.size)).astype(self.dtype)

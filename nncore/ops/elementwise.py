"""The one elementwise op."""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from nncore.errors import ModelError
from nncore.ir import Array, DType, Type
from nncore.ir.access import Access, Read, Write, loop
from nncore.ops.base import Op, broadcast_index, broadcast_shape
from nncore.ops.scalar import Scalar


@lru_cache(maxsize=4096)
def _result(dtype: DType, operands: tuple[Type, ...]) -> tuple[Type]:
    unknown = any(operand.dims is None for operand in operands)
    return (Type(dtype, None if unknown else broadcast_shape([operand.shape for operand in operands])),)


@dataclass(frozen=True)
class Map(Op):
    """An expression, applied to one or more operands of one rank. Axes of size 1 broadcast."""

    kind = "map"
    expression: Scalar

    def access(self, *operands: Type) -> Access:
        loops = [loop(size) for size in self.infer(*operands)[0].shape]
        reads = [Read(broadcast_index(operand.shape, loops)) for operand in operands]
        return Access(reads, Write(loops, self.expression.dtype))

    def infer(self, *operands: Type) -> tuple[Type, ...]:
        for part in self.expression.arguments:
            if part.dtype != operands[part.detail].dtype:
                raise ModelError(f"operand {part.detail} is {operands[part.detail]}, not {part.dtype}")
        return _result(self.expression.dtype, operands)

    def reference(self, *operands: Array) -> Array:
        return np.broadcast_to(self.expression.evaluate(*operands), np.broadcast_shapes(*(x.shape for x in operands)))

    def __str__(self) -> str:
        return f"map({self.expression})"

"""The one elementwise op."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nncore.errors import ModelError
from nncore.ir import Array, Type
from nncore.ir.access import Access, Read, Write, loop
from nncore.ops.base import Op, broadcast_index, broadcast_shape
from nncore.ops.scalar import Scalar


@dataclass(frozen=True)
class Map(Op):
    """An expression, applied to one or more operands of one rank. Axes of size 1 broadcast."""

    kind = "map"
    expression: Scalar

    def access(self, *operands: Type) -> Access:
        for part in self.expression.walk():
            if part.name == "argument" and part.dtype != operands[part.detail].dtype:
                raise ModelError(f"operand {part.detail} is {operands[part.detail]}, not {part.dtype}")
        loops = [loop(size) for size in broadcast_shape([operand.shape for operand in operands])]
        reads = [Read(broadcast_index(operand.shape, loops)) for operand in operands]
        return Access(reads, Write(loops, self.expression.dtype))

    def infer(self, *operands: Type) -> tuple[Type, ...]:
        for operand in operands:
            if operand.dims is None:
                return (Type(self.expression.dtype, None),)
        return super().infer(*operands)

    def reference(self, *operands: Array) -> Array:
        return np.broadcast_to(self.expression.evaluate(*operands), np.broadcast_shapes(*(x.shape for x in operands)))

    def __str__(self) -> str:
        return f"map({self.expression})"

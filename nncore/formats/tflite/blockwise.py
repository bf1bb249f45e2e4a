"""Weights with a scale for each block of their last axis. They stay narrow in flash."""

from __future__ import annotations

from dataclasses import dataclass

from nncore.formats.tflite.model import BlockScales
from nncore.formats.tflite.node import require
from nncore.ir import Value
from nncore.ir.types import F32
from nncore.ops import Builder, Scalar
from nncore.ops.composites import block_product


@dataclass(frozen=True)
class Blockwise:
    stored: Value
    blocks: BlockScales

    def __str__(self) -> str:
        return "quantised blockwise, which only dense layers and embeddings take; quantise it per channel"

    def rows(self, b: Builder, indices: Value | None = None) -> Value:
        """The real values of those rows, or of all."""
        parts = [self.stored, b.constant(self.blocks.zeros), b.constant(self.blocks.scales)]
        stored, zeros, scales = parts if indices is None else (b.take(part, indices, 0) for part in parts)
        operands = [b.reshape(stored, [*scales.shape, -1]), b.unsqueeze(scales, -1)]
        if self.blocks.zeros.any():
            operands.append(b.unsqueeze(zeros, -1))

        def real(x: Scalar, scale: Scalar, zero: Scalar | None = None) -> Scalar:
            return (x.cast(F32) if zero is None else x.cast(F32) - zero.cast(F32)) * scale.cast(F32)

        return b.reshape(b.map(real, *operands), stored.shape)

    def product(self, b: Builder, x: Value) -> Value:
        """`x` times the transpose of these weights, `[outputs, inputs]`."""
        size = int(self.stored.shape[1]) // self.blocks.scales.shape[1]
        w, zeros = b.array(self.stored, "the weights").T, self.blocks.zeros.T
        require((zeros.astype(w.dtype).astype(zeros.dtype) == zeros).all(), "a zero point is out of range")
        return block_product(b, b.cast(x, F32), w, self.blocks.scales.T, zeros, size)

"""Kernels for cores whose dot product sums all the lanes of a vector into a general register."""

from __future__ import annotations

from nncore.codegen.summed import dense
from nncore.codegen.summed.assembler import SummingAssembler
from nncore.codegen.vector.writer import Unfit, Writer
from nncore.ops import Conv, MatMul
from nncore.target import Code, Context, Declined, Kernel, Layer

__all__ = ["SummingAssembler", "summing_kernels"]


def summing_kernels(machine: type[SummingAssembler]) -> tuple[Kernel, ...]:
    """The sums are in assembly. What comes before and after them is in the words of `Target.isa`."""

    def generate(layer: Layer, context: Context) -> Code | Declined:
        try:
            return dense.generate(machine, Writer(context.target.isa), layer, context)
        except Unfit as error:
            return Declined(str(error))

    return (Kernel("summed dense", (Conv, MatMul), generate),)

"""What follows a layer's sums: a fitted epilogue inside the assembly, or else any expression, in C."""

from __future__ import annotations

from functools import partial

from nncore.ir.types import I64
from nncore.kernels.c_text import c_type
from nncore.kernels.choice import Unfit, once
from nncore.kernels.contraction import Contraction
from nncore.kernels.index import Int
from nncore.kernels.registers.assembler import Machine
from nncore.kernels.registers.fitting import MOST_GAIN, FittedEpilogue, fit, plain_sums
from nncore.kernels.writer import Pointer, Writer
from nncore.target import Layer


def epilogue_for(layer: Layer, problem: Contraction, machine: Machine, gain: int = MOST_GAIN) -> FittedEpilogue:
    if rule := layer.requantization():
        least, most = (bound.astype(I64) for bound in problem.sum_bounds())
        key = rule.contents, least.tobytes(), most.tobytes(), machine, gain  # a layer's bands all ask the same
        return once(key, partial(fit, rule, (least, most), machine, gain)) or plain_sums(problem.outputs)
    require_convertible(layer)
    return plain_sums(problem.outputs)


def require_convertible(layer: Layer) -> None:
    """For `convert_sums`, if the layer is no requantisation."""
    if any(layer.requantization(stage) for stage in range(1, len(layer.nodes) - 1)):
        raise Unfit("the maps after the requantisation are faster on their own")
    for operand in layer.inputs[len(layer.node.inputs) :]:
        if operand.shape != layer.output.shape and max(operand.type.fixed[:-1], default=1) > 1:
            raise Unfit("an operand of the maps is neither one for each channel nor one for each result")


def convert_sums(
    writer: Writer, layer: Layer, sums: Pointer, pixels: tuple[Int, Int], channels: tuple[Int, int], stride: int = 0
) -> None:
    """Finishes `sums[pixel][channel]`. The pixels and the channels are each a first and a count.

    `stride` counts the sums of a pixel, if they are more than its channels.
    """
    first = len(layer.node.inputs)
    with writer.loop("i", 0, pixels[1]) as pixel, writer.loop("j", 0, channels[1]) as column:
        channel = channels[0] + column
        at = (pixels[0] + pixel) * layer.output.type.fixed[-1] + channel
        total = (sums + pixel * (stride or channels[1]) + column).element
        arguments = {layer.total.detail: f"({c_type(layer.total.dtype)}){total}"}
        for slot, operand in enumerate(layer.inputs[first:], first):
            index = at if operand.shape == layer.output.shape else channel * (operand.type.size != 1)
            arguments[slot] = f"in{slot}[{index}]"
        writer.line(f"out[{at}] = {writer.scalar(layer.epilogue, arguments)};")

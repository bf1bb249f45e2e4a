"""Fast Fourier transforms of mixed radix: one order of stages, with butterflies in floats or in fixed point."""

from __future__ import annotations

import math
from typing import Any

from nncore.errors import Unsupported
from nncore.ir import Array
from nncore.ir.types import F32, is_float
from nncore.kernels.choice import Unfit
from nncore.kernels.fourier import interleaved
from nncore.kernels.fourier.fixed_point import FixedPointButterflies
from nncore.kernels.fourier.floats import FloatButterflies
from nncore.kernels.fourier.stages import Butterflies, transform_row
from nncore.kernels.index import named, smaller
from nncore.kernels.writer import Pointer, Writer, count_of, shares
from nncore.ops import Fourier
from nncore.target import Code, Context, Declined, Kernel, Layer
from nncore.target.isa import SCALAR, Isa, widths_of


def _scalar(layer: Layer, context: Context) -> Code:
    return _side_by_side(layer, context, SCALAR)


def _vector(layer: Layer, context: Context) -> Code | Declined:
    isas = widths_of(context.target.isa)
    if isas[0].lanes == 1:
        return Declined("there is one lane")
    if layer.output.dtype != F32:
        return Declined("it is not of float32")
    try:
        if isa := next((isa for isa in isas if isa.lanes <= _rows(layer)), None):
            return _side_by_side(layer, context, isa)
        if isa := next((isa for isa in isas if interleaved.fits(layer.op, isa.lanes)), None):
            return interleaved.generate(Writer(isa), layer.op, _rows(layer), _window(layer), context.goal == "flash")
    except Unfit as error:
        return Declined(str(error))
    return Declined("there are fewer transforms than lanes")


def _window(layer: Layer) -> Array | None:
    window = layer.constant(1) if len(layer.inputs) > 1 else None
    if window is None and len(layer.inputs) > 1:
        raise Unsupported("a transform's own window must be constant; multiply the samples by it first")
    return window


def _rows(layer: Layer) -> int:
    return math.prod(layer.output.type.fixed[:-2])


def _butterflies(writer: Writer, layer: Layer, context: Context) -> Butterflies[Any]:
    if is_float(layer.output.dtype):
        return FloatButterflies(writer, layer.op, layer.output.dtype, small=context.goal == "flash")
    return FixedPointButterflies(writer, layer.op, layer.output.dtype)


def _side_by_side(layer: Layer, context: Context, isa: Isa) -> Code:
    """Each lane takes a transform of its own."""
    op, dtype, writer, lanes, rows = layer.op, layer.output.dtype, Writer(isa), isa.lanes, _rows(layer)
    taken, given = map(math.prod, op.sides)
    butterflies = _butterflies(writer, layer, context)
    window = _window(layer)
    split = rows >= 2 * lanes and shares(context, 16 * rows * op.length * op.length.bit_length())
    first, last = writer.share(rows // lanes, split)
    if rows % lanes:  # one more group, which goes back over some rows of the one before, in the same thread
        last = last + (named("(part == parts - 1)") if split else 1)
    with writer.loop("group", first, last) as group:
        row = writer.integer("row", smaller(group * lanes, rows - lanes) if rows % lanes else group * lanes)
        source = writer.pointer("source", Pointer("in0", dtype, row * taken))
        target = writer.pointer("target", Pointer("out", dtype, row * given), writable=True)
        if lanes == 1:
            transform_row(writer, butterflies, op, source, target, window)
        else:
            operands = writer.scratch("operands", dtype, taken * lanes)
            results = writer.scratch("results", dtype, given * lanes)
            _transpose(writer, operands, source, taken, into_lanes=True)
            transform_row(writer, butterflies, op, operands, results, window)
            _transpose(writer, results, target, given, into_lanes=False)
    return writer.code(splits=split, variant=f"radix {'x'.join(map(str, butterflies.radices))}")


def _transpose(writer: Writer, in_lanes: Pointer, rows: Pointer, length: int, into_lanes: bool) -> None:
    """Between a row for each lane, and a vector for each element."""
    lanes = writer.lanes
    in_blocks = length - length % lanes if writer.isa.find("transpose", "f32*", "int", "f32*", "int") else 0
    if in_blocks:
        with writer.loop("i", 0, in_blocks, lanes) as i:
            vectors, elements = (in_lanes + i * lanes, count_of(lanes)), (rows + i, count_of(length))
            writer.word("transpose", *(vectors + elements if into_lanes else elements + vectors))
    if in_blocks < length:
        with writer.loop("i", in_blocks, length) as i, writer.loop("lane", 0, lanes) as lane:
            ends = (in_lanes + (i * lanes + lane)).element, (rows + (lane * length + i)).element
            writer.line("{} = {};".format(*(ends if into_lanes else reversed(ends))))


KERNELS = (Kernel("vector FFT", (Fourier,), _vector), Kernel("scalar FFT", (Fourier,), _scalar))

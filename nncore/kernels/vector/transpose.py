"""Views that change which axis is innermost, copied in square blocks."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from contextlib import ExitStack

from nncore.ir.dims import ceil_div
from nncore.ir.types import row_major_strides
from nncore.kernels.choice import Unfit
from nncore.kernels.index import Int, merged, smaller
from nncore.kernels.writer import Pointer, Writer, count_of, shares
from nncore.target import Code, Context, Layer


def generate(writer: Writer, layer: Layer, context: Context) -> Code:
    x, picks, lanes = layer.inputs[0].type, layer.op.picks, writer.lanes
    strides = row_major_strides(x.fixed)
    source = Pointer("in0", x.dtype, sum(operator.index(pick.start) * strides[pick.source] for pick in picks))
    target = Pointer("out", x.dtype)
    axes = merged(layer.output.type.fixed, [pick.step * strides[pick.source] for pick in picks])
    sizes, reads = [size for size, _ in axes], [stride for _, stride in axes]
    if lanes == 1 or 1 not in reads[:-1] or min(sizes[-1], sizes[reads.index(1)]) < lanes:
        raise Unfit("it does not exchange two long axes")
    across, writes = reads.index(1), row_major_strides(sizes)
    order = [*(axis for axis in range(len(axes) - 1) if axis != across), across, len(axes) - 1]
    split = shares(context, 6 * math.prod(sizes))
    with ExitStack() as loops:
        for axis in order:
            blocked = axis in order[-2:]
            trips = ceil_div(sizes[axis], lanes) if blocked else sizes[axis]
            at = loops.enter_context(writer.loop(f"i{axis}", *writer.share(trips, split and axis == order[0])))
            if blocked:  # the last block overlaps the one before
                at = (
                    writer.integer("at", smaller(at * lanes, sizes[axis] - lanes))
                    if sizes[axis] % lanes
                    else at * lanes
                )
            source, target = source + at * reads[axis], target + at * writes[axis]
        writer.word("transpose", target, count_of(writes[across]), source, count_of(reads[-1]))
    return writer.code(splits=split)


def transpose_matrix(
    writer: Writer, target: tuple[Pointer, int], source: tuple[Pointer, int], rows: Int, columns: Int
) -> None:
    """Each pointer comes with the stride of its rows. What whole squares of the source leave is moved singly."""
    (to, to_stride), (start, stride), lanes = target, source, writer.lanes
    whole: Sequence[Int] = 0, 0
    if writer.isa.find("transpose", to.type, "int", start.type, "int"):
        whole = [writer.integer("whole", size // lanes * lanes) for size in (rows, columns)]
    if 0 not in whole:
        with writer.loop("i", 0, whole[0], lanes) as i, writer.loop("j", 0, whole[1], lanes) as j:
            corners = to + j * to_stride + i, count_of(to_stride), start + i * stride + j, count_of(stride)
            writer.word("transpose", *corners)
    for top, bottom, left in (0, whole[0], whole[1]), (whole[0], rows, 0):
        if top != bottom and left != columns:
            with writer.loop("i", top, bottom) as i, writer.loop("j", left, columns) as j:
                writer.line(f"{(to + j * to_stride + i).element} = {(start + i * stride + j).element};")

"""Decides which tensors of an 8-bit model get 16 bits anyway."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence

from nncore.integer.fixed_point import STEEP
from nncore.ir import Graph, Node, Origin, Value
from nncore.ops import Conv, Map, MatMul, Repeat
from nncore.passes import cost
from nncore.quantize.layers import accumulates, is_composite, is_curve
from nncore.quantize.sites import Site

_SMALL = 2**11
"""Elements."""
_SPARE_WORK = 0.01
"""The share of all multiplications that may take 16-bit operands for precision's sake."""


def usual_bits(imported: Graph, sites: Sequence[Site], bits: int) -> dict[Site, int]:
    """16 bits go to recurrent cells, whose errors feed back, and wherever they cost next to nothing."""
    cells = set(_loop_origins(imported, inside=False))
    sizes = {site: max(operator.index(value.type.size) for value in site.values) for site in sites}
    small = max(max(sizes.values()) // 16, _SMALL)
    work = {site: sum(cost.macs(n) for n, _ in site.readers if isinstance(n.op, Conv | MatMul)) for site in sites}
    spare, widths = sum(work.values()) * _SPARE_WORK, {}
    for site in sorted(sites, key=work.__getitem__):
        readers = [node for node, _ in site.readers]
        nodes = [*readers, *(value.producer for value in site.sources if value.producer)]
        if any(node.origin in cells for node in nodes) and not any(isinstance(node.op, Conv) for node in readers):
            wide = True
        elif site.is_port:
            wide = False
        elif work[site]:
            wide = sizes[site] <= _SMALL and work[site] <= spare
            spare -= work[site] * wide
        else:
            fused = len(readers) == len(site.values) == 1 and _is_fused(site.values[0], readers[0])
            wide = sizes[site] <= small or fused or any(map(_magnifies, readers))
        widths[site] = 16 if wide else bits
    return {site: widths[site] for site in sites}


def _magnifies(node: Node) -> bool:
    """Whether small errors in the node's input can become large ones."""
    steep = isinstance(node.op, Map) and any(part.name in STEEP for part in node.op.expression.walk())
    return steep or is_composite(node.op)


def _loop_origins(graph: Graph, inside: bool) -> Iterator[Origin]:
    """Origins still tell what belonged to a loop after it was unrolled, or work was moved out of it."""
    for node in graph:
        loops = isinstance(node.op, Repeat)
        if node.origin and (inside or loops):
            yield node.origin
        for body in node.op.bodies:
            yield from _loop_origins(body, inside or loops)


def _is_fused(value: Value, reader: Node) -> bool:
    """Whether the value passes from one plain map to the next, and so never reaches memory."""
    writer = value.producer
    if writer is None or not isinstance(writer.op, Map) or not isinstance(reader.op, Map) or is_curve(reader):
        return False
    return not any(accumulates(x.producer) for x in writer.inputs) and reader.output.shape == value.shape

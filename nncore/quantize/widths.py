"""Decides which tensors and weights get more bits than were asked for, because there they cost next to nothing."""

from __future__ import annotations

import operator
from collections.abc import Container, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from nncore.integer.fixed_point import STEEP
from nncore.ir import Node, Value
from nncore.ops import Conv, Map, MatMul
from nncore.passes import cost
from nncore.quantize.layers import accumulates, is_composite, is_curve, weights_of
from nncore.quantize.sites import Site

_SMALL = 2**11
"""Elements."""
_SPARE_WORK = 0.01
"""The share of all multiplications that may take 16-bit operands for precision's sake."""
_SPARE_WEIGHTS = 1 / 32
"""The share of all weights that may keep 8 bits."""


class Width(NamedTuple):
    bits: int
    weight_bits: int
    """Of the products that read the site."""

    @property
    def ladder(self) -> list[Width]:
        """Itself and each wider one, in the order of their cost."""
        return list(dict.fromkeys([self, Width(self.bits, 8), Width(16, 8)]))


Plan: TypeAlias = Mapping[Site, Width]
"""A site that it lacks stays float, and so do the products that read that."""


def usual_plan(sites: Sequence[Site], recurrent: Container[Site], bits: int, weight_bits: int) -> Plan:
    activations, weights = _activation_bits(sites, recurrent, bits), _weight_bits(sites, weight_bits)
    return {site: Width(activations[site], weights[site]) for site in sites}


def _weight_bits(sites: Sequence[Site], bits: int) -> dict[Site, int]:
    """The smallest layers, which are often the first and the last, lose most at 4 bits and save least."""
    counts = {site: sum(w.size for n, _ in site.readers if (w := weights_of(n)) is not None) for site in sites}
    spare, widths = sum(counts.values()) * _SPARE_WEIGHTS, {}
    for site in sorted(sites, key=counts.__getitem__):
        spare -= counts[site]
        widths[site] = 8 if spare >= 0 else bits
    return widths


def _activation_bits(sites: Sequence[Site], recurrent: Container[Site], bits: int) -> dict[Site, int]:
    """16 bits go to recurrent cells, whose errors feed back, and to what is small or sensitive."""
    sizes = {site: max(operator.index(value.type.size) for value in site.values) for site in sites}
    small = max(max(sizes.values()) // 16, _SMALL)
    work = {site: sum(cost.macs(n) for n, _ in site.readers if isinstance(n.op, Conv | MatMul)) for site in sites}
    spare, widths = sum(work.values()) * _SPARE_WORK, {}
    for site in sorted(sites, key=work.__getitem__):
        readers = [node for node, _ in site.readers]
        if site in recurrent:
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
    return widths


def _magnifies(node: Node) -> bool:
    """Whether small errors in the node's input can become large ones."""
    steep = isinstance(node.op, Map) and any(part.name in STEEP for part in node.op.expression.walk())
    return steep or is_composite(node.op)


def _is_fused(value: Value, reader: Node) -> bool:
    """Whether the value passes from one plain map to the next, and so never reaches memory."""
    writer = value.producer
    if writer is None or not isinstance(writer.op, Map) or not isinstance(reader.op, Map) or is_curve(reader):
        return False
    return not any(accumulates(x.producer) for x in writer.inputs) and reader.output.shape == value.shape

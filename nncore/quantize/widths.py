"""Decides which tensors and weights get more bits than were asked for, because there they cost next to nothing."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from nncore.ir import Node, Value
from nncore.ops import Map, constant_of
from nncore.quantize.calibration import Calibration
from nncore.quantize.layers import accumulates, is_composite, is_curve, multiplies, operands_of, weights_of
from nncore.quantize.sites import GridSite, Width
from nncore.transform import cost
from nncore.transform.integer.fixed_point import STEEP
from nncore.transform.integer.linear import as_sum

_SMALL = 2**11
"""Elements."""
_SPARE_WORK = 0.01
"""The share of all multiplications that may take 16-bit operands for precision's sake."""
_COARSE = 28.0
"""Decibels. Only outliers leave as little at 8 bits."""
_SPARE_WEIGHTS = 1 / 32
"""The share of all weights that may keep 8 bits."""


PrecisionPlan: TypeAlias = Mapping[GridSite, Width]
"""A site that it lacks stays float, and so do the products that read that."""
Ladders: TypeAlias = Mapping[GridSite, Sequence[Width]]
"""The widths that each site may have, its usual one first."""


def usual_plan(calibration: Calibration, sites: Sequence[GridSite], bits: int, weight_bits: int) -> PrecisionPlan:
    wide, weights = set(sites) if bits == 16 else _wide_sites(calibration, sites), _weight_bits(sites, weight_bits)
    return {site: Width(16 if site in wide else 8, weights[site]) for site in sites}


def _weight_bits(sites: Sequence[GridSite], bits: int) -> dict[GridSite, int]:
    """The smallest layers, which are often the first and the last, lose most at 4 bits and save least."""
    counts = {site: sum(w.size for n, _ in site.readers if (w := weights_of(n)) is not None) for site in sites}
    spare, widths = sum(counts.values()) * _SPARE_WEIGHTS, {}
    for site in sorted(sites, key=counts.__getitem__):
        spare -= counts[site]
        widths[site] = 8 if spare >= 0 else bits
    return widths


def _wide_sites(calibration: Calibration, sites: Sequence[GridSite]) -> set[GridSite]:
    """16 bits go to recurrent cells, whose errors feed back, to PCM, and to what is small or sensitive."""
    wide = calibration.recurrent | _sound(calibration)
    sizes = {site: max(operator.index(value.type.size) for value in site.values) for site in sites}
    small = max(max(sizes.values(), default=0) // 16, _SMALL)
    tables = {site for site in sites if sum(array.size for array in site.constants) > _SMALL}  # would double in flash
    work = {site: sum(cost.macs(n) for n, _ in site.readers if multiplies(n)) for site in sites}
    spare = sum(work.values()) * _SPARE_WORK
    inner = [site for site in sites if not site.is_port and site not in wide and site not in tables]
    for site in sorted(filter(work.get, inner), key=work.__getitem__):
        if sizes[site] <= _SMALL and work[site] <= spare:
            spare -= work[site]
            wide.add(site)
    for site in reversed([site for site in inner if not work[site]]):
        readers = [node for node, _ in site.readers]
        fused = len(readers) == len(site.values) == 1 and _is_fused(site.values[0], readers[0])
        feeds_wide = bool(readers) and all(
            isinstance(node.op, Map) and calibration.site_of.get(node.output) in wide for node in readers
        )
        cheap = sizes[site] <= small or fused or feeds_wide
        if cheap or any(map(_magnifies, readers)) or calibration.rounding_snr(site, Width(8)) < _COARSE:
            wide.add(site)
    return wide


def _sound(calibration: Calibration) -> set[GridSite]:
    """16-bit PCM, and what linear filters make of it: a quiet sound is as weak in those as in the samples."""
    sound = {x for site in calibration.sites if calibration.recorded(site) for x in site.values}
    for node in calibration.graph if sound else ():
        if all(x in sound or constant_of(x) is not None for x in node.inputs) and not sound.isdisjoint(node.inputs):
            terms = as_sum(node.op.expression, operands_of(node)).terms if isinstance(node.op, Map) else ()
            if all(term.name == "argument" for term in terms) and not node.op.bodies:
                sound.update(node.outputs)
    return {calibration.site_of[x] for x in sound if x in calibration.site_of}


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

"""Estimates the cycles and the weight bytes of a plan on a target, without compiling it.

The figures are rough: they have to rank the ways to widen a model, of which there are too many to compile each.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import NamedTuple

from nncore.ir import Graph, Node, Value
from nncore.ops import Conv, Map, Repeat, Reshape, constant_of
from nncore.ops.scalar_table import TRANSCENDENTAL
from nncore.quantize.calibration import Calibration
from nncore.quantize.layers import ending_map, is_composite, is_curve, is_piecewise, multiplies, weights_of
from nncore.quantize.sites import GridSite, is_observable, observable_bodies
from nncore.quantize.widths import PrecisionPlan
from nncore.target import Target
from nncore.transform import cost
from nncore.transform.integer.selection import data_slots

_FLOAT = 32
_SOFT_FLOAT_FLAGS = {"-mfloat-abi=soft", "-mabi=ilp32", "-mabi=lp64"}
_WITH_FPU, _WITHOUT_FPU = 1.5, 40.0
"""Cycles of one operation on floats."""
_DEPTHWISE, _DENSE = 2.0, 1.1
"""Cycles of a product of integers, on general registers."""
_BYTE_TABLE, _HALFWORD_TABLE, _PIECEWISE, _COMPOSITE, _REQUANTIZATION = 4.0, 22.0, 18.0, 30.0, 5.0
"""Cycles for each element, on general registers."""
_STRETCHING = 0.75
"""What a curve takes more for each bit of an element, if it has a scale for each channel."""
_TRANSCENDENTAL_OPERATIONS = 15


class PlanCost(NamedTuple):
    cycles: float
    weight_bytes: float


class Prices:
    """Without a target, those of a scalar core with an FPU."""

    def __init__(self, calibration: Calibration, target: Target | None) -> None:
        self.target_name = target and target.name
        self._site_of = calibration.site_of
        self._lanes = target.isa.lanes if target else 1
        soft = target is not None and not _SOFT_FLOAT_FLAGS.isdisjoint(target.toolchain.flags)
        self._float = _WITHOUT_FPU if soft else _WITH_FPU
        dots = [each.operands[1] for each in (target.isa if target else ()) if each.name == "dot"]
        halfwords = 2 if "i16x2" in dots else 1
        self._products = {8: 4 if {"i8x4", "u8x4"} & set(dots) else halfwords, 16: halfwords}
        """In one lane of one instruction."""
        self._runs = dict(_runs(calibration.graph, 1))
        self._nodes: dict[GridSite, set[Node]] = {site: set() for site in calibration.sites}
        for node in self._runs:
            for site in filter(None, map(self._site_of.get, (*node.inputs, *node.outputs))):
                self._nodes[site].add(node)

    def total(self, plan: PrecisionPlan) -> PlanCost:
        return self._of(list(self._runs), plan)

    def around(self, site: GridSite, plan: PrecisionPlan) -> PlanCost:
        """Of the layers that write or read a site."""
        return self._of(list(self._nodes[site]), plan)

    def _of(self, nodes: list[Node], plan: PrecisionPlan) -> PlanCost:
        cycles = math.fsum(self._cycles(node, plan) * self._runs[node] for node in nodes)
        return PlanCost(cycles / self._lanes, math.fsum(self._weight_bytes(node, plan) for node in nodes))

    def _bits(self, value: Value, plan: PrecisionPlan) -> int:
        """0 for what has no site: an integer, a constant or an accumulator."""
        site = self._site_of.get(value)
        return 0 if site is None else plan[site].bits if site in plan else _FLOAT

    def _weight_bytes(self, node: Node, plan: PrecisionPlan) -> float:
        if (weights := weights_of(node)) is not None:
            width = plan.get(self._site_of[node.inputs[0]])
            return weights.size * (width.weight_bits if width else _FLOAT) / 8
        tables = [array for slot in data_slots(node) if (array := constant_of(node.inputs[slot])) is not None]
        return sum(array.size * self._bits(node.output, plan) / 8 for array in tables)

    def _cycles(self, node: Node, plan: PrecisionPlan) -> float:
        tensors = [(operator.index(x.type.size), self._bits(x, plan)) for x in (*node.inputs, *node.outputs)]
        if isinstance(node.op, Reshape) or is_observable(node.op) or not any(bits for _, bits in tensors):
            return 0
        read = max((bits for _, bits in tensors[: len(node.inputs)]), default=0)
        widest, elements = max(bits for _, bits in tensors), max(size for size, _ in tensors)
        traffic = sum(size * bits for size, bits in tensors) / 32
        if multiplies(node):
            return traffic + cost.macs(node) * self._product(node, read or 8)
        if data_slots(node):
            return 2 * traffic
        if widest == _FLOAT:
            return traffic + elements * self._in_floats(node)
        return traffic + elements * (self._in_integers(node, read) + self._stretching(node, plan))

    def _stretching(self, node: Node, plan: PrecisionPlan) -> float:
        widths = [plan[site] for x in (*node.inputs, *node.outputs) if (site := self._site_of.get(x)) and site in plan]
        return max([0, *(each.bits for each in widths if each.stretched)]) * _STRETCHING if is_curve(node) else 0

    def _product(self, node: Node, bits: int) -> float:
        depthwise = isinstance(node.op, Conv) and node.inputs[1].shape[-1] == 1 < node.op.groups
        if bits == _FLOAT:
            return self._float * (1.5 + depthwise)
        return _DEPTHWISE if depthwise else _DENSE / self._products[bits]

    def _in_floats(self, node: Node) -> float:
        if not isinstance(node.op, Map):
            return self._float * (_TRANSCENDENTAL_OPERATIONS if is_composite(node.op) else 1)
        steps = [part.name for part in node.op.expression.walk() if part.operands]
        conversions = 4
        return self._float * (
            conversions + sum(_TRANSCENDENTAL_OPERATIONS if x in TRANSCENDENTAL else 1 for x in steps)
        )

    @staticmethod
    def _in_integers(node: Node, read: int) -> float:
        if not isinstance(node.op, Map):
            return _COMPOSITE if is_composite(node.op) else 2
        if is_curve(node) or (read == 8 and len(node.inputs) == 1):
            return _BYTE_TABLE if read <= 8 else _PIECEWISE if is_piecewise(node) else _HALFWORD_TABLE
        if any(ending_map(x) is node for x in node.inputs):
            return _REQUANTIZATION
        return _REQUANTIZATION + 3 * sum(bool(part.operands) for part in node.op.expression.walk())


def _runs(graph: Graph, times: int) -> Iterator[tuple[Node, int]]:
    """Each node, and how often it runs at most."""
    for node in graph:
        yield node, times
        for body in observable_bodies(node.op):
            yield from _runs(body, times * operator.index(node.op.trips or 1) if isinstance(node.op, Repeat) else times)

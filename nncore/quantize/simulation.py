"""Tries many plans for the price of one compilation.

One float graph is compiled, in which a further input switches on the rounding of each site and of its readers' weights.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from nncore.ir import Array, Graph, Node, Port, Value
from nncore.ir.types import F32, I32, limits
from nncore.ops import Branch, Builder, Repeat, Scalar, constant_of
from nncore.ops.scalar import apply, select
from nncore.quantize.calibration import Calibration, Compile
from nncore.quantize.layers import weights_of
from nncore.quantize.sites import GridSite, Width, is_observable
from nncore.quantize.widths import Ladders, PrecisionPlan
from nncore.transform.integer.selection import data_slots

_IN_FLOAT = -1


class Simulation:
    """Of the plans in which each site has a width on its ladder, or none."""

    def __init__(self, calibration: Calibration, ladders: Ladders, compile_graph: Compile) -> None:
        self._ladders = ladders
        self._model = compile_graph(_Switched(calibration, ladders).graph())

    def run(self, plan: PrecisionPlan, samples: Iterable[Sequence[Array]]) -> Iterator[Sequence[Array]]:
        rungs = [ladder.index(plan[site]) if site in plan else _IN_FLOAT for site, ladder in self._ladders.items()]
        self._model.reset()
        return (self._model.run(*sample, np.array(rungs, I32)) for sample in samples)


class _Switched:
    def __init__(self, calibration: Calibration, ladders: Ladders) -> None:
        self._calibration, self._ladders = calibration, ladders
        self._rungs: dict[GridSite, Value] = {}

    def graph(self) -> Graph:
        b, source = Builder(), self._calibration.graph
        inputs = [b.graph.add_input(value.type, value.name) for value in source.inputs]
        rungs = b.input(None, I32, [len(self._ladders)])
        self._rungs = {site: b.reshape(b.pick(rungs, 0, index, 1), []) for index, site in enumerate(self._ladders)}
        outputs = self._copy(b, source, [self._rounded(b, *pair) for pair in zip(source.inputs, inputs, strict=True)])
        b.graph.interface = replace(source.interface, inputs=(*source.interface.inputs, Port("")), reload=None)
        return b.finish(*outputs)

    def _copy(self, b: Builder, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
        new = dict(zip(graph.inputs, inputs, strict=True))
        for node in graph:
            b.origin = node.origin
            for old, value in zip(node.outputs, self._node(b, node, [new[x] for x in node.inputs]), strict=True):
                new[old] = self._rounded(b, old, value)
        return [new[value] for value in graph.outputs]

    def _node(self, b: Builder, node: Node, inputs: Sequence[Value]) -> Sequence[Value]:
        op = node.op
        if isinstance(op, Branch):
            then, otherwise = op.sides(inputs)
            return b.branch(inputs[0], lambda b: self._copy(b, *then), lambda b: self._copy(b, *otherwise))
        if isinstance(op, Repeat) and is_observable(op):
            own = op.carried + op.scanned
            operands = inputs[: op.carried], inputs[op.carried : own]
            return b.repeat(
                lambda b, *rows: self._copy(b, op.body, [*rows, *inputs[own:]]), op.trips, *operands, op.conditional
            )
        results = b.node(op, *inputs).outputs
        if weights_of(node) is None:
            return results
        site, total = self._calibration.site_of[node.inputs[0]], results[0]
        for widths in _grouped(self._ladders.get(site, ()), lambda width: width._replace(bits=0)):
            rounded = self._calibration.rounded(node, widths[0])
            changed = b.apply("add", b.add(op, inputs[0], b.constant(rounded.real)), rounded.correction.astype(F32))
            total = self._at_widths(b, site, widths, changed, total)
        return [total]

    def _rounded(self, b: Builder, old: Value, value: Value) -> Value:
        calibration = self._calibration
        site = calibration.site_of.get(old)
        if site is None or not (old in site.sources or _picks_from_table(old)):
            return value
        # One map serves all widths: it looks up the step of each channel, and the ends, by the rung.
        ladder = self._ladders.get(site)
        if not ladder:
            return value
        grids, rung = [calibration.grid(site, width) for width in ladder], self._rungs[site]
        gains = [calibration.gains(site, width).get(old, np.ones(())) for width in ladder]
        steps = np.broadcast_arrays(*(grid.scale / gain for grid, gain in zip(grids, gains, strict=True)))
        step = b.take(b.constant(np.stack(steps), F32), rung, 0)
        ends = b.constant([np.array(limits(grid.dtype)) - grid.zero for grid in grids], F32)
        low, high = b.split(b.take(ends, rung, 0), 0, [1, 1])
        return b.map(_on_grid, value, step, b.reshape(low, []), b.reshape(high, []), rung)

    def _at_widths(self, b: Builder, site: GridSite, widths: Sequence[Width], changed: Value, exact: Value) -> Value:
        chosen = np.array([False, *(width in widths for width in self._ladders[site])])
        return b.map(select, b.map(lambda rung: (rung + 1).lookup(chosen), self._rungs[site]), changed, exact)


def _picks_from_table(value: Value) -> bool:
    node = value.producer
    return node is not None and any(constant_of(node.inputs[slot]) is not None for slot in data_slots(node))


def _grouped(widths: Iterable[Width], key: Callable[[Width], Width]) -> Iterator[list[Width]]:
    return (list(alike) for _, alike in itertools.groupby(sorted(widths, key=key), key))


def _on_grid(x: Scalar, step: Scalar, low: Scalar, high: Scalar, rung: Scalar) -> Scalar:
    return select(rung.eq(_IN_FLOAT), x, apply("round_even", (x / step).clamp(low, high)) * step)

"""Measures how much each site's rounding, on its own, harms the outputs.

One float graph is compiled, in which a further input switches on the errors of a single site.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nncore.integer import Grid
from nncore.ir import Array, Graph, Node, Port, Value
from nncore.ir.types import F32, I32, limits
from nncore.ops import Branch, Builder, Repeat
from nncore.ops.scalar import apply, select
from nncore.progress import tracked
from nncore.quantize.calibration import Calibration, Compile
from nncore.quantize.layers import weights_of
from nncore.quantize.quality import measure
from nncore.quantize.sites import Site, is_open
from nncore.quantize.widths import Plan, Width

_NONE = -1


def harms(
    calibration: Calibration, plan: Plan, samples: Sequence[Sequence[Array]], compile_graph: Compile
) -> dict[tuple[Site, Width], float]:
    """For each site at its width and each wider one: the outputs' relative error, its readers' weights included."""
    trials = [(site, width) for site in plan for width in plan[site].ladder]
    model = compile_graph(_Switched(calibration, plan, trials).graph())

    def outputs(trial: int) -> list[Sequence[Array]]:
        model.reset()
        return [model.run(*sample, np.array(trial, I32)) for sample in samples]

    exact, found = outputs(_NONE), {}
    for number, trial in tracked(enumerate(trials), len(trials), "Measuring each layer's share of the error"):
        found[trial] = sum(10 ** (-snr / 10) for snr in measure(exact, outputs(number), None).snr)
    return found


class _Switched:
    def __init__(self, calibration: Calibration, plan: Plan, trials: Sequence[tuple[Site, Width]]) -> None:
        self._calibration, self._plan = calibration, plan
        self._numbers = {trial: number for number, trial in enumerate(trials)}

    def graph(self) -> Graph:
        b, source = Builder(), self._calibration.graph
        inputs = [b.graph.add_input(value.type, value.name) for value in source.inputs]
        self._switch = b.input(None, I32, ())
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
            split = 1 + len(op.then.inputs)
            return b.branch(
                inputs[0],
                lambda b: self._copy(b, op.then, inputs[1:split]),
                lambda b: self._copy(b, op.otherwise, inputs[split:]),
            )
        if isinstance(op, Repeat) and is_open(op):
            own = op.carried + op.scanned
            operands = inputs[: op.carried], inputs[op.carried : own]
            return b.repeat(
                lambda b, *rows: self._copy(b, op.body, [*rows, *inputs[own:]]), op.trips, *operands, op.conditional
            )
        results = b.node(op, *inputs).outputs
        if weights_of(node) is None:
            return results
        site, total = self._calibration.site_of[node.inputs[0]], results[0]
        for _, alike in itertools.groupby(self._plan[site].ladder, lambda width: width.weight_bits):
            widths = list(alike)
            rounded = self._calibration.rounded(node, widths[0])
            changed = b.apply("add", b.add(op, inputs[0], b.constant(rounded.real)), rounded.correction.astype(F32))
            total = self._in_trials(b, site, widths, changed, total)
        return [total]

    def _rounded(self, b: Builder, old: Value, value: Value) -> Value:
        calibration = self._calibration
        site = calibration.site_of.get(old)
        if site is None or old not in site.sources:
            return value
        for bits, alike in itertools.groupby(self._plan[site].ladder, lambda width: width.bits):
            grid = calibration.grid(site, bits)
            changed = _on_grid(b, value, grid, calibration.gains(site, bits).get(old, 1))
            value = self._in_trials(b, site, list(alike), changed, value)
        return value

    def _in_trials(self, b: Builder, site: Site, widths: Sequence[Width], changed: Value, exact: Value) -> Value:
        first, last = self._numbers[site, widths[0]], self._numbers[site, widths[-1]]
        return b.map(lambda n, *choices: select((n >= first) & (n <= last), *choices), self._switch, changed, exact)


def _on_grid(b: Builder, x: Value, grid: Grid, gain: Array | int) -> Value:
    low, high = (int(limit - grid.zero) for limit in limits(grid.dtype))
    steps = np.asarray(grid.scale / gain, F32)
    return b.map(lambda x, step: apply("round_even", (x / step).clamp(low, high)) * step, x, steps)

"""Writes the grids and the rounded weights into the float graph, as `Quantize` and `Dequantize` marks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nncore.ir import Array, Graph, Node, Value
from nncore.ir.types import F32, I32, dtype_named
from nncore.ops import Builder, Conv, Map, ReadState, Variable, WriteState, constant_of
from nncore.quantize.calibration import Calibration
from nncore.quantize.layers import accumulates, clamped, is_curve, operands_of, weights_of
from nncore.quantize.sites import Width, is_observable
from nncore.quantize.widths import PrecisionPlan
from nncore.transform.integer import Dequantize, Grid, Quantize
from nncore.transform.integer.linear import without_clamps
from nncore.transform.integer.pending import Pending, as_operand
from nncore.transform.integer.selection import data_slots


class Marking:
    def __init__(self, calibration: Calibration, plan: PrecisionPlan) -> None:
        self.calibration, self._plan = calibration, plan
        self.source = calibration.graph
        self.stored: dict[Value, Value] = {}
        """In the graph that was made last: the integers of each value that has a grid, and else its floats."""
        self._variables: dict[Variable, Variable] = {}
        self.gains = {value: gain for site in plan for value, gain in calibration.gains(site, plan[site]).items()}

    def grid(self, item: Any) -> Grid | None:
        site = self.calibration.site_of.get(item)
        return self.calibration.grid(site, self._plan[site]) if site and site in self._plan else None

    def port_grid(self, value: Value) -> Grid | None:
        """With integer ports: the grid on which an input is taken, or an output is given."""
        return None if self._is_float_input(value) else self.grid(value)

    def _is_float_input(self, value: Value) -> bool:
        return value.producer is None and value in self.gains

    def is_computed(self, value: Value) -> bool:
        """Whether the value is the float result of a layer, and not an accumulator or a moved copy."""
        site = self.calibration.site_of.get(value)
        return site is not None and (value in site.sources or bool(value.op.bodies))

    def graph(self, integer_ports: bool = False) -> Graph:
        source = self.source
        graph = self._marked(source, integer_ports)

        def described(ports: Sequence[Any], values: Sequence[Value]) -> tuple[Any, ...]:
            grids = (self.port_grid(value) if integer_ports else None for value in values)
            pairs = zip(ports, grids, strict=False)
            return tuple(replace(p, scale=float(g.scale), zero_point=int(g.zero)) if g else p for p, g in pairs)

        inputs, outputs = (
            described(source.interface.inputs, source.inputs),
            described(source.interface.outputs, source.outputs),
        )
        graph.interface = replace(source.interface, inputs=inputs, outputs=outputs, reload=None)
        return graph

    def _marked(self, graph: Graph, integer_ports: bool, results: Sequence[Value] | None = None) -> Graph:
        """`results` are the values outside, whose grids a body's outputs must lie on."""
        b, new = Builder(), self.stored

        def define(old: Value, value: Value) -> None:
            grid = self.grid(old)
            new[old] = b.add(Quantize(grid), value) if grid and value.dtype == F32 else value
            new[old].name = old.name

        def real(old: Value) -> Value:
            grid = self.grid(old)
            return b.add(Dequantize(grid), new[old]) if grid else new[old]

        def stored(old: Value, place: Any) -> Value:
            grid, array = self.grid(place), constant_of(old)
            return b.constant(grid.quantize(array)) if grid and array is not None else new[old]

        for value in graph.inputs:
            grid = self.port_grid(value) if integer_ports else None
            given = b.input(value.name, grid.dtype if grid else value.dtype, value.shape)
            define(
                value, b.apply("mul", given, self.gains[value].astype(F32)) if self._is_float_input(value) else given
            )
        for node in graph:
            b.origin, op = node.origin, node.op
            if isinstance(op, ReadState | WriteState):
                made = b.node(
                    type(op)(self._variable(op.variable)), *(stored(x, op.variable) for x in node.inputs)
                ).outputs
            elif is_observable(op):
                places = [*node.inputs, *(value for body in op.bodies for value in body.inputs)]
                places = places[: 2 * len(node.inputs) - len(places)] + places[len(node.inputs) :]
                op = op.with_bodies(lambda body, node=node: self._marked(body, True, node.outputs))
                made = b.node(op, *map(stored, node.inputs, places)).outputs
            elif weights_of(node) is not None:
                made = (self._layer(b, node, real(node.inputs[0])),)
            elif node.inputs and weights_of(node.inputs[0].producer) is not None:
                made = (new[node.inputs[0]],)  # the map that ends a layer was built with it
            elif isinstance(op, Map):
                made = (self._map(b, node, [self._in_floats(b, x, real(x), node) for x in node.inputs]),)
            else:
                inputs = [real(value) for value in node.inputs]
                for slot in data_slots(node):
                    if constant_of(node.inputs[slot]) is not None and (grid := self.grid(node.output)):
                        inputs[slot] = b.add(Dequantize(grid), stored(node.inputs[slot], node.output))
                made = b.node(op, *inputs).outputs
            for old, value in zip(node.outputs, made, strict=True):
                define(old, value)
        if integer_ports:
            return b.finish(*map(stored, graph.outputs, results or graph.outputs))
        return b.finish(*map(real, graph.outputs))

    def _variable(self, variable: Variable) -> Variable:
        if variable not in self._variables:
            grid = self.grid(variable)
            self._variables[variable] = replace(variable, initial=grid.quantize(variable.initial)) if grid else variable
        return self._variables[variable]

    def _in_floats(self, b: Builder, old: Value, value: Value, reader: Node) -> Value:
        """Lowering would fuse a float tensor between two grids into 15-bit products, unless it meets an infinity."""
        site = self.calibration.site_of.get(old)
        if site is None or site in self._plan or self.grid(reader.output) is None:
            return value
        may_fuse = any(isinstance(x.op, Map) or accumulates(x.producer) for x in site.sources)
        return b.map(lambda x: x.min(np.inf), value) if may_fuse else value

    def _layer(self, b: Builder, node: Node, x: Value) -> Value:
        """A product and its ending map, with the gains of both sides in its weights."""
        ending, rank = node.output.uses[0][0], node.output.rank
        _, low, high = without_clamps(ending.op.expression)
        gain, bias = self.gains.get(ending.output, np.ones(1)).ravel(), ending.inputs[1].op.array.ravel()
        by_channel = (-1, *[1] * (rank - 1)) if isinstance(node.op, Conv) else (*[1] * (rank - 1), -1)
        x_grid = self.grid(node.inputs[0])
        if x_grid is None:
            w = b.constant(node.inputs[1].op.array * gain.reshape(by_channel), F32)
            biases = b.constant(bias * gain, F32)
        else:
            width = self._plan[self.calibration.site_of[node.inputs[0]]]
            rounded = self.calibration.rounded(node, width)
            dtype, scale = dtype_named(f"int{width.weight_bits}"), (rounded.scale * gain).astype(F32)
            w = b.add(Dequantize(Grid.of(dtype, scale.reshape(by_channel))), b.constant(rounded.steps, dtype))
            grid = Grid.of(I32, (x_grid.scale * scale).reshape(*[1] * (rank - 1), -1))
            whole = np.rint((bias + rounded.correction) * gain / grid.scale.ravel()).reshape(*[1] * (rank - 1), -1)
            biases = b.add(Dequantize(grid), b.constant(whole, I32))
        return b.map(lambda total, bias: clamped(total + bias, low, high), b.add(node.op, x, w), biases)

    def _map(self, b: Builder, node: Node, inputs: Sequence[Value]) -> Value:
        if not any(value in self.gains for value in (*node.inputs, node.output)):
            return b.add(node.op, *inputs)
        if is_curve(node) and not any(x in self.gains for x in node.inputs):
            site = self.calibration.site_of[node.output]
            if site not in self._plan or not self._plan[site].stretched:
                return b.add(node.op, *inputs)
            if self._plan[site].bits == 8:
                fine = self.calibration.grid(site, Width(16))
                curve = b.add(Dequantize(fine), b.add(Quantize(fine), b.add(node.op, *inputs)))
                return b.apply("mul", curve, self.gains[node.output].astype(F32))
        operands: list[Value | Array] = []
        arguments = []
        for old, operand, value in zip(node.inputs, operands_of(node), inputs, strict=True):
            part = as_operand(value if operand is old else operand, operands)
            arguments.append(
                part * as_operand((1 / self.gains[old]).astype(F32), operands) if old in self.gains else part
            )
        rest, low, high = without_clamps(node.op.expression.substitute(arguments))
        if node.output in self.gains:
            rest = rest * as_operand(self.gains[node.output].astype(F32), operands)
        return Pending(clamped(rest, low, high), tuple(operands), node.output.shape).computed(b)

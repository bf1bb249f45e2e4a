"""Rewrites a float graph with `Quantize` and `Dequantize` marks so that it computes on the integers between them.

A dequantised tensor is not computed. It stays pending while elementwise ops build on it, and ends as one `Map` from
integers to integers. Products, sums and composites take the integers and leave a pending result of their own.
"""

from __future__ import annotations

from collections.abc import Callable

from nncore.ir import Array, Graph, Node, Value
from nncore.ir.types import F32, I32, bits, limits
from nncore.ops import (
    Builder,
    ByOp,
    Map,
    Op,
    Pad,
    Repeat,
)
from nncore.ops.control import nodes_within
from nncore.transform.integer.marks import Dequantize, Grid, Quantize
from nncore.transform.integer.pending import Pending
from nncore.transform.integer.requantization import quantized, requantize
from nncore.transform.integer.selection import data_slots, on_integers

RULES: ByOp[Callable[[IntegerLowering, Node], Value | Pending | None]] = ByOp()


def lower(graph: Graph, fixed_point: bool = False) -> Graph:
    """A graph without marks.

    By default the scales are applied in float32, as the marks say. With `fixed_point` they become integer multipliers
    and tables, which need no FPU; a result that lies next to a tie may then round the other way.
    """
    return IntegerLowering(graph, fixed_point).run() if _has_marks(graph) else graph


def _has_marks(graph: Graph) -> bool:
    return any(isinstance(node.op, Quantize | Dequantize) for node in nodes_within(graph))


class IntegerLowering:
    def __init__(self, graph: Graph, fixed_point: bool) -> None:
        self.old, self.fixed_point, self.b = graph, fixed_point, Builder()
        self.values: dict[Value, Value] = {}
        self.pending: dict[Value, Pending] = {}
        self.bounds: dict[Value, float] = {}
        self.ends_quantized: set[Value] = set()
        """Values that reach nothing but `Quantize`, through maps and selections."""
        self.next_grid: dict[Value, Grid] = {}
        """For values that reach nothing but one grid, through selections alone."""
        for node in reversed(graph):
            for value in node.outputs:
                self._look_ahead(value)

    def _look_ahead(self, value: Value) -> None:
        grids, ends = [], True
        for user, slot in value.uses:
            selects = slot in data_slots(user)
            marked = isinstance(user.op, Quantize)
            ends &= marked or ((selects or isinstance(user.op, Map)) and user.output in self.ends_quantized)
            grids.append(user.op.grid if marked else self.next_grid.get(user.output) if selects else None)
        if ends and grids:
            self.ends_quantized.add(value)
            if grids[0] and grids[0].is_uniform and all(grid and grid.same(grids[0]) for grid in grids):
                self.next_grid[value] = grids[0]

    def run(self) -> Graph:
        for value in self.old.inputs:
            self._define(value, self.b.graph.add_input(value.type))
        for node in self.old:
            self.b.origin = node.origin
            ranked, marked = node.is_ranked, isinstance(node.op, Quantize | Dequantize)
            result: Value | Pending | None = None
            if marked and not ranked:
                result = self._spelled(node)
            elif marked or (ranked and self._starts_from_integers(node)):
                rule = RULES.get(node.op)
                result = (rule(self, node) if rule else None) or _selection(self, node)
            if isinstance(result, Pending):
                self.pending[node.output] = result
            elif result is not None:
                self._define(node.output, result)
            else:
                op = self._with_lowered_bodies(node) if node.op.bodies else node.op
                copy = self.b.graph.add_copy(node, [self.real(value) for value in node.inputs], op=op)
                for old, new in zip(node.outputs, copy.outputs, strict=True):
                    self._define(old, new)
        self.b.graph.interface = self.old.interface
        return self.b.finish(*[self.real(value) for value in self.old.outputs])

    def _starts_from_integers(self, node: Node) -> bool:
        converts = self.fixed_point and isinstance(node.op, Map) and node.output.dtype == F32
        return (converts and node.output in self.ends_quantized) or not self.pending.keys().isdisjoint(node.inputs)

    def _with_lowered_bodies(self, node: Node) -> Op:
        """Constants that lie on a grid are dequantised inside each body, where a product may take them as they are."""
        parameters = [value for body in node.op.bodies for value in body.inputs]
        fixed = node.op.carried + node.op.scanned if isinstance(node.op, Repeat) else 0
        operands = dict(zip(parameters[fixed:], node.inputs[len(node.inputs) - len(parameters) + fixed :], strict=True))

        def lowered(body: Graph) -> Graph:
            inner = Builder(origin=node.origin)
            arguments = [inner.graph.add_input(value.type, value.name) for value in body.inputs]
            for slot, value in enumerate(body.inputs):
                stored = self.stored(operands[value]) if value in operands else None
                if stored and (known := self.b.known(stored[0])) is not None:
                    arguments[slot] = inner.add(Dequantize(stored[1]), inner.constant(known))
            return lower(inner.finish(*inner.graph.inline(body, arguments)), self.fixed_point)

        return node.op.with_bodies(lowered)

    def _define(self, old: Value, new: Value) -> None:
        self.values[old] = new
        if new.name is None:
            new.name, new.declared = old.name, old.declared

    def _spelled(self, node: Node) -> Value:
        grid, x = node.op.grid, self.real(node.inputs[0])
        if isinstance(node.op, Dequantize):
            return self.b.map(lambda x, zero, scale: (x.cast(F32) - zero) * scale, x, grid.zero.astype(F32), grid.scale)
        return self._quantized_floats(x, grid)

    def _quantized_floats(self, x: Value, grid: Grid) -> Value:
        known = self.b.known(x)
        if known is not None and known.dtype != object:
            return self.b.constant(grid.quantize(known))
        return self.b.map(lambda *operands: quantized(*operands, grid.dtype), x, grid.scale, grid.zero.astype(I32))  # type: ignore[call-arg]

    def real(self, value: Value) -> Value:
        """The value itself, computed in floats if it has been pending."""
        if value not in self.values:
            assert value.producer is not None
            origin, self.b.origin = self.b.origin, value.producer.origin
            self._define(value, self.pending[value].computed(self.b))
            self.b.origin = origin
        return self.values[value]

    def quantized(self, value: Value, grid: Grid) -> Value:
        pending = self.pending.get(value)
        if pending is not None and pending.moves and not grid.is_uniform:
            pending = pending.settled(self.b, value.shape)
        if pending is None:
            return self._quantized_floats(self.real(value), grid)
        return requantize(self.b, pending, grid, self.bound, self.fixed_point)

    def settled(self, value: Value) -> Pending | None:
        pending = self.pending.get(value)
        settled = pending.settled(self.b, value.shape) if pending else None
        if pending and settled:
            self.bounds |= {new: self.bound(old) for old, new in zip(pending.values, settled.values, strict=True)}
            self.pending[value] = settled
        return settled

    def stored(self, value: Value) -> tuple[Value, Grid] | None:
        pending = self.settled(value)
        return pending.stored() if pending else None

    def constant(self, value: Value) -> Array | None:
        """The contents of a value that is known, unless it is a sizeable tensor that its grid keeps small."""
        pending = self.pending.get(value)
        if pending is not None:
            small = all(bits(x.dtype) <= 16 for x in pending.values) and sum(size != 1 for size in value.shape) > 1
            if small or any(self.b.known(x) is None for x in pending.values):
                return None
        array = self.b.known(self.real(value))
        return None if array is None or array.dtype == object else array

    def bound(self, value: Value) -> float:
        return self.bounds.get(value) or float(max(map(abs, limits(value.dtype))))

    def summed(self, total: Value, bound: float, scale: object, zero: object = 0) -> Pending:
        self.bounds[total] = bound
        return Pending.on_grid(total, scale, zero)


def _selection(state: IntegerLowering, node: Node) -> Pending | None:
    """An op that only picks elements gives the same on the integers: on their own grid, or else on the next."""
    slots = data_slots(node)
    if not slots or node.output.dtype != F32:
        return None
    stored = [state.stored(node.inputs[slot]) for slot in slots]
    grid = stored[0][1] if stored[0] else None
    usable = grid is not None and grid.is_uniform and grid.scale > 0 and all(x and x[1].same(grid) for x in stored)
    if grid and usable and isinstance(node.op, Pad):
        usable = grid.dequantize(grid.quantize(node.op.fill.value)) == node.op.fill.value
    if grid and usable:
        data = {slot: x[0] for slot, x in zip(slots, stored, strict=True) if x}
    elif grid := state.next_grid.get(node.output):
        data = {slot: state.quantized(node.inputs[slot], grid) for slot in slots}
    else:
        return None
    operands = [data[slot] if slot in data else state.real(x) for slot, x in enumerate(node.inputs)]
    return Pending.on_grid(on_integers(state.b, node.op, operands, grid), grid.scale, grid.zero)

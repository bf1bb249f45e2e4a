"""Rewrites a float graph with `Quantize` and `Dequantize` marks so that it computes on the integers between them.

A dequantised tensor is not computed. It stays pending while elementwise ops build on it, and ends as one `Map` from
integers to integers. Products, sums and composites take the integers and leave a pending result of their own.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from nncore.integer import products
from nncore.integer.composites import COMPOSITES, LONGEST_ROW
from nncore.integer.fixed_point import FixedPoint, NeedsFloat
from nncore.integer.marks import Dequantize, Grid, Quantize
from nncore.integer.pending import Pending, composed
from nncore.integer.requantization import quantized, requantize
from nncore.integer.selection import data_slots, on_integers
from nncore.ir import Array, Graph, Node, Value
from nncore.ir.dims import product
from nncore.ir.types import BOOL, F32, I32, I64, bits, is_float, limits
from nncore.ops import (
    Builder,
    ByOp,
    Call,
    Conv,
    Cumulate,
    Gather,
    Map,
    MatMul,
    Op,
    Pad,
    Pool,
    Reduce,
    Repeat,
    Reshape,
    Scatter,
    Sort,
    View,
    Window,
)
from nncore.ops.scalar import argument

_MOST_TENSORS = 8
"""That one pending expression may keep alive."""
_rules: ByOp[Callable[[_Lowering, Node], Value | Pending | None]] = ByOp()


def lower(graph: Graph, fixed_point: bool = False) -> Graph:
    """A graph without marks.

    By default the scales are applied in float32, as the marks say. With `fixed_point` they become integer multipliers
    and tables, which need no FPU; a result that lies next to a tie may then round the other way.
    """
    return _Lowering(graph, fixed_point).run() if _has_marks(graph) else graph


def _has_marks(graph: Graph) -> bool:
    return any(isinstance(node.op, Quantize | Dequantize) or any(map(_has_marks, node.op.bodies)) for node in graph)


class _Lowering:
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
            ranked = all(value.type.dims is not None for value in (*node.inputs, *node.outputs))
            marked = isinstance(node.op, Quantize | Dequantize)
            result: Value | Pending | None = None
            if marked and not ranked:
                result = self._spelled(node)
            elif marked or (ranked and self._starts_from_integers(node)):
                rule = _rules.get(node.op)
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
        converts = isinstance(node.op, Map) and node.output.dtype == F32 and node.output in self.ends_quantized
        return (converts and self.fixed_point) or any(value in self.pending for value in node.inputs)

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

    def terms(self, x: Value, grid: Grid, count: int) -> tuple[Value, float]:
        """The steps from the zero point, in a type that holds a sum of `count`; and a bound on that sum."""
        bound = products.reach(grid) * count
        return self.b.map(lambda x: x.cast(I32 if bound < 2**30 else I64) - int(grid.zero), x), bound

    def summed(self, total: Value, bound: float, scale: object, zero: object = 0) -> Pending:
        self.bounds[total] = bound
        return Pending.on_grid(total, scale, zero)


def _is_plain(x: Value, grid: Grid) -> bool:
    return grid.is_uniform and bits(x.dtype) <= 16


@_rules.on(Dequantize)
def _dequantize(self: _Lowering, node: Node) -> Pending:
    return Pending.on_grid(self.real(node.inputs[0]), node.op.grid.scale, node.op.grid.zero)


@_rules.on(Quantize)
def _quantize(self: _Lowering, node: Node) -> Value:
    source = node.inputs[0].producer
    if source is not None and node.inputs[0] in self.pending:
        self.b.origin = source.origin
    return self.quantized(node.inputs[0], node.op.grid)


@_rules.on(Map)
def _map(self: _Lowering, node: Node) -> Pending | Value | None:
    result, constants = node.output, {value: self.constant(value) for value in node.inputs}
    variable = [value for value, array in constants.items() if array is None]
    if not variable:
        return None
    first, moved = self.pending.get(variable[0]), None
    if first is not None and first.moves and len(variable) == 1 and variable[0].shape == result.shape:
        # Keep the moves behind the map, so that the map stays next to the product before them.
        parts = [first if x is None else first.before_moves(x, result.shape) for x in map(constants.get, node.inputs)]
        if all(part is not None for part in parts):
            moved = dataclasses.replace(composed(node.op.expression, parts, first.shape), moves=first.moves)  # type: ignore[arg-type]
    if moved is None:
        sources = {x: self.settled(x) or (None if is_float(x.dtype) else self.real(x)) for x in variable}
        if None in sources.values():
            return None
        moved = composed(node.op.expression, [sources.get(x, constants[x]) for x in node.inputs], result.shape)  # type: ignore[misc]
    if result in self.ends_quantized and result.dtype == BOOL:
        return moved
    if self.fixed_point and not is_float(result.dtype):
        with suppress(NeedsFloat):
            fixed = FixedPoint(moved, self.bound)
            return moved.computed(self.b, fixed.without_floats(moved.expression), fixed.operands)
    shared = result.use_count > 1 and result not in self.ends_quantized
    if result.dtype != F32 or shared or len(moved.values) > _MOST_TENSORS:
        return moved.computed(self.b)
    return moved


@_rules.on(View, Reshape)
def _move(self: _Lowering, node: Node) -> Pending | None:
    (x,) = node.inputs
    pending = self.pending[node.output] = self.pending[x].then(node.op, x.shape)
    if len(pending.values) == 1 and bits(pending.values[0].dtype) <= 16:
        return self.settled(node.output) or pending
    return pending


@_rules.on(Conv, MatMul)
def _product(self: _Lowering, node: Node) -> Pending | Value | None:
    x, w = map(self.stored, node.inputs)
    if node.op.x_zero or node.op.w_zero or w is None:
        return None
    result = products.integer_product(self.b, node.op, x, w) if x else None
    if result is None:
        return products.small_weights(self.b, node.op, self.real(node.inputs[0]), w)
    self.bounds[result[0].values[0]] = result[1]
    return result[0]


@_rules.on(Pool, Reduce)
def _sum(self: _Lowering, node: Node) -> Pending | None:
    op, stored = node.op, self.stored(node.inputs[0])
    if op.how != "add" or op.dtype != F32 or stored is None or not _is_plain(*stored):
        return None
    x, grid = stored
    count = products.summed_count(op, x)
    counts: Any = count
    if not isinstance(count, int):
        return None
    if isinstance(op, Pool) and grid.zero and any(window.before != 0 or window.after != 0 for window in op.windows):
        shape = [1 if window == Window() else size for window, size in zip(op.windows, x.shape, strict=True)]
        if not all(isinstance(size, int) for size in shape):
            return None
        counts = op.reference(np.ones(shape, F32))
    bound = self.bound(x) * count
    total = self.b.add(dataclasses.replace(op, dtype=I32 if bound < 2**30 else I64), x)
    return self.summed(total, bound, grid.scale, counts * grid.zero)


@_rules.on(Cumulate)
def _running_sum(self: _Lowering, node: Node) -> Pending | None:
    op, stored = node.op, self.stored(node.inputs[0])
    count = node.output.shape[op.axis]
    if (
        op.how != "add"
        or not self.fixed_point
        or stored is None
        or not _is_plain(*stored)
        or not isinstance(count, int)
    ):
        return None
    terms, bound = self.terms(*stored, count)
    return self.summed(self.b.add(op, terms), bound, stored[1].scale)


@_rules.on(Scatter)
def _scatter_sum(self: _Lowering, node: Node) -> Pending | None:
    (base, indices, updates), op = node.inputs, node.op
    stored, count = self.stored(updates), updates.shape[op.axis]
    if (
        op.how != "add"
        or not self.fixed_point
        or stored is None
        or not _is_plain(*stored)
        or not isinstance(count, int)
    ):
        return None
    start = self.settled(base) or self.constant(base)
    if start is None:
        return None
    terms, bound = self.terms(*stored, count)
    total = self.b.add(op, self.b.full(base.shape, 0, terms.dtype), self.real(indices), terms)
    return composed(
        argument(0, F32) + argument(1, F32), [self.summed(total, bound, stored[1].scale), start], base.shape
    )


@_rules.on(Sort)
def _sort(self: _Lowering, node: Node) -> Value | None:
    stored = self.stored(node.inputs[0])
    if stored is None or not stored[1].is_uniform or stored[1].scale <= 0:
        return None
    return self.b.sort(stored[0], node.op.axis, node.op.descending, node.op.count)


@_rules.on(Call)
def _composite(self: _Lowering, node: Node) -> Pending | None:
    integer, attributes = COMPOSITES.get(node.op.name), dict(node.op.attributes)
    if integer is None or len(node.inputs) != 1 or node.output not in self.ends_quantized:
        return None
    stored = self.stored(node.inputs[0])
    if stored is None or not _is_plain(*stored) or stored[1].scale <= 0:
        return None
    row = product(stored[0].shape[axis] for axis in attributes.get("axes") or [attributes.get("axis", 0)])
    if not isinstance(row, int) or not 0 < row <= LONGEST_ROW:
        return None
    fine = integer(self.b, *stored, **attributes)
    return self.summed(fine.stored, fine.bound, fine.scale)


@_rules.on(Gather)
def _gather(self: _Lowering, node: Node) -> Value | None:
    """Looks up the rows of a table together with their own scales."""
    x, indices = node.inputs
    stored = self.stored(x)
    if stored is None or stored[1].is_uniform:
        return None
    arrays = (self.b.with_rank(self.b.constant(array, F32), x.rank) for array in (stored[1].zero, stored[1].scale))
    axis, where = node.op.axis, self.real(indices)
    operands = [part if part.shape[axis] == 1 else self.b.add(node.op, part, where) for part in arrays]
    rows = self.b.add(node.op, stored[0], where)
    return self.b.map(lambda x, zero, scale: (x.cast(F32) - zero) * scale, rows, *operands)


def _selection(self: _Lowering, node: Node) -> Pending | None:
    """An op that only picks elements gives the same on the integers: on their own grid, or else on the next."""
    slots = data_slots(node)
    if not slots or node.output.dtype != F32:
        return None
    stored = [self.stored(node.inputs[slot]) for slot in slots]
    grid = stored[0][1] if stored[0] else None
    usable = grid is not None and grid.is_uniform and grid.scale > 0 and all(x and x[1].same(grid) for x in stored)
    if grid and usable and isinstance(node.op, Pad):
        usable = grid.dequantize(grid.quantize(node.op.fill.value)) == node.op.fill.value
    if grid and usable:
        data = {slot: x[0] for slot, x in zip(slots, stored, strict=True) if x}
    elif grid := self.next_grid.get(node.output):
        data = {slot: self.quantized(node.inputs[slot], grid) for slot in slots}
    else:
        return None
    operands = [data[slot] if slot in data else self.real(x) for slot, x in enumerate(node.inputs)]
    return Pending.on_grid(on_integers(self.b, node.op, operands, grid), grid.scale, grid.zero)

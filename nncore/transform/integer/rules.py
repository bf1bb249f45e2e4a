"""What each op makes of operands that are pending. None: the op is computed in floats."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from nncore.errors import CannotStayOpen
from nncore.ir import Dim, DType, Node, Value
from nncore.ir.dims import bounds, limited_symbols, product
from nncore.ir.types import BOOL, F32, I32, I64, bits, is_float
from nncore.ops import (
    Call,
    Conv,
    Cumulate,
    Gather,
    Map,
    MatMul,
    Pool,
    Reduce,
    Reshape,
    Scatter,
    Sort,
    View,
    Window,
)
from nncore.ops.scalar import argument
from nncore.transform.integer import products
from nncore.transform.integer.composites import COMPOSITES, LONGEST_ROW, softmax
from nncore.transform.integer.fixed_point import FixedPoint, NeedsFloat
from nncore.transform.integer.lowering import RULES, IntegerLowering
from nncore.transform.integer.marks import Dequantize, Grid, Quantize
from nncore.transform.integer.pending import Pending, composed

_MOST_TENSORS = 8
"""That one pending expression may keep alive."""


def _is_plain(x: Value, grid: Grid) -> bool:
    return grid.is_uniform and bits(x.dtype) <= 16


@RULES.on(Dequantize)
def _dequantize(state: IntegerLowering, node: Node) -> Pending:
    return Pending.on_grid(state.real(node.inputs[0]), node.op.grid.scale, node.op.grid.zero)


@RULES.on(Quantize)
def _quantize(state: IntegerLowering, node: Node) -> Value:
    source = node.inputs[0].producer
    if source is not None and node.inputs[0] in state.pending:
        state.b.origin = source.origin
    return state.quantized(node.inputs[0], node.op.grid)


@RULES.on(Map)
def _map(state: IntegerLowering, node: Node) -> Pending | Value | None:
    result, constants = node.output, {value: state.constant(value) for value in node.inputs}
    variable = [value for value, array in constants.items() if array is None]
    if not variable:
        return None
    first, moved = state.pending.get(variable[0]), None
    if first is not None and first.moves and len(variable) == 1 and variable[0].shape == result.shape:
        # Keep the moves behind the map, so that the map stays next to the product before them.
        parts = [first if x is None else first.before_moves(x, result.shape) for x in map(constants.get, node.inputs)]
        if all(part is not None for part in parts):
            moved = dataclasses.replace(composed(node.op.expression, parts, first.shape), moves=first.moves)  # type: ignore[arg-type]
    if moved is None:
        sources = {x: state.settled(x) or (None if is_float(x.dtype) else state.real(x)) for x in variable}
        if None in sources.values():
            return None
        moved = composed(node.op.expression, [sources.get(x, constants[x]) for x in node.inputs], result.shape)  # type: ignore[misc]
    if result in state.ends_quantized and result.dtype == BOOL:
        return moved
    if state.fixed_point and not is_float(result.dtype):
        with suppress(NeedsFloat):
            fixed = FixedPoint(moved, state.bound)
            return moved.computed(state.b, fixed.without_floats(moved.expression), fixed.operands)
    shared = result.use_count > 1 and result not in state.ends_quantized
    if result.dtype != F32 or shared or len(moved.values) > _MOST_TENSORS:
        return moved.computed(state.b)
    return moved


@RULES.on(View, Reshape)
def _move(state: IntegerLowering, node: Node) -> Pending | None:
    (x,) = node.inputs
    pending = state.pending[node.output] = state.pending[x].then(node.op, x.shape)
    if len(pending.values) == 1 and bits(pending.values[0].dtype) <= 16:
        return state.settled(node.output) or pending
    return pending


@RULES.on(Conv, MatMul)
def _product(state: IntegerLowering, node: Node) -> Pending | Value | None:
    x, w = map(state.stored, node.inputs)
    if node.op.x_zero or node.op.w_zero or w is None:
        return None
    result = products.integer_product(state.b, node.op, x, w) if x else None
    if result is None:
        return products.small_weights(state.b, node.op, state.real(node.inputs[0]), w)
    state.bounds[result[0].values[0]] = result[1]
    return result[0]


@RULES.on(Pool, Reduce)
def _sum(state: IntegerLowering, node: Node) -> Pending | None:
    op, stored = node.op, state.stored(node.inputs[0])
    if op.how != "add" or op.dtype != F32 or stored is None or not _is_plain(*stored):
        return None
    x, grid = stored
    count = products.summed_count(op, x)
    counts: Any = count
    if not _are_fixed([count]):
        return None
    if isinstance(op, Pool) and grid.zero and any(window.before != 0 or window.after != 0 for window in op.windows):
        shape = [1 if window == Window() else size for window, size in zip(op.windows, x.shape, strict=True)]
        if not _are_fixed(shape):
            return None
        counts = op.reference(np.ones(shape, F32))
    bound = state.bound(x) * int(count)
    total = state.b.add(dataclasses.replace(op, dtype=I32 if bound < 2**30 else I64), x)
    return state.summed(total, bound, grid.scale, counts * grid.zero)


def _are_fixed(sizes: Sequence[Dim], what: str = "sum or average") -> bool:
    """A sum in floats would not always round as the model does at a fixed shape, so a length is refused."""
    if lengths := limited_symbols(sizes):
        raise CannotStayOpen(f"a quantised {what} needs the number of its terms", lengths)
    return all(isinstance(size, int) for size in sizes)


def _added_along(
    state: IntegerLowering, op: Cumulate | Scatter, x: Value, *before: Callable[[DType], Value]
) -> Pending | None:
    """The op on the steps of `x` from its zero point. `before` makes its other operands, for the type of the sums."""
    stored, count = state.stored(x), x.shape[op.axis]
    if op.how != "add" or not state.fixed_point or not (stored and _is_plain(*stored) and isinstance(count, int)):
        return None
    (steps, grid), bound = stored, products.reach(stored[1]) * count
    terms = state.b.map(lambda step: step.cast(I32 if bound < 2**30 else I64) - int(grid.zero), steps)
    return state.summed(state.b.add(op, *(make(terms.dtype) for make in before), terms), bound, grid.scale)


@RULES.on(Cumulate)
def _running_sum(state: IntegerLowering, node: Node) -> Pending | None:
    return _added_along(state, node.op, node.inputs[0])


@RULES.on(Scatter)
def _scatter_sum(state: IntegerLowering, node: Node) -> Pending | None:
    base, indices, updates = node.inputs
    start = state.settled(base) or state.constant(base)
    if start is None:
        return None
    total = _added_along(state, node.op, updates, partial(state.b.full, base.shape, 0), lambda _: state.real(indices))
    return total and composed(argument(0, F32) + argument(1, F32), [total, start], base.shape)


@RULES.on(Sort)
def _sort(state: IntegerLowering, node: Node) -> Value | None:
    stored = state.stored(node.inputs[0])
    if stored is None or not stored[1].is_uniform or stored[1].scale <= 0:
        return None
    return state.b.sort(stored[0], node.op.axis, node.op.descending, node.op.count)


@RULES.on(Call)
def _composite(state: IntegerLowering, node: Node) -> Pending | None:
    integer, attributes = COMPOSITES.get(node.op.name), dict(node.op.attributes)
    if integer is None or len(node.inputs) != 1 or node.output not in state.ends_quantized:
        return None
    stored = state.stored(node.inputs[0])
    if stored is None or not _is_plain(*stored) or stored[1].scale <= 0:
        return None
    row = product(stored[0].shape[axis] for axis in attributes.get("axes") or [attributes.get("axis", 0)])
    takes_length = integer is softmax and limited_symbols([row]) and bounds(row)[1] <= LONGEST_ROW
    if not takes_length and not (_are_fixed([row], node.op.name.replace("_", " ")) and 0 < int(row) <= LONGEST_ROW):
        return None
    fine = integer(state.b, *stored, **attributes)
    return state.summed(fine.stored, fine.bound, fine.scale)


@RULES.on(Gather)
def _gather(state: IntegerLowering, node: Node) -> Value | None:
    """Looks up the rows of a table together with their own scales."""
    x, indices = node.inputs
    stored = state.stored(x)
    if stored is None or stored[1].is_uniform:
        return None
    arrays = (state.b.with_rank(state.b.constant(array, F32), x.rank) for array in (stored[1].zero, stored[1].scale))
    axis, where = node.op.axis, state.real(indices)
    operands = [part if part.shape[axis] == 1 else state.b.add(node.op, part, where) for part in arrays]
    rows = state.b.add(node.op, stored[0], where)
    return state.b.map(lambda x, zero, scale: (x.cast(F32) - zero) * scale, rows, *operands)

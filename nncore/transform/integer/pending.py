"""A float tensor that has not been computed, because an integer kernel may yet take its place."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from nncore.ir import Array, Expr, Shape, Value
from nncore.ir.types import F32, limits
from nncore.ops import Builder, Op, Pick, Reshape, Scalar, View
from nncore.ops.movement import matching_axes
from nncore.ops.scalar import argument, literal
from nncore.transform.integer.linear import as_sum, is_whole
from nncore.transform.integer.marks import Grid, collapsed


@dataclass(frozen=True)
class Pending:
    """`expression` of integer values and constant arrays, which gives `shape`, followed by views and reshapes."""

    expression: Scalar
    operands: tuple[Value | Array, ...]
    shape: Shape
    moves: tuple[tuple[Op, Shape], ...] = ()
    """Each with the shape that it is applied to."""

    @staticmethod
    def on_grid(stored: Value, scale: Any, zero: Any = 0) -> Pending:
        operands: list[Value | Array] = [stored]
        real = argument(0, stored.dtype).cast(F32)
        if np.count_nonzero(zero):
            real = real - as_operand(np.asarray(zero, F32), operands)
        return Pending(real * as_operand(np.asarray(scale, F32), operands), tuple(operands), stored.shape)

    @property
    def values(self) -> list[Value]:
        return [operand for operand in self.operands if isinstance(operand, Value)]

    def stored(self) -> tuple[Value, Grid] | None:
        """The integers and their grid, if this only dequantises one tensor."""
        single = None if self.moves else as_sum(self.expression, self.operands).single
        if single is None or single[0].name != "argument" or len(self.values) != 1:
            return None
        (_, scale, bias), (value,) = single, self.values
        low, high = limits(value.dtype)
        if value.shape != self.shape or not is_whole(bias) or np.any((-bias < low - 0.5) | (-bias > high + 0.5)):
            return None
        return value, Grid.of(value.dtype, scale, np.rint(-bias))

    def then(self, move: Op, shape: Shape) -> Pending:
        return replace(self, moves=(*self.moves, (move, shape)))

    def settled(self, b: Builder, shape: Shape) -> Pending | None:
        """The same tensor, of `shape`, with its moves applied to the operands."""
        if not self.moves:
            return self
        arrays = [x if isinstance(x, Value) else moved_constant(x, self.moves) for x in self.operands]
        if any(x is None or (isinstance(x, Value) and x.shape != self.shape) for x in arrays):
            return None
        operands: Any = tuple(self.moved(b, x) if isinstance(x, Value) else x for x in arrays)
        return Pending(self.expression, operands, shape)

    def moved(self, b: Builder, value: Value) -> Value:
        for move, _ in self.moves:
            value = b.view(value, move.picks) if isinstance(move, View) else b.reshape(value, move.shape)  # type: ignore[attr-defined]
        return value

    def before_moves(self, array: Array, shape: Shape) -> Array | None:
        """What a constant that broadcasts to the tensor's final `shape` would have been before the moves."""
        for move, source in reversed(self.moves):
            if isinstance(move, View):
                varying = [pick for pick, size in zip(move.picks, array.shape, strict=True) if size != 1]
                if any(pick != Pick(pick.source, source[pick.source]) for pick in varying):
                    return None
                array = array.transpose(np.argsort(move.order))
            elif (reshaped := _reshaped(array, shape, source)) is None:
                return None
            else:
                array = reshaped
            shape = source
        return array

    def computed(self, b: Builder, expression: Scalar | None = None, operands: Sequence[Any] | None = None) -> Value:
        """The tensor itself, or what another expression makes of its operands."""
        expression = self.expression if expression is None else expression
        operands = self.operands if operands is None else operands
        used = sorted({part.detail for part in expression.walk() if part.name == "argument"}) or [0]
        if expression.name == "argument":
            result = operands[used[0]]
        else:
            places = {position: index for index, position in enumerate(used)}

            def build(*arguments: Scalar) -> Scalar:
                return expression.substitute([arguments[places.get(at, 0)] for at in range(len(operands))])

            result = b.map(build, *(operands[position] for position in used))
        return self.moved(b, result if result.shape == self.shape else b.broadcast(result, self.shape))


def as_operand(operand: Value | Array, operands: list[Value | Array]) -> Scalar:
    """An argument for `operand`, which joins `operands` if it is new; or a literal, if it is one number."""
    if not isinstance(operand, Value):
        operand = collapsed(np.asarray(operand))
        if operand.size == 1:
            return literal(operand, operand.dtype)
    position = next((index for index, known in enumerate(operands) if known is operand), len(operands))
    if position == len(operands):
        operands.append(operand)
    return argument(position, operand.dtype)


def composed(expression: Scalar, parts: Sequence[Pending | Value | Array], shape: Shape) -> Pending:
    """`expression` of parts whose moves are ignored."""
    operands: list[Value | Array] = []
    arguments = [
        part.expression.substitute([as_operand(operand, operands) for operand in part.operands])
        if isinstance(part, Pending)
        else as_operand(part, operands)
        for part in parts
    ]
    return Pending(expression.substitute(arguments), tuple(operands), shape)


def moved_constant(array: Array, moves: Sequence[tuple[Op, Shape]]) -> Array | None:
    for move, shape in moves:
        array = array.reshape((1,) * (len(shape) - array.ndim) + array.shape)
        if isinstance(move, View):
            picks = tuple(Pick(pick.source, 1) if array.shape[pick.source] == 1 else pick for pick in move.picks)
            if any(isinstance(dim, Expr) for pick in picks for dim in pick):
                return None
            array = View(picks).reference(array)
        else:
            assert isinstance(move, Reshape)
            if (reshaped := _reshaped(array, shape, move.shape)) is None:
                return None
            array = reshaped
    return array


def _reshaped(array: Array, old: Shape, new: Shape) -> Array | None:
    """A constant that broadcasts to `old`, for the same tensor under the shape `new`."""
    spread, result = list(array.shape), [1] * len(new)
    for before, after in matching_axes(old, new):
        if any(array.shape[axis] != 1 for axis in before):
            if any(isinstance(dim, Expr) for dim in [*(old[i] for i in before), *(new[i] for i in after)]):
                return None
            for sizes, shape, axes in (spread, old, before), (result, new, after):
                for axis in axes:
                    sizes[axis] = operator.index(shape[axis])
    return collapsed(np.broadcast_to(array, spread).reshape(result))

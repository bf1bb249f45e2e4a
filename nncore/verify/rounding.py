"""Two runs of the golden model that say what rounding can do: one derives each element's radius, one tries it out.

A sum's own radius follows from its own terms. Radii that meet in a sum add up as independent errors do.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nncore.golden import Interpreter
from nncore.ir import Array, Graph, Node, Type, Value
from nncore.ir.access import WHOLE
from nncore.ir.types import F32, F64, is_float
from nncore.ops import (
    Concat,
    Conv,
    Cumulate,
    Gather,
    Map,
    MatMul,
    Pad,
    Pool,
    Reduce,
    Reshape,
    Scalar,
    Scatter,
    Sort,
    View,
    Window,
    constant_of,
)
from nncore.ops.window import taps
from nncore.target import Leeway
from nncore.verify.choices import misplaced, radius_of_choice
from nncore.verify.estimate import Estimate, estimate, is_approximated, step, unit

OTHER_FUNCTIONS = 2.0**-22
"""The absolute error of other runtimes' sigmoid, tanh and the like, which are not accurate near zero."""
_BLOCK_REACH = 4
"""With `Leeway` for a block: how many positions beyond its window an input's errors may reach."""
_CORRELATION = 4
"""The terms of a reduction may all be off the same way. Up to this factor, that is allowed for."""
_SHORT = 64
"""Terms. The radius of a sum that is no longer covers its worst case."""


class Estimator(Interpreter[Estimate]):
    """Gives the golden model's results, with their radii."""

    def __init__(self, graph: Graph, leeway: Leeway = "none", absolute_error: float = 0) -> None:
        super().__init__(graph)
        self._leeway, self._absolute_error = leeway, absolute_error

    def _rounded(self, value: Array, radius: Array) -> Estimate:
        return estimate(value, radius)

    def _exact(self, array: Array) -> Estimate:
        return Estimate(array)

    def _restated(self, tensor: Estimate, array: Array) -> Estimate:
        return tensor._replace(value=array)

    def _array(self, tensor: Estimate) -> Array:
        return tensor.value

    def _moved(self, move: Callable[..., Array], *tensors: Estimate) -> Estimate:
        value = np.asarray(move(*(x.value for x in tensors)))
        if all(x.radius is None for x in tensors):
            return Estimate(value)
        return Estimate(value, np.asarray(move(*(x.radii for x in tensors))), any(x.varies for x in tensors))

    def _compute(self, node: Node, operands: Sequence[Estimate]) -> Estimate:
        op = node.op
        if isinstance(op, View | Reshape | Concat):
            return self._moved(op.reference, *operands)
        exact = all(x.radius is None for x in operands)
        if isinstance(op, Map) and (not exact or is_float(node.output.dtype) or _approximates(op.expression)):
            return self._map(op.expression, operands, node.output.type)
        value = np.asarray(op.reference(*(x.value for x in operands)))
        if not (operands and value.size and all(x.value.size for x in operands)):
            return Estimate(value)
        if exact and not is_float(value.dtype):
            return Estimate(value)
        x = operands[0]
        match op:
            case Conv() | MatMul():
                return self._product(node, x, operands[1], value)
            case Reduce() | Pool() | Cumulate() if op.how in ("add", "mul"):
                return self._total(op, x, value)
            case Scatter() if op.how in ("add", "mul"):
                return self._scattered_total(op, operands, value)
            case Reduce() | Pool() | Cumulate() | Pad() | Gather() | Scatter() | Sort():
                radius = None if exact else radius_of_choice(op, operands)
                varies = any(each.varies for each in operands)
                return Estimate(value) if radius is None else estimate(value, radius, varies)
        return self._transform(op, operands, value)

    def _map(self, expression: Scalar, operands: Sequence[Estimate], result: Type) -> Estimate:
        found: dict[Scalar, Estimate] = {}
        for part in expression.walk():
            if part.name == "argument":
                found[part] = operands[part.detail]
            elif part.name == "literal":
                found[part] = Estimate(part.step())
            else:
                found[part] = step(part, [found[x] for x in part.operands], self._rounded, self._absolute_error)
        if found[expression].value.shape == result.fixed:
            return found[expression]
        return self._moved(lambda array: np.broadcast_to(array, result.fixed), found[expression])

    def _product(self, node: Node, x: Estimate, w: Estimate, value: Array) -> Estimate:
        """One more product, of squares, gives both the terms' sizes and the errors that they bring along."""
        op: Conv | MatMul = node.op
        plain, floats = replace(op, accumulator=F64, x_zero=0, w_zero=0), is_float(value.dtype)
        count = math.prod(w.value.shape[1:]) if isinstance(op, Conv) else x.value.shape[-1]
        x_squares, w_squares = _squares(x.value, op.x_zero), _squares(w.value, op.w_zero)
        errors = x_squares * (count * (unit(value.dtype) * (4 + count**0.5 / 4)) ** 2 * floats)
        if isinstance(op, Conv) and self._leeway != "none":
            errors, w_squares = _with_leeway(self._leeway, errors, w_squares)
        if x.radius is not None:
            errors += _squares(x.radius)
        variance = plain.reference(errors, w_squares)
        if w.radius is not None:
            variance += plain.reference(x_squares + errors, _squares(w.radius))
        if not floats:  # a few whole steps may well all go one way
            return estimate(value, _CORRELATION * np.sqrt(variance))
        bias = _bias_size(node.output)
        # Equal terms round the same way at each addition, which drifts by up to 3/8 of a unit each time.
        drift = 3 / 8 * count * (np.abs(value, dtype=F64) + bias) + 2 * count**0.5 * bias
        return self._rounded(value, np.sqrt(variance) + drift * unit(value.dtype))

    def _total(self, op: Any, x: Estimate, value: Array) -> Estimate:
        wide = op if isinstance(op, Cumulate) else replace(op, dtype=F64)
        count, sizes = _count(op, x.value), np.abs(x.value.astype(F64))
        if op.how == "mul":
            radius = wide.reference(sizes + x.spread) * (1 + 2 * count * unit(value.dtype)) - wide.reference(sizes)
        else:
            radius = wide.reference(sizes) * unit(value.dtype) * (2 + min(count / 2, 4 * count**0.5))
            if value.dtype == F32 and count > _SHORT:
                radius = radius + 4 * _drift(op, x.value).reshape(value.shape)
            radius = radius * is_float(value.dtype)
            if x.radius is not None:
                radius = radius + np.sqrt(wide.reference(_squares(x.radius))) * min(count**0.5, _CORRELATION)
        return self._rounded(value, radius) if is_float(value.dtype) else estimate(value, radius)

    def _scattered_total(self, op: Scatter, operands: Sequence[Estimate], value: Array) -> Estimate:
        x, indices, updates = operands
        error = 2 * unit(value.dtype) * updates.value.shape[op.axis] * is_float(value.dtype)
        sizes = [np.abs(each.value.astype(F64)) for each in (x, updates)]
        most = op.reference(sizes[0] + x.spread, indices.value, sizes[1] + updates.spread) * (1 + error)
        radius = most - op.reference(sizes[0], indices.value, sizes[1]) + misplaced(op.axis, operands)
        return self._rounded(value, radius) if is_float(value.dtype) else estimate(value, radius)

    def _transform(self, op: Any, operands: Sequence[Estimate], value: Array) -> Estimate:
        """Of any other op, only this is known: along the axes that it reads whole, each input enters each result."""
        x, reads = operands[0], op.access(*(Type.of(each.value.dtype, each.value.shape) for each in operands)).reads
        axes = tuple(axis for axis, index in enumerate(reads[0].index) if index is WHOLE)
        peak = np.abs(value.astype(F64)).max(axes, keepdims=True)
        size, error = (np.sqrt(_squares(each).sum(axes, keepdims=True)) for each in (x.value, x.radii))
        inherited = np.where(size > 0, 4 * peak * error / size, error)
        if not is_float(value.dtype):
            return estimate(value, inherited)
        return self._rounded(value, inherited + 64 * unit(value.dtype) * peak)


class Disturbed(Estimator):
    """The golden model, as another order of summation or another exp might compute it."""

    def __init__(self, graph: Graph, trial: int, leeway: Leeway = "none") -> None:
        super().__init__(graph, leeway)
        self._sign, self._random = {1: 1, 2: -1}.get(trial), np.random.default_rng(trial)

    def _rounded(self, value: Array, radius: Array) -> Estimate:
        noise = self._sign or self._random.uniform(-1, 1, value.shape)
        return Estimate(np.asarray(value + noise / 2 * estimate(value, radius).spread).astype(value.dtype))

    def _map(self, expression: Scalar, operands: Sequence[Estimate], result: Type) -> Estimate:
        def plain(part: Scalar) -> Array:
            if part.name == "argument":
                return operands[part.detail].value
            arrays = [found[x] for x in part.operands]
            disturbs = is_approximated(part)
            return step(part, list(map(Estimate, arrays)), self._rounded).value if disturbs else part.step(*arrays)

        found: dict[Scalar, Array] = {}
        for part in expression.walk():
            found[part] = plain(part)
        return Estimate(np.broadcast_to(found[expression], result.fixed))


def _bias_size(total: Value) -> Array:
    """Of a constant that is added to this sum. A kernel may start from it, so that each addition rounds at its size."""
    size = np.zeros(())
    for user, slot in total.uses:
        for part in user.op.expression.walk() if isinstance(user.op, Map) else ():
            terms = [x.detail if x.name == "argument" else x for x in part.operands]
            if part.name in ("add", "sub") and is_float(part.dtype) and slot in terms:
                other = part.operands[1 - terms.index(slot)]
                size = np.maximum(size, _constant_size(other, user.inputs, total.type.fixed))
    return size


def _constant_size(part: Scalar, inputs: Sequence[Value], shape: tuple[int, ...]) -> Array | float:
    array = part.step() if part.name == "literal" else None
    if part.name == "argument":
        array = constant_of(inputs[part.detail])
    if array is None or any(own not in (1, size) for own, size in zip(array.shape, shape, strict=False)):
        return 0
    size = np.abs(array, dtype=F64)
    return np.where(size < np.inf, size, 0)


def _approximates(expression: Scalar) -> bool:
    return any(map(is_approximated, expression.walk()))


def _squares(array: Array, zero: int = 0) -> Array:
    wide = array.astype(F64)
    if zero:
        wide -= zero
    return np.multiply(wide, wide, out=wide)


def _with_leeway(leeway: Leeway, errors: Array, w_squares: Array) -> tuple[Array, Array]:
    """Each tap weighs as much as all of them, and in a block each input as much as the largest around it."""
    space = tuple(range(1, errors.ndim - 1))
    for axis in space if leeway == "block" else ():
        around = Window(2 * _BLOCK_REACH + 1, before=_BLOCK_REACH, after=_BLOCK_REACH)
        windows = tuple(around if each == axis else Window() for each in range(errors.ndim))
        errors = Pool("max", windows, F64).reference(errors)
    return errors, np.broadcast_to(w_squares.sum(space, keepdims=True), w_squares.shape)


def _count(op: Any, x: Array) -> int:
    if isinstance(op, Pool):
        return math.prod(int(window.size) for window in op.windows)
    return math.prod(x.shape[axis] for axis in (op.axes if isinstance(op, Reduce) else (op.axis,)))


def _drift(op: Any, x: Array) -> Array:
    """Equal terms round the same way each time. This is the error of a running float32 total, at its worst rate."""
    if isinstance(op, Cumulate):
        return np.maximum.accumulate(np.abs(np.cumsum(x, op.axis, F32) - np.cumsum(x, op.axis, F64)), op.axis)
    if isinstance(op, Pool):
        terms = np.stack([view.ravel() for view in taps(x, op.windows, 0)])
    else:
        terms = np.moveaxis(x, op.axes, range(len(op.axes))).reshape(_count(op, x), -1)
    errors = np.abs(np.cumsum(terms, 0, F32) - np.cumsum(terms, 0, F64))
    return (errors.T * (len(terms) / np.arange(1, len(terms) + 1))).max(1)

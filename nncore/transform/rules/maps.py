"""Keeps each map in its plainest form."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from nncore.ir import Array, Node, Shape, Type, Value
from nncore.ir.types import is_integer
from nncore.ops import Constant, Map, Scalar, View, constant_of
from nncore.ops.scalar import apply, argument, literal
from nncore.transform.algebra import COMMUTATIVE, simplify
from nncore.transform.broadcasting import compact
from nncore.transform.rewriter import Editor, Replacement, rule
from nncore.transform.rules.constants import why_not_fold
from nncore.transform.rules.shared import repeats, without_repeats

_COMPACTED: WeakKeyDictionary[Constant, Array | None] = WeakKeyDictionary()


@rule(Map)
def simplify_map(b: Editor, node: Node) -> Replacement:
    """Uniform constants become literals, broadcasts are left to the map, and constant parts are computed now."""
    inputs = node.inputs
    if b.plain_maps.get(node) == inputs:
        return None
    expression, operands = _plainest(b, node.op.expression, inputs)
    if expression is node.op.expression and operands == inputs and expression.operands:
        b.plain_maps[node] = inputs
        return None
    return _add_map(b, expression, operands, node.output.shape)


def build_map(b: Editor, expression: Scalar, operands: Sequence[Value], shape: Shape) -> Value:
    """A map in its plainest form, whose result has `shape`."""
    return _add_map(b, *_plainest(b, expression, operands), shape)


def _add_map(b: Editor, expression: Scalar, operands: Sequence[Value], shape: Shape) -> Value:
    if expression.name == "literal":
        return b.full(shape, expression.value, expression.dtype)
    result = operands[0] if expression.name == "argument" else b.add(Map(expression), *operands)
    return result if result.shape == shape else b.broadcast(result, shape)


def _plainest(b: Editor, expression: Scalar, inputs: Sequence[Value]) -> tuple[Scalar, tuple[Value, ...]]:
    operands = [_smallest(b, value) for value in inputs]
    places: dict[Value, int] = {}
    arguments = tuple(
        each if isinstance(each, Scalar) else argument(places.setdefault(each, len(places)), each.dtype)
        for each in operands
    )
    values = list(places)
    constants = frozenset(place for value, place in places.items() if type(value.op) is Constant)
    expression, computed = _arranged(expression, arguments, constants)
    if computed:
        expression = _precomputed(b, expression, computed, values)
    expression, used = _renumbered(expression)
    return expression, tuple(values[place] for place in used)


def _smallest(b: Editor, value: Value) -> Value | Scalar:
    op = value.op
    if type(op) is Constant:
        if op.array.size == 1:
            return literal(op.array, value.dtype)
        if op not in _COMPACTED:
            smaller = compact(op.array)
            _COMPACTED[op] = None if smaller is op.array else smaller
        array = _COMPACTED[op]
        return value if array is None else literal(array, value.dtype) if array.size == 1 else b.constant(array)
    if type(op) is View and repeats(op.picks):
        assert value.producer is not None
        return _smallest(b, b.view(value.producer.inputs[0], without_repeats(op.picks)))
    return value


@lru_cache(maxsize=1024)
def _arranged(
    expression: Scalar, arguments: tuple[Scalar, ...], constants: frozenset[int]
) -> tuple[Scalar, tuple[Scalar, ...]]:
    """The expression with constants on the right, and its largest parts that compute on constants alone."""
    expression = simplify(expression.substitute(arguments))
    if not constants:
        return expression, ()
    fixed: set[Scalar] = set()

    def arrange(part: Scalar) -> Scalar:
        if part.detail in constants if part.name == "argument" else fixed.issuperset(part.operands):
            fixed.add(part)
        elif part.name in COMMUTATIVE:
            x, y = sorted(part.operands, key=fixed.__contains__)
            if part.name == x.name == "add" and is_integer(part.dtype) and fixed.issuperset((y, x.operands[1])):
                x, y = x.operands[0], x.operands[1] + y
                fixed.add(y)
            return apply(part.name, x, y)
        return part

    expression = expression.rewrite(arrange)
    inside = [x for part in expression.walk() if part not in fixed for x in part.operands if x in fixed and x.operands]
    return expression, tuple(dict.fromkeys(inside))


def _precomputed(b: Editor, expression: Scalar, parts: Sequence[Scalar], values: list[Value]) -> Scalar:
    arrays: list[Any] = [constant_of(value) for value in values]
    stand_ins = {}
    for part in parts:
        read = [arrays[x.detail] for x in part.walk() if x.name == "argument"]
        shape = np.broadcast_shapes(*(array.shape for array in read))
        if not why_not_fold(read, Type(part.dtype, shape), all(array.shape != shape for array in read)):
            stand_ins[part] = argument(len(values), part.dtype)
            values.append(b.constant(part.evaluate(*arrays)))
    return replace_parts(expression, stand_ins)


def replace_parts(expression: Scalar, stand_ins: dict[Scalar, Scalar]) -> Scalar:
    """Unlike `Scalar.rewrite`, this finds the parts as they were, even where one lies inside another."""
    new = dict(stand_ins)
    for part in expression.walk():
        if part not in new:
            new[part] = Scalar(part.name, part.dtype, tuple(new[x] for x in part.operands), part.detail)
    return new[expression]


@lru_cache(maxsize=1024)
def _renumbered(expression: Scalar) -> tuple[Scalar, tuple[int, ...]]:
    """Without gaps among its arguments, and the places that those had."""
    used = sorted((part for part in expression.walk() if part.name == "argument"), key=lambda part: part.detail)
    renamed = {part: argument(place, part.dtype) for place, part in enumerate(used) if part.detail != place}
    return replace_parts(expression, renamed) if renamed else expression, tuple(part.detail for part in used)

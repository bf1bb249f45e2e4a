"""Finds the huge constants that mask a softmax's input, and puts in their place one that a grid can hold.

A constant is a mask only if it reaches nothing but softmaxes, as a negative term of a sum or as one side of a choice.
It may be switched on and off by a flag: a tensor that holds only zeros and ones.
On its way it may be compared with minus infinity, but only in a softmax's own input or where it stands alone.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import TypeAlias

import numpy as np

from nncore.ir import Array, Graph, Node, Value
from nncore.ir.types import BOOL, F32
from nncore.ops import Builder, Concat, Map, Pad, Scalar
from nncore.ops.scalar import literal
from nncore.quantize.layers import is_composite, operands_of
from nncore.quantize.sites import observable_bodies
from nncore.transform.integer.linear import constant_parts
from nncore.transform.integer.pending import Pending, as_operand
from nncore.transform.integer.selection import data_slots

MASKED = 1e4
"""The magnitude that a mask gets."""
_HUGE = 1e8
_LEAST_FACTOR = 1 / 64
"""A mask that is scaled by less might no longer hide its scores."""
_FLAG = np.array([0, 1])

_Place: TypeAlias = tuple[Node, Scalar]
_Flow: TypeAlias = frozenset[tuple[_Place, float]]
"""The large constants that may be terms of a tensor, each with the factor that it has by then."""
_NONE: _Flow = frozenset()


def tame_masks(graph: Graph, flags: Collection[Value] = ()) -> bool:
    """Changes the graph in place, and says if it had a mask. `flags` are the inputs that hold only zeros and ones."""
    inner = [tame_masks(body) for node in graph for body in observable_bodies(node.op)]
    changes = _MaskFinder(graph, flags).changes()
    for node, parts in changes.items():
        _rewrite(node, parts)
    graph.remove_unused()
    return bool(changes) or any(inner)


def mask_levels(graph: Graph, flags: Collection[Value] = ()) -> dict[Value, float]:
    """The tensors that may hold a mask, at any depth, and about what they hold there."""
    levels = _MaskFinder(graph, flags).levels()
    for body in (body for node in graph for body in observable_bodies(node.op)):
        levels |= mask_levels(body)
    return levels


class _MaskFinder:
    def __init__(self, graph: Graph, flags: Collection[Value]) -> None:
        self._levels: dict[Value, Array] = {x: _FLAG.astype(x.dtype) for x in flags}
        """All the values that a flag, or a map of one, can have."""
        self._flows: dict[Value, _Flow] = {}
        self._constants: dict[_Place, Array] = {}
        self._tests: dict[_Place, _Flow] = {}
        """Comparisons with minus infinity, by which attention finds a row that is all masked."""
        self._tested: list[tuple[Value, _Flow]] = []
        self._scores: set[Value] = set()
        self._spoiled: set[_Place] = set()
        for node in graph:
            self._follow(node)
        for value, flow in self._tested:
            if self._scores.isdisjoint(_picked_from(value)):  # its other numbers may be of any size
                self._spoil(flow)
        for value in graph.outputs:
            self._spoil(self._flows.get(value, _NONE))

    def _spoil(self, *flows: _Flow) -> _Flow:
        self._spoiled.update(place for flow in flows for place, _ in flow)
        return _NONE

    def _follow(self, node: Node) -> None:
        flows = [self._flows.get(x, _NONE) for x in node.inputs]
        if isinstance(node.op, Map):
            self._follow_map(node)
        elif is_composite(node.op) and node.op.name == "softmax":
            self._scores.update(x for x in _picked_from(node.inputs[0]) if x.type.size == node.output.type.size)
            hides = [each for each in flows[0] if self._hides(*each)]
            self._spoil(flows[0].difference(hides))
        elif data_slots(node):
            self._flows[node.output] = _NONE.union(*flows)
            if node.inputs[0] in self._levels and len(data_slots(node)) == 1 and not isinstance(node.op, Concat | Pad):
                self._levels[node.output] = self._levels[node.inputs[0]]
        else:
            self._spoil(*flows)

    def _hides(self, place: _Place, factor: float) -> bool:
        return abs(factor) >= _LEAST_FACTOR and bool(np.all(self._constants[place] * factor < 0))

    def _follow_map(self, node: Node) -> None:
        expression = node.op.expression
        constants = constant_parts(expression, operands_of(node))
        flows: dict[Scalar, _Flow] = {}
        levels: dict[Scalar, Array] = {}
        for part in expression.walk():
            known = None
            if part in constants:
                known, flows[part] = np.unique(constants[part]), self._started(node, part, constants[part])
            elif part.name == "argument":
                x = node.inputs[part.detail]
                known, flows[part] = self._levels.get(x), self._flows.get(x, _NONE)
            else:
                flows[part] = self._passed_on(node, part, flows, levels)
                if all(x in levels for x in part.operands):
                    known = np.unique(part.step(*np.meshgrid(*(levels[x] for x in part.operands))))
            if known is not None and len(known) <= len(_FLAG):
                levels[part] = known
            elif part.dtype == BOOL:
                levels[part] = _FLAG.astype(BOOL)
        self._flows[node.output] = flows[expression]
        if expression in levels:
            self._levels[node.output] = levels[expression]

    def _started(self, node: Node, part: Scalar, array: Array) -> _Flow:
        if part.dtype != F32 or not (large := array[np.abs(array) >= MASKED / 4]).size:
            return _NONE
        self._constants[node, part] = large
        return frozenset([((node, part), 1.0)])

    def _passed_on(
        self, node: Node, part: Scalar, flows: Mapping[Scalar, _Flow], levels: Mapping[Scalar, Array]
    ) -> _Flow:
        own = [flows[x] for x in part.operands]
        if part.name in ("add", "select", "max"):
            return _NONE.union(*own)
        if part.name in ("sub", "neg"):
            return _NONE.union(*own[:-1], _scaled(own[-1], -1))
        for side in range({"mul": 2, "eq": 2, "div": 1}.get(part.name, 0)):
            other = levels.get(part.operands[1 - side], np.zeros(0)).tolist()
            if part.name == "eq" and other == [-np.inf]:
                self._test(node, part, side, own[side], levels.get(part.operands[side]))
                return self._spoil(own[1 - side])
            factors = [level for level in other if level]
            if part.name == "eq" or not own[side] or own[1 - side] or len(factors) != 1:
                continue
            if part.name == "mul":
                return _scaled(own[side], factors[0])
            if factors == other:
                return _scaled(own[side], 1 / factors[0])
        return self._spoil(*own)

    def _test(self, node: Node, part: Scalar, side: int, flow: _Flow, levels: Array | None) -> None:
        self._tests[node, part], tested = flow, part.operands[side]
        if levels is not None and np.all((levels > -MASKED / 2) | (levels < -_HUGE)):
            return
        if tested.name == "argument":
            self._tested.append((node.inputs[tested.detail], flow))
        else:
            self._spoil(flow)

    def levels(self) -> dict[Value, float]:
        found = {}
        for value, flow in self._flows.items():
            if flow and not any(place in self._spoiled for place, _ in flow):
                found[value] = min(float((self._constants[place] * factor).min()) for place, factor in flow)
        return {value: level for value, level in found.items() if -_HUGE < level < 0}

    def changes(self) -> dict[Node, dict[Scalar, bool]]:
        """For each map, its masks and its tests for them. With a test: whether the masks that it meets are infinite."""
        tests = {test: self._is_infinite(flow) for test, flow in self._tests.items()}
        settled = False
        while not settled:  # a test is rewritten together with all its masks, or none of them is
            before = len(self._spoiled)
            for test, flow in self._tests.items():
                if tests[test] is None or any(place in self._spoiled for place, _ in flow):
                    tests[test] = None
                    self._spoil(flow)
            settled = len(self._spoiled) == before
        found: dict[Node, dict[Scalar, bool]] = {}
        for (node, part), array in self._constants.items():
            if (node, part) not in self._spoiled and np.abs(array).max() > _HUGE:
                found.setdefault(node, {})[part] = True
        for (node, part), infinite in tests.items():
            if infinite is not None:
                found.setdefault(node, {})[part] = infinite
        return found

    def _is_infinite(self, flow: _Flow) -> bool | None:
        """None if it depends on the data: some masks are finite and some are not, or finite ones may overflow."""
        masks = [self._constants[place].astype(float) * factor for place, factor in flow]
        if masks and all(np.all(mask == -np.inf) for mask in masks) and all(abs(factor) >= 1 for _, factor in flow):
            return True
        return False if masks and sum(np.abs(mask).max() for mask in masks) <= float(np.finfo(F32).max) else None


def _picked_from(value: Value) -> Iterator[Value]:
    """The value, and in turn each tensor that all its elements are taken from."""
    yield value
    if value.producer and data_slots(value.producer) == (0,):
        yield from _picked_from(value.producer.inputs[0])


def _scaled(flow: _Flow, by: float) -> _Flow:
    return frozenset((place, factor * by) for place, factor in flow)


def _rewrite(node: Node, parts: Mapping[Scalar, bool]) -> None:
    operands = operands_of(node)
    constants = constant_parts(node.op.expression, operands)
    new: dict[Scalar, Scalar] = {}
    for part in node.op.expression.walk():
        if part not in parts:
            new[part] = Scalar(part.name, part.dtype, tuple(new[x] for x in part.operands), part.detail)
        elif part in constants:
            array = constants[part]
            new[part] = as_operand(np.where(np.abs(array) > _HUGE, np.sign(array) * MASKED, array), operands)
        else:
            tested = next(new[x] for x in part.operands if x not in constants)
            new[part] = tested < -MASKED / 2 if parts[part] else literal(False, BOOL)
    b = Builder(node.graph, node, node.origin)
    result = Pending(new[node.op.expression], tuple(operands), node.output.shape).computed(b)
    result.name = result.name or node.output.name
    node.output.replace_uses(result)

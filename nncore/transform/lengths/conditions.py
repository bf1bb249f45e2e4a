"""An import with symbols takes it for granted that they fit together. This finds what it assumed."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from nncore.errors import CannotStayOpen
from nncore.ir import Array, Condition, Dim, Graph, Length, Lengths, Node, Shape
from nncore.ir.dims import bounds, maximum, symbols, tabulate
from nncore.ops import (
    Branch,
    Check,
    Concat,
    Conv,
    Fourier,
    Gather,
    Map,
    MatMul,
    Pad,
    Pool,
    Repeat,
    Reshape,
    Scatter,
    Sort,
    View,
)
from nncore.ops.base import is_open
from nncore.ops.control import nodes_within

_MOST_TRIED = 2**24


def equal_sizes(node: Node) -> Iterator[tuple[Dim, Dim]]:
    """The pairs that must be equal, and are not written alike."""
    groups = (dict.fromkeys(group) for group in _groups_of_equals(node))
    return (pair for group in groups for pair in itertools.pairwise(group))


def _groups_of_equals(node: Node) -> Iterable[Iterable[Dim]]:
    shapes = [x.shape for x in node.inputs]

    def broadcast(shapes: Sequence[Shape], but: int = -1) -> list[list[Dim]]:
        return [[dim for dim in dims if dim != 1] for axis, dims in enumerate(zip(*shapes, strict=True)) if axis != but]

    def alike(shapes: Sequence[Shape], but: int) -> list[Shape]:
        return [dims for axis, dims in enumerate(zip(*shapes, strict=True)) if axis != but]

    match op := node.op:
        case Map():
            return broadcast(shapes)
        case Gather():
            return broadcast(shapes, op.axis)
        case Scatter():
            spread = [(a, b) for a, b in zip(shapes[1], shapes[2], strict=True) if a != 1]
            return [*alike(shapes[::2], op.axis), *spread]
        case Concat():
            return alike(shapes, op.axis)
        case MatMul():
            return [*broadcast([shape[:-2] for shape in shapes]), (shapes[0][-1], shapes[1][-2])]
        case Conv():
            return [(shapes[0][-1], shapes[1][-1] * op.groups)]
        case Reshape():
            return [(node.inputs[0].type.size, node.output.type.size)]
        case Repeat():
            results = zip(shapes[: op.carried], op.body.outputs, strict=False)
            carried = [pair for before, after in results for pair in zip(before, after.shape, strict=True)]
            carried += [(node.inputs[0].type.size, 1)] if op.conditional else []
            return [*carried, *((op.trips or 0, shape[0]) for shape in shapes[op.carried :][: op.scanned])]
        case Branch() | Check():
            return [(node.inputs[0].type.size, 1)]
        case Fourier():
            return zip(shapes[0][-2:], op.sides[0], strict=True)
    return ()


def _margins(node: Node) -> Iterator[Dim]:
    """What must not be negative."""
    yield from (dim for y in node.outputs for dim in y.shape)
    match op := node.op:
        case View():
            for source, size, start, step in op.picks:
                for end in start, start + (size - 1) * step:
                    yield from (_unless_empty(size, each) for each in (end, node.inputs[0].shape[source] - 1 - end))
        case Pad():
            yield from itertools.chain(*op.widths)
        case Conv() | Pool():
            yield from (dim for window in op.windows for dim in (window.size - 1, window.before, window.after))
        case Sort():
            yield node.inputs[0].shape[op.axis] - op.count


def _unless_empty(size: Dim, margin: Dim) -> Dim:
    return margin if bounds(size)[0] > 0 or bounds(margin)[0] >= 0 else maximum(margin, -size)


def conditions_of(graph: Graph) -> list[Condition]:
    """Those that the limits of the symbols do not prove."""
    found: dict[tuple[Dim, bool], Condition] = {}
    for node in filter(is_open, nodes_within(graph)):
        place = node.origin or f"a {node.op.kind}"
        for a, b in equal_sizes(node):
            if bounds(a - b) != (0, 0) and (b - a, True) not in found:
                found.setdefault((a - b, True), Condition(a - b, True, f"{place} needs {a} to equal {b}"))
        for margin in _margins(node):
            if bounds(margin)[0] < 0:
                found.setdefault((margin, False), Condition(margin, False, f"{place} needs {margin} to be at least 0"))
    return list(found.values())


def with_conditions(graph: Graph, lengths: Lengths) -> Lengths:
    """Each stated length also gets the least and the most that the conditions on it alone allow."""
    conditions = conditions_of(graph)
    each = tuple(length if length.follows_data else _narrowed(length, conditions) for length in lengths.each)
    return replace(lengths, each=each, conditions=tuple(conditions))


def suitable_sizes(length: Length, conditions: Sequence[Condition]) -> Array:
    """Those of its sizes that meet the conditions on it alone. Raises if there are none."""
    sizes = np.arange(length.least, min(length.most, _MOST_TRIED) + 1, dtype=np.int64)
    for condition in conditions:
        if symbols([condition.margin]) <= {length.name}:
            sizes = sizes[
                np.broadcast_to(condition.holds(tabulate(condition.margin, {length.name: sizes})), len(sizes))
            ]
            if not sizes.size:
                raise CannotStayOpen(f"{condition.text}, which no size up to {length.most} allows", [length.name])
    return sizes


def _narrowed(length: Length, conditions: Sequence[Condition]) -> Length:
    sizes = suitable_sizes(length, conditions)
    most = length.most if sizes[-1] == _MOST_TRIED else int(sizes[-1])
    return length._replace(least=length.least if length.grows else int(sizes[0]), most=most)

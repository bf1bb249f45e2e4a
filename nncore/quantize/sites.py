"""Finds the tensors that get a grid, and which of them must share one."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from nncore.ir import Array, Graph, Node, Value
from nncore.ir.types import F32
from nncore.ops import Branch, Pad, ReadState, Repeat, WriteState, constant_of
from nncore.quantize.layers import ending_map, multiplies
from nncore.transform.integer.selection import data_slots


@dataclass(eq=False)
class GridSite:
    """Tensors that hold the same numbers in other places, and so lie on one grid."""

    values: list[Value] = field(default_factory=list)
    sources: list[Value] = field(default_factory=list)
    """Those that are computed, rather than picked from others."""
    constants: list[Array] = field(default_factory=list)
    """What else gets into them: padding, tables, initial states."""
    is_port: bool = False
    is_output: bool = False
    crosses: bool = False
    """Whether it passes into or out of a body or a variable."""

    @property
    def readers(self) -> list[tuple[Node, int]]:
        """The nodes that compute with it, and their slots."""
        uses = (use for value in self.values for use in value.uses)
        return [
            (n, slot) for n, slot in uses if n is not n.graph.sink and slot not in data_slots(n) and not _carries(n)
        ]

    @property
    def name(self) -> str:
        first = (self.sources or self.values)[0]
        origin = first.producer and first.producer.origin
        return origin.name if origin else first.name or "a tensor"


class Width(NamedTuple):
    """Of a site, and of the weights of the products that read it."""

    bits: int
    weight_bits: int = 8
    stretched: bool = False
    """Each channel has a scale even where that is not free: next to a curve, or at an input, which becomes float."""


def has_products(sites: Iterable[GridSite]) -> bool:
    return any(multiplies(node) for site in sites for node, _ in site.readers)


def is_observable(op: Any) -> bool:
    """Whether calibration can see into the op's bodies. A loop without a bound has no room to record its tensors."""
    return isinstance(op, Branch) or (isinstance(op, Repeat) and op.trips is not None)


def observable_bodies(op: Any) -> tuple[Graph, ...]:
    return op.bodies if is_observable(op) else ()


def _carries(node: Node) -> bool:
    return is_observable(node.op) or isinstance(node.op, WriteState)


def all_nodes(graph: Graph) -> Iterator[Node]:
    for node in graph:
        for body in observable_bodies(node.op):
            yield from all_nodes(body)
        yield node


def _same_numbers(node: Node) -> Iterator[tuple[Any, Any]]:
    """Pairs of a value or variable, and one that it is picked from."""
    op = node.op
    for slot in data_slots(node):
        yield node.output, node.inputs[slot]
    if isinstance(op, ReadState):
        yield node.output, op.variable
    elif isinstance(op, WriteState):
        yield op.variable, node.inputs[0]
    elif is_observable(op):
        parameters = [value for body in op.bodies for value in body.inputs]
        yield from zip(parameters, node.inputs[len(node.inputs) - len(parameters) :], strict=True)
        for body in op.bodies:
            yield from zip(node.outputs, body.outputs, strict=True)
        if isinstance(op, Repeat):
            yield from zip(op.body.inputs[: op.carried], op.body.outputs, strict=False)


def origins(graph: Graph) -> dict[Any, list[Any]]:
    """For each value and variable at any depth, those that it is directly made from."""
    found: dict[Any, list[Any]] = {}
    for node in all_nodes(graph):
        pairs = [] if is_observable(node.op) else list(itertools.product(node.outputs, node.inputs))
        for value, origin in (*pairs, *_same_numbers(node)):
            found.setdefault(value, []).append(origin)
    return found


def find_sites(graph: Graph, tied: Iterable[tuple[Value, Value]] = ()) -> dict[Any, GridSite]:
    """The site of each float32 value and variable that has one. Each pair in `tied` shares its."""
    neighbours: dict[Any, list[Any]] = {value: [] for value in graph.inputs if value.dtype == F32}
    picked: set[Any] = set()
    for node in all_nodes(graph):
        for value in node.outputs:
            if value.dtype == F32 and constant_of(value) is None and ending_map(value) is None:
                neighbours.setdefault(value, [])
        for value, origin in _same_numbers(node):
            if value.type.dtype == F32:
                picked.add(value)
                neighbours.setdefault(value, []).append(origin)
                if not _is_constant(origin):
                    neighbours.setdefault(origin, []).append(value)
    for first, second in tied:
        neighbours[first].append(second)
        neighbours[second].append(first)
    sites: dict[Any, GridSite] = {}
    ports = {*graph.inputs, *graph.outputs}
    for start in neighbours:
        site, pending = GridSite(), [start]
        while pending:
            item = pending.pop()
            if _is_constant(item):
                site.constants.append(item.op.array)
            elif item not in sites:
                sites[item] = site
                pending += neighbours[item]
                site.is_port |= item in ports
                site.is_output |= item in graph.outputs
                site.crosses |= getattr(item, "graph", None) is not getattr(start, "graph", graph)
                if not isinstance(item, Value):
                    site.constants.append(item.initial)
                elif isinstance(item.op, Pad):
                    site.constants.append(np.asarray(item.op.fill.value))
    for item in neighbours:
        if isinstance(item, Value):
            sites[item].values.append(item)
            sites[item].sources += [item] * (item not in picked)
    return sites


def _is_constant(item: Any) -> bool:
    return isinstance(item, Value) and constant_of(item) is not None

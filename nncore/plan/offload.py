"""Finds the runs of layers that an accelerator takes, and makes each one node."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from nncore.errors import Failure
from nncore.ir import Array, Graph, Node, Value
from nncore.ir.dims import round_up
from nncore.ops import Builder, Offloaded, Reshape, constant_of
from nncore.plan.bands import Rebuilt
from nncore.plan.budget import shrink
from nncore.plan.pieces import Search
from nncore.plan.place import place_buffers
from nncore.target import Layer, Schedule, Target
from nncore.target.accelerator import Accelerator, LayerRun
from nncore.target.kernel import chain_from


def offloaded(
    base: Schedule, target: Target, plan: Callable[[Graph, Search], Schedule], room: int | None, saves_ram: bool
) -> Schedule | None:
    """None if the engine takes nothing, or cannot keep to `room`. `plan` schedules a graph in the order of its nodes.

    A run keeps its inputs until it ends. To save RAM, the engine gets single layers, and then bands of them.
    """

    def in_runs(schedule: Schedule, longest: float, search: Search = "long") -> Schedule:
        assert target.accelerator
        order = [node for step in schedule.steps for node in step.choice.layer.nodes]
        runs = list(_runs(order, _taken_layers(order, target.accelerator), longest))
        return plan(_with_runs(schedule.graph, order, runs, target), search) if runs else schedule

    best = in_runs(base, math.inf)
    if best is base:
        return None
    if saves_ram or (room is not None and best.arena_bytes > room):
        single = in_runs(base, 1)
        stand_in = replace(base, arena_bytes=single.arena_bytes)
        banded = shrink(
            stand_in, lambda graph, search: in_runs(plan(graph, search), 1, search), None if saves_ram else room
        )
        best = min(best, single if banded is stand_in else banded, key=lambda schedule: schedule.arena_bytes)
    return best if room is None or best.arena_bytes <= room else None


def _taken_layers(order: Sequence[Node], accelerator: Accelerator) -> dict[Node, Layer]:
    """By their last nodes."""
    layers: dict[Node, Layer] = {}
    taken: set[Node] = set()
    for node in order:
        if node in taken or not isinstance(node.op, accelerator.ops):
            continue
        if len(node.outputs) != 1 or not all(x.type.size for x in (*node.inputs, node.output)):
            continue
        chain = chain_from(node, taken)
        offers = (Layer(chain[:length]) for length in range(len(chain), 0, -1))
        if layer := next((each for each in offers if accelerator.declines(each) is None), None):
            layers[layer.nodes[-1]] = layer
            taken.update(layer.nodes)
    return layers


def _runs(order: Sequence[Node], layers: dict[Node, Layer], longest: float) -> Iterator[list[Layer]]:
    """Each grows backwards from its result, for as long as nothing else reads what it takes in."""
    taken = {node for layer in layers.values() for node in layer.nodes}
    run: list[Layer] = []
    members: set[Node] = set()
    for node in reversed(order):
        layer = layers.get(node)
        if node in taken and layer is None:
            continue
        if run and (layer is None or len(run) == longest or not members.issuperset(_readers(layer.output))):
            yield run[::-1]
            run, members = [], set()
        if layer:
            run.append(layer)
            members.update(layer.nodes)
    if run:
        yield run[::-1]


def _readers(value: Value) -> Iterator[Node]:
    for user, _ in value.uses:
        yield from _readers(user.output) if isinstance(user.op, Reshape) else [user]


def _reshapes(value: Value) -> Iterator[Node]:
    for user, _ in value.uses:
        if isinstance(user.op, Reshape):
            yield from (user, *_reshapes(user.output))


def _with_runs(graph: Graph, order: Sequence[Node], runs: Sequence[Sequence[Layer]], target: Target) -> Graph:
    rebuilt = Rebuilt(graph)
    nodes_of = {run[-1].nodes[-1]: (run, _nodes(run)) for run in runs}
    rebuilt.visited.update(node for _, nodes in nodes_of.values() for node in nodes)
    for node in order:
        if node not in nodes_of:
            rebuilt.copy([] if node in rebuilt.visited else rebuilt.with_views([node]))
            continue
        run, nodes = nodes_of[node]
        inner = {each.output for each in nodes}
        outer = list(dict.fromkeys(x for each in nodes for x in each.inputs if x not in inner))
        operands = [x for x in outer if constant_of(x) is None]
        rebuilt.copy(rebuilt.with_views([x.producer for x in operands if x.producer]))
        assert target.accelerator
        means = target.accelerator.means
        op = Offloaded(
            _body(nodes, outer),
            _layer_run(run, operands, target.alignment),
            partial(_as_stated, means, run, operands) if means else None,
        )
        added = rebuilt.b.graph.add(op, [rebuilt.twins[x] for x in operands], run[0].node.origin)
        rebuilt.twins[node.output] = added.output
    rebuilt.copy(rebuilt.with_views([node for node in graph if node not in rebuilt.visited]))
    return rebuilt.b.finish(*(rebuilt.twins[value] for value in graph.outputs))


def _nodes(run: Sequence[Layer]) -> list[Node]:
    """With the reshapes between the layers."""
    inner = [node for layer in run[:-1] for node in (*layer.nodes, *_reshapes(layer.output))]
    return [*inner, *run[-1].nodes]


def _body(nodes: Sequence[Node], outer: Sequence[Value]) -> Graph:
    b, twins = Builder(), {}
    for x in outer:
        array = constant_of(x)
        twins[x] = b.graph.add_input(x.type, x.name) if array is None else b.constant(array)
    for node in nodes:
        twins[node.output] = b.graph.add_copy(node, [twins[x] for x in node.inputs]).output
    return b.finish(twins[nodes[-1].output])


def _layer_run(run: Sequence[Layer], operands: Sequence[Value], alignment: int) -> LayerRun:
    places = {node: place for place, layer in enumerate(run) for node in layer.nodes}
    buffers = [
        (place, 1 + max(map(places.__getitem__, _readers(layer.output))), round_up(layer.output.type.nbytes, alignment))
        for place, layer in enumerate(run[:-1])
    ]
    offsets = place_buffers(buffers) if buffers else []
    addresses = {x: f"in{slot}" for slot, x in enumerate(operands)} | {run[-1].output: "out"}
    for layer, offset in zip(run, offsets, strict=False):
        aliases = layer.output, *(node.output for node in _reshapes(layer.output))
        addresses |= dict.fromkeys(aliases, f"(void *)(scratch + {offset})")
    ends = (offset + size for offset, (*_, size) in zip(offsets, buffers, strict=True))
    return LayerRun(tuple(run), addresses, max(ends, default=0))


def _as_stated(means: Callable[..., Array], run: Sequence[Layer], operands: Sequence[Value], *arrays: Array) -> Array:
    known = dict(zip(operands, arrays, strict=True))
    for layer in run:
        result = np.asarray(means(layer, *(known[x] if x in known else constant_of(x) for x in layer.inputs)))
        if (result.dtype, result.shape) != (layer.output.dtype, layer.output.type.fixed):
            given = f"{result.dtype}{list(result.shape)}"
            raise Failure(f"the accelerator's `means` gives {given} for {layer.node.origin}, not {layer.output.type}")
        known[layer.output] = result
        known |= {node.output: result.reshape(node.output.type.fixed) for node in _reshapes(layer.output)}
    return known[run[-1].output]

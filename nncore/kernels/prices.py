"""Tells each product what scratch and flash are worth in this model, before there is a plan."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

from nncore.ir import Graph, Node
from nncore.kernels.choice import BYTE_PRICE
from nncore.ops import Conv, MatMul
from nncore.target import Context, Layer
from nncore.transform.cost import macs

_USABLE_SHARE = 0.85
"""Of the bytes that are free during a layer, which seldom lie all in one piece."""
_SPEED_BYTE_PRICE = 4
"""At most. A model that uses each weight only a few times has few cycles to a byte, which are worth more."""
_DEARER = 64
"""Once the arena has grown for some layers, they choose again within that."""
_LEAST_ARENA = 4096
_LEAST_WORK_SHARE = 0.15
_MOST_ALIKE = 8
"""So many layers of one shape tell what scratch the others will want."""


def priced_contexts(
    graph: Graph, layers: Sequence[Layer], context: Context, scratch: Callable[[Layer, Context], int]
) -> dict[Node, Context]:
    """The layers at the peak choose first. What scratch they add to the arena is then there for the others."""
    in_use = _ram_in_use(graph, layers)
    peak, added = max(in_use.values(), default=0), 0
    products = sorted(
        (layer for layer in layers if isinstance(layer.op, Conv | MatMul)), key=lambda layer: -in_use[layer.node]
    )
    contexts: dict[Node, Context] = {}
    work = sum(macs(layer.node) for layer in products) or 1
    uses = work // max(sum(int(layer.inputs[1].type.size) for layer in products), 1)
    byte_price = min(uses + 0.5, _SPEED_BYTE_PRICE) if context.goal == "speed" else BYTE_PRICE[context.goal]
    flash = context.target.chip.flash
    context = replace(context, byte_price=byte_price + flash.waits / flash.line)  # each is fetched at least once
    for free, alike in itertools.groupby(
        products, lambda layer: _rounded(int((peak - in_use[layer.node]) * _USABLE_SHARE))
    ):
        level = list(alike)
        share = max(sum(macs(layer.node) for layer in level) / work, _LEAST_WORK_SHARE)
        price = 1 / _rounded(int(max(peak, _LEAST_ARENA) * share))
        own = replace(context, spare_ram=free + added if context.goal == "speed" else 0, ram_price=price)
        needed = max(scratch(layer, own) for layer in _some_of_each_shape(level))
        if context.goal == "speed" and needed > own.spare_ram:
            own, added = replace(own, spare_ram=needed, ram_price=price * _DEARER), needed - free
        contexts |= dict.fromkeys((layer.node for layer in level), own)
    return contexts


def _some_of_each_shape(layers: Iterable[Layer]) -> Iterator[Layer]:
    seen: Counter[Hashable] = Counter()
    for layer in layers:
        shape = layer.op, layer.node.input_types, layer.output.type
        seen[shape] += 1
        if seen[shape] <= _MOST_ALIKE:
            yield layer


def _ram_in_use(graph: Graph, layers: Sequence[Layer]) -> dict[Node, int]:
    """During each layer, if an output replaces the inputs that die with it."""
    place = {node: number for number, node in enumerate(graph)}
    layers = sorted(layers, key=lambda layer: place[layer.nodes[-1]])
    last_reader = {x: layer for layer in layers for x in layer.inputs} | dict.fromkeys(graph.outputs)
    live, in_use = {x: x.type.nbytes for x in graph.inputs}, {}
    total = sum(live.values())
    for layer in layers:
        freed = sum(live.pop(x, 0) for x in layer.inputs if last_reader[x] is layer)
        made = {x: x.type.nbytes for x in layer.outputs}
        in_use[layer.node] = total + max(sum(made.values()) - freed, 0)
        live |= made
        total += sum(made.values()) - freed
    return in_use


def _rounded(nbytes: int) -> int:
    """Down, to three significant bits, so that like layers share their code."""
    dropped = max(nbytes.bit_length() - 3, 0)
    return nbytes >> dropped << dropped

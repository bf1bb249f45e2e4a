"""Turns a tile plan into transfers and kernel calls, in an order that overlaps the two."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from nncore.ir import Array, Value
from nncore.ir.access import Box
from nncore.ir.dims import round_up
from nncore.ir.types import row_major_strides
from nncore.ops import Builder, constant_of
from nncore.target import Choice, Layer, TilePlan
from nncore.target.tiling import Action, Place, Stride, TileCall, Tiling, Transfer, Wait
from nncore.transform.tiles import Tile, cut_layer, is_unbroken, sizes, whole

Generate: TypeAlias = Callable[[Layer, Layer], Choice]
"""The code for all of a tile's layer, given the layer that it was cut from."""


class Site(NamedTuple):
    """Where one layer's data lies, and where it may work."""

    places: Mapping[Value, Place]
    reachable: frozenset[Value]
    constants: str
    constants_reachable: bool
    workspace: Place
    alignment: int
    cores: int


@dataclass
class _Kind:
    """The tiles that share code. Their constants are one block, and so one transfer."""

    choice: Choice
    block: Array
    offsets: dict[str, int]


@dataclass
class _TileBuffer:
    """Stages one stream. `contents` says, for each tile that needs it, what it holds then."""

    size: int = 0
    contents: dict[int, Hashable] = field(default_factory=dict)
    offsets: dict[int, int] = field(default_factory=dict)
    fresh: set[int] = field(default_factory=set)


class _NearLayout(NamedTuple):
    buffers: dict[str, _TileBuffer]
    scratch_offset: int
    used: int


class TiledLayer:
    """The tiles of one plan, with their code."""

    def __init__(self, choice: Choice, plan: TilePlan, generate: Generate, alignment: int) -> None:
        self.choice, self.plan, self._generate, self._alignment = choice, plan, generate, alignment
        self._kinds: dict[Hashable, _Kind] = {}
        self._blocks: dict[bytes, Array] = {}
        self._stagings: dict[Hashable, _NearLayout] = {}
        self.tiles = list(self._cut())

    @property
    def constant_bytes(self) -> int:
        return sum(round_up(len(block), self._alignment) for block in self._blocks)

    def workspace(self, site: Site) -> int:
        """The bytes that `arrange` would take, at a small part of its cost."""
        return self._staging(site).used

    def arrange(self, site: Site) -> Tiling:
        buffers, scratch_offset, used = self._staging(site)
        scratch = _moved(site.workspace, scratch_offset)
        loads, calls, stores = zip(
            *(self._tile(n, site, buffers, scratch) for n in range(len(self.tiles))), strict=True
        )
        actions: list[Action] = []
        for tile, call in enumerate(calls):
            earlier_store = stores[tile - 1] if tile else []
            if self.plan.double_buffered:
                actions += [
                    *(() if tile else loads[0]),
                    Wait(),
                    *earlier_store,
                    *itertools.chain(*loads[tile + 1 : tile + 2]),
                ]
            else:
                actions += [*earlier_store, *loads[tile], Wait()]
            actions.append(call)
        actions = list(_without_idle_waits([*actions, *stores[-1], Wait()]))
        transfers = [action for action in actions if isinstance(action, Transfer)]
        moved = sum(each.length * math.prod(loop.times for loop in each.loops) for each in transfers)
        return Tiling(self.plan, tuple(actions), used, moved)

    def _cut(self) -> Iterator[tuple[_Kind, dict[str, tuple[Value, Box]]]]:
        layer = self.choice.layer
        names = [f"in{slot}" for slot in range(len(layer.inputs))] + [
            f"out{n or ''}" for n in range(len(layer.outputs))
        ]
        values = [*layer.inputs, *layer.outputs]
        if len(layer.outputs) != 1 or self.plan.shape == layer.output.type.fixed:
            yield self._kind(self.choice), {name: (x, whole(x)) for name, x in zip(names, values, strict=True)}
            return
        shape, tile_shape = layer.output.type.fixed, self.plan.shape
        for corner in itertools.product(*(range(0, shape[axis], tile_shape[axis]) for axis in self.plan.order)):
            starts = dict(zip(self.plan.order, corner, strict=True))
            box = tuple((starts[axis], min(starts[axis] + tile_shape[axis], size)) for axis, size in enumerate(shape))
            tile = cut_layer(layer, box)
            if tile is None:
                raise CannotCut(f"{layer.op.kind} cannot be cut into tiles of {list(tile_shape)}")
            parts = [
                sizes(part) if constant_of(x) is None else part
                for x, part in zip(layer.inputs, tile.boxes, strict=True)
            ]
            key = tile.op, *parts
            if key not in self._kinds:
                self._kinds[key] = self._kind(self._generate(_alone(layer, tile), layer))
            yield self._kinds[key], dict(zip(names, zip(values, [*tile.boxes, box], strict=True), strict=True))

    def _kind(self, choice: Choice) -> _Kind:
        data, offsets = bytearray(), {}
        for name, tensor in choice.parameters.items():
            if not isinstance(tensor, Value):
                data += bytes(-len(data) % self._alignment)
                offsets[name] = len(data)
                data += tensor.tobytes()
        block = bytes(data)
        return _Kind(choice, self._blocks.setdefault(block, np.frombuffer(block, np.uint8)), offsets)

    def _staging(self, site: Site) -> _NearLayout:
        key = site.constants_reachable, *((x, at.offset) for x, at in site.places.items() if x in site.reachable)
        if key in self._stagings:
            return self._stagings[key]
        buffers, used = self._buffers(site), 0
        for buffer in buffers.values():
            size, held, turn = round_up(buffer.size, site.alignment), None, -1
            for tile, content in buffer.contents.items():
                if content != held:
                    held, turn = content, turn + 1
                    buffer.fresh.add(tile)
                buffer.offsets[tile] = used + size * (turn % 2) * self.plan.double_buffered
            used += size * (2 if turn and self.plan.double_buffered else 1)
        codes = [kind.choice.code for kind, _ in self.tiles]
        scratch = max(round_up(code.scratch, site.alignment) * (site.cores if code.splits else 1) for code in codes)
        return self._stagings.setdefault(key, _NearLayout(buffers, used, used + scratch))

    def _buffers(self, site: Site) -> dict[str, _TileBuffer]:
        buffers: dict[str, _TileBuffer] = {}

        def need(name: str, tile: int, content: Hashable, size: int) -> None:
            buffer = buffers.setdefault(name, _TileBuffer())
            buffer.size, buffer.contents[tile] = max(buffer.size, size), content

        for tile, (kind, parts) in enumerate(self.tiles):
            if kind.offsets and not site.constants_reachable:
                need("constants", tile, id(kind.block), kind.block.size)
            for name, (x, box) in parts.items():
                if isinstance(kind.choice.parameters.get(name), Value):
                    direct = x in site.reachable and is_unbroken(box, x.type.fixed)
                    if not direct or _corner(site.places[x], x, box).offset % kind.choice.code.alignment:
                        need(name, tile, box, math.prod(sizes(box)) * x.dtype.itemsize)
        return buffers

    def _tile(
        self, tile: int, site: Site, buffers: dict[str, _TileBuffer], scratch: Place
    ) -> tuple[list[Transfer], TileCall, list[Transfer]]:
        kind, parts = self.tiles[tile]
        staged = {
            name: _moved(site.workspace, each.offsets[tile]) for name, each in buffers.items() if tile in each.offsets
        }
        loads, stores, places = [], [], {"scratch": scratch}
        constants = Place(site.constants, 0, kind.block)
        if "constants" in staged and tile in buffers["constants"].fresh and kind.block.size:
            loads.append(Transfer(staged["constants"], constants, kind.block.size))
        places |= {name: _moved(staged.get("constants", constants), offset) for name, offset in kind.offsets.items()}
        for name, (x, box) in parts.items():
            if not isinstance(kind.choice.parameters.get(name), Value):
                continue
            home = _corner(site.places[x], x, box)
            places[name] = staged.get(name, home)
            if name in staged and tile in buffers[name].fresh and all(sizes(box)):
                load = _gathering(staged[name], home, x, box)
                if name.startswith("in"):
                    loads.append(load)
                else:
                    backwards = tuple(Stride(each.times, each.source, each.to) for each in load.loops)
                    stores.append(replace(load, to=home, source=load.to, loops=backwards))
        return loads, TileCall(kind.choice, places), stores


class CannotCut(Exception):
    """The plan asks for a tile that the op cannot compute alone."""


def _alone(layer: Layer, tile: Tile) -> Layer:
    """The tile as a layer of a graph of its own."""
    b, operands = Builder(), []
    for x, box in zip(layer.inputs, tile.boxes, strict=True):
        array = constant_of(x)
        part = None if array is None else array[tuple(slice(*span) for span in box)]
        operands.append(b.input(None, x.dtype, sizes(box)) if part is None else b.constant(part))
    pending = iter(operands)
    nodes = [b.graph.add_copy(layer.node, [next(pending) for _ in layer.node.inputs], op=tile.op)]
    for previous, node in itertools.pairwise(layer.nodes):
        inputs = [nodes[-1].output if x is previous.output else next(pending) for x in node.inputs]
        nodes.append(b.graph.add_copy(node, inputs))
    return Layer(tuple(nodes))


def _moved(place: Place, offset: int) -> Place:
    return place._replace(offset=place.offset + offset)


def _corner(place: Place, x: Value, box: Box) -> Place:
    strides = row_major_strides(x.type.fixed)
    return _moved(place, x.dtype.itemsize * sum(start * step for (start, _), step in zip(box, strides, strict=True)))


def _gathering(to: Place, source: Place, x: Value, box: Box) -> Transfer:
    """From a box of `x` to a dense copy of it, in the fewest loops."""
    length, loops = x.dtype.itemsize, list[Stride]()
    packed = length
    for size, step in zip(reversed(sizes(box)), reversed(row_major_strides(x.type.fixed)), strict=True):
        stride = step * x.dtype.itemsize
        if not loops and stride == length:
            length *= size
        elif loops and stride == loops[0].times * loops[0].source:
            loops[0] = loops[0]._replace(times=loops[0].times * size)
        elif size > 1:
            loops.insert(0, Stride(size, packed, stride))
        packed *= size
    return Transfer(to, source, length, tuple(loops))


def _without_idle_waits(actions: list[Action]) -> Iterator[Action]:
    pending = False
    for action in actions:
        if pending or not isinstance(action, Wait):
            yield action
        pending = isinstance(action, Transfer) or (pending and isinstance(action, TileCall))

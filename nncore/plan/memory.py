"""From chosen kernels to a schedule: the order of the steps, and a place in one arena for everything."""

from __future__ import annotations

import bisect
from collections.abc import Mapping

import numpy as np

from nncore.errors import Unsupported
from nncore.ir import Graph, Node, Value
from nncore.ops import Variable
from nncore.plan.check import check_placement
from nncore.plan.pieces import Piece, demand, place_pieces
from nncore.plan.storage import Group, Item, Storage
from nncore.plan.timeline import Moment, Timeline
from nncore.target import Buffer, Choice, Schedule, Step, Target
from nncore.target.schedule import Placer

LARGEST_ARENA = 2**31 - 1
_MOST_PIECES = 200
"""A group with more distinct views than this is placed as one block, which keeps planning linear."""


def plan_memory(
    graph: Graph,
    choices: Mapping[Node, Choice],
    target: Target,
    parts: int = 1,
    keep_inputs: bool = False,
    reorder: bool = True,
) -> Schedule:
    """`graph` has been through `isolate`. Each of `parts` threads gets scratch of its own."""
    storage = Storage(graph, max((choice.code.alignment for choice in choices.values()), default=1))
    timeline = Timeline(graph, choices, storage, reorder and target.frugal, keep_inputs)
    layout = _Layout(storage, timeline, target, parts)
    needed = demand(layout.pieces, layout.leads)
    bound = int(needed.max())
    if bound > LARGEST_ARENA:
        raise Unsupported(f"the model needs an arena of {bound} bytes, and the limit is 2 GiB; bind smaller dimensions")
    if target.planner:
        places = _ask(target.planner, layout.pieces, target.alignment)
    else:
        places = place_pieces(layout.pieces, layout.leads, target.alignment, bound, target.frugal).tolist()
    check_placement(layout.pieces, layout.leads, places, target.alignment)

    def step(moment: Moment) -> Step:
        scratch = places[layout.scratch[moment.time]] if moment.time in layout.scratch else 0
        return Step(moment.choice, scratch, tuple(tuple(map(step, body)) for body in moment.bodies))

    times = [moment.time for moment in timeline.moments]

    def step_at(time: int) -> int:
        return max(bisect.bisect_right(times, time) - 1, 0)

    offsets = {item: places[layout.numbers[group]] + group.offsets[item] for item, group in storage.groups.items()}
    buffers = tuple(
        Buffer(name, places[piece.group] + piece.offset, piece.size, step_at(piece.first), step_at(piece.end - 1) + 1)
        for name, piece in zip(layout.names, layout.pieces, strict=True)
        if piece.size and piece.first < piece.end
    )
    return Schedule(
        graph,
        tuple(map(step, timeline.moments)),
        {item: offset for item, offset in offsets.items() if isinstance(item, Value)},
        {item: offset for item, offset in offsets.items() if isinstance(item, Variable)},
        buffers,
        max((buffer.offset + buffer.size for buffer in buffers), default=0),
        tuple(np.maximum.reduceat(needed, [0, *times[1:]]).tolist() if times else ()),
    )


class _Layout:
    """The pieces to place. Values on the same bytes of a group are one piece."""

    def __init__(self, storage: Storage, timeline: Timeline, target: Target, parts: int) -> None:
        self.numbers = {group: number for number, group in enumerate(dict.fromkeys(storage.groups.values()))}
        self.pieces: list[Piece] = []
        self.names: list[str] = []
        self.scratch: dict[int, int] = {}
        self.leads: dict[tuple[int, int], int] = {}
        self._piece_of: dict[Item, int] = {}
        for group in self.numbers:
            self._add_group(group, timeline.lives)
        for time, choice in timeline.calls.items():
            if choice.code.scratch:
                each = -(-choice.code.scratch // target.alignment) * target.alignment
                self.scratch[time] = len(self.numbers) + len(self.scratch)
                self.pieces.append(
                    Piece(self.scratch[time], 0, each * (parts if choice.code.splits else 1), time, time + 1)
                )
                self.names.append("scratch")
            if target.frugal and not target.planner and not choice.code.splits and len(choice.layer.outputs) == 1:
                self._add_leads(time, choice)

    def _add_group(self, group: Group, lives: Mapping[Item, list[int]]) -> None:
        spans: dict[tuple[int, int], list[Item]] = {}
        for item, offset in group.offsets.items():
            spans.setdefault((offset, item.type.nbytes), []).append(item)
        coarse = len(spans) > _MOST_PIECES
        for (offset, size), items in ({(0, group.size): list(group.offsets)} if coarse else spans).items():
            times = [lives[item] for item in items if item in lives]
            if not times:  # it stays inside one layer
                size, times = 0, [[0, 0]]
            self._piece_of |= dict.fromkeys(() if coarse else items, len(self.pieces))
            self.pieces.append(Piece(self.numbers[group], offset, size, min(times)[0], max(end for _, end in times)))
            self.names.append(next((item.name for item in items if item.name), ""))

    def _add_leads(self, time: int, choice: Choice) -> None:
        output = self._piece_of.get(choice.layer.output)
        if output is None or self.pieces[output].first != time:
            return
        slots: dict[int | None, list[int]] = {}
        for slot, x in enumerate(choice.layer.inputs):
            slots.setdefault(self._piece_of.get(x), []).append(slot)
        for source, readers in slots.items():
            if source is not None and self.pieces[source].end == time + 1 and set(readers) <= set(choice.code.lead):
                self.leads[output, source] = max(choice.code.lead[slot] for slot in readers)


def _ask(planner: Placer, pieces: list[Piece], alignment: int) -> list[int]:
    """A plugin's planner sees each group as one buffer."""
    blocks: dict[int, tuple[int, int, int]] = {}
    for piece in pieces:
        first, end, size = blocks.get(piece.group, (piece.first, piece.end, 0))
        top = -(-(piece.offset + piece.size) // alignment) * alignment
        blocks[piece.group] = min(first, piece.first), max(end, piece.end), max(size, top)
    return [int(offset) for offset in planner([blocks[number] for number in range(len(blocks))])]

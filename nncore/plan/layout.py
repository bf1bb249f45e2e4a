"""A graph's values and scratch as pieces to place, and a placement of those as a schedule."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from nncore.errors import Unsupported
from nncore.ir import Graph, Node, Value
from nncore.ir.dims import round_up
from nncore.ops import Variable
from nncore.plan.check import check_placement
from nncore.plan.pieces import Piece, Search, demand, place_pieces
from nncore.plan.storage import Group, Storable, Storage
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
    search: Search = "long",
) -> Schedule:
    """One arena for all. `graph` has been through `isolate`. Each of `parts` threads gets scratch of its own."""
    layout = Layout(graph, choices, target, parts, keep_inputs, reorder)
    places = layout.place(layout.pieces, target.alignment, search=search)

    def step(moment: Moment) -> Step:
        return Step(moment.choice, places[layout.scratch[moment.time]] if moment.time in layout.scratch else 0)

    return layout.schedule(layout.pieces, places, step)


class Layout:
    """Values on the same bytes of a group are one piece."""

    def __init__(
        self, graph: Graph, choices: Mapping[Node, Choice], target: Target, parts: int, keep_inputs: bool, reorder: bool
    ) -> None:
        self.graph, self.target = graph, target
        self.saves_ram = target.chip.scarce_ram
        alignment = max((choice.code.alignment for choice in choices.values()), default=1)
        self.storage = Storage(graph, alignment, scans_in_place=not target.levels)
        self.timeline = Timeline(graph, choices, self.storage, reorder and self.saves_ram, keep_inputs)
        self.numbers = {group: number for number, group in enumerate(dict.fromkeys(self.storage.groups.values()))}
        self.pieces: list[Piece] = []
        self.names: list[str] = []
        self.scratch: dict[int, int] = {}
        self.margins: dict[tuple[int, int], int] = {}
        self._piece_of: dict[Storable, int] = {}
        for group in self.numbers:
            self._add_group(group, self.timeline.lives)
        for time, choice in self.timeline.calls.items():
            if choice.code.scratch:
                size = round_up(choice.code.scratch, target.alignment) * (parts if choice.code.splits else 1)
                self.scratch[time] = len(self.numbers) + len(self.scratch)
                self.pieces.append(Piece(self.scratch[time], 0, size, time, time + 1))
                self.names.append("scratch")
            if self.saves_ram and not target.planner and not choice.code.splits and len(choice.layer.outputs) == 1:
                self._add_margins(time, choice)

    def locate(self, item: Storable) -> tuple[int, int]:
        """The number of the item's group, and its offset there."""
        group = self.storage.groups[item]
        return self.numbers[group], group.offsets[item]

    def place(
        self, pieces: Sequence[Piece], alignment: int, enough: int | None = None, search: Search = "long"
    ) -> list[int]:
        """The offset of each group. `pieces` are these pieces, perhaps with some emptied and others added.

        The search ends early if all fits into `enough` bytes.
        """
        bound = int(demand(pieces, self.margins).max())
        if bound > LARGEST_ARENA:
            raise Unsupported(f"the model needs an arena of {bound} bytes, and the limit is 2 GiB; bind smaller sizes")
        if self.target.planner:
            places = _ask(self.target.planner, pieces, alignment)
        else:
            search = search if self.saves_ram else "none"
            places = place_pieces(pieces, self.margins, alignment, max(bound, enough or 0), search).tolist()
        check_placement(pieces, self.margins, places, alignment)
        return places

    def schedule(self, pieces: Sequence[Piece], places: Sequence[int], step_of: Callable[[Moment], Step]) -> Schedule:
        """`pieces` are those in the arena."""

        def step(moment: Moment) -> Step:
            return replace(step_of(moment), bodies=tuple(tuple(map(step, body)) for body in moment.bodies))

        times = [moment.time for moment in self.timeline.moments]

        def step_at(time: int) -> int:
            return max(bisect.bisect_right(times, time) - 1, 0)

        offsets = {item: places[self.numbers[each]] + each.offsets[item] for item, each in self.storage.groups.items()}
        buffers = tuple(
            Buffer(name, places[each.group] + each.offset, each.size, step_at(each.first), step_at(each.end - 1) + 1)
            for name, each in zip(self.names, pieces, strict=True)
            if each.size and each.first < each.end
        )
        needed = np.pad(demand(pieces, self.margins), (0, self.timeline.now))
        return Schedule(
            self.graph,
            tuple(map(step, self.timeline.moments)),
            {item: offset for item, offset in offsets.items() if isinstance(item, Value)},
            {item: offset for item, offset in offsets.items() if isinstance(item, Variable)},
            buffers,
            max((buffer.offset + buffer.size for buffer in buffers), default=0),
            tuple(np.maximum.reduceat(needed, [0, *times[1:]]).tolist() if times else ()),
            scans={item: scans for item, scans in self.storage.scans.items() if isinstance(item, Value)},
        )

    def _add_group(self, group: Group, lives: Mapping[Storable, list[int]]) -> None:
        spans: dict[tuple[int, int], list[Storable]] = {}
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

    def _add_margins(self, time: int, choice: Choice) -> None:
        output = self._piece_of.get(choice.layer.output)
        if output is None or self.pieces[output].first != time:
            return
        slots: dict[int | None, list[int]] = {}
        for slot, x in enumerate(choice.layer.inputs):
            slots.setdefault(self._piece_of.get(x), []).append(slot)
        for source, readers in slots.items():
            if source is not None and self.pieces[source].end == time + 1 and set(readers) <= set(choice.code.margins):
                self.margins[output, source] = max(choice.code.margins[slot] for slot in readers)


def _ask(planner: Placer, pieces: Sequence[Piece], alignment: int) -> list[int]:
    """A plugin's planner sees each group as one buffer."""
    blocks: dict[int, tuple[int, int, int]] = {}
    for piece in pieces:
        first, end, size = blocks.get(piece.group, (piece.first, piece.end, 0))
        top = round_up(piece.offset + piece.size, alignment)
        blocks[piece.group] = min(first, piece.first), max(end, piece.end), max(size, top)
    return [int(offset) for offset in planner([blocks[number] for number in range(len(blocks))])]

"""Gives every tensor a home: the first level if there is room to spare, else the arena, else the memories beyond."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from nncore.errors import Failure
from nncore.ir import Value
from nncore.ir.dims import round_up
from nncore.ops import Branch, Repeat, WriteState
from nncore.plan.layout import Layout
from nncore.plan.pieces import Piece, demand
from nncore.plan.timeline import Moment
from nncore.target import Hierarchy, Memory

_WORKING_SHARE = 3
"""A layer that must stream keeps one part in this many of the first level for its tiles."""
POINTER_BYTES = 8


def every_moment(moments: Sequence[Moment]) -> Iterator[Moment]:
    for moment in moments:
        yield moment
        for body in moment.bodies:
            yield from every_moment(body)


def is_control(moment: Moment) -> bool:
    return isinstance(moment.choice.layer.op, Repeat | Branch | WriteState)


class Homes:
    """`memory` and `places` are by group number, and `peaks` by memory."""

    def __init__(self, layout: Layout, hierarchy: Hierarchy, own_bytes: Mapping[int, int], crowded: set[int]) -> None:
        """`own_bytes` has each call's constants and scratch, by time. Nothing stays in the first level at a time that
        is `crowded`."""
        self.layout, self.hierarchy = layout, hierarchy
        self.near, self.main = hierarchy.memories[:2]
        self.memory = [self.main] * len(layout.numbers)
        self.places = [0] * len(layout.numbers)
        self.peaks = {each.name: 0 for each in hierarchy.memories}
        self._movable = set(range(len(layout.numbers))) - self._pinned()
        self._keep_near(own_bytes, crowded)
        outer = [each for each in hierarchy.memories[1:] if each.writable]
        for memory, beyond in zip(outer, [*outer[1:], None], strict=True):
            self._fill(memory, beyond)

    def pieces_in(self, memory: Memory) -> list[Piece]:
        return [each if self.memory[each.group] is memory else each._replace(size=0) for each in self.layout.pieces]

    def workspace(self, time: int) -> tuple[int, int]:
        """The offset and the size of the largest gap in the first level."""
        alignment, capacity = self.alignment(self.near), self.near.size or 0
        live = sorted(
            (self.places[each.group] + each.offset, each.size)
            for each in self._near_pieces
            if each.first <= time < each.end
        )
        gaps, reach = [], 0
        for start, size in [*live, (capacity, 0)]:
            gaps.append((reach, start - reach))
            reach = max(reach, round_up(start + size, alignment))
        return max(gaps, key=lambda gap: gap[1])

    def alignment(self, memory: Memory) -> int:
        return max(memory.alignment, self.layout.target.alignment)

    def _pinned(self) -> set[int]:
        """The caller, loops and branches reach these directly."""
        layout = self.layout
        values: list[Value] = [*layout.graph.inputs, *layout.graph.outputs]
        for moment in filter(is_control, every_moment(layout.timeline.moments)):
            layer = moment.choice.layer
            values += [
                *layer.inputs,
                *layer.outputs,
                *(x for body in layer.op.bodies for x in (*body.inputs, *body.outputs)),
            ]
        stateful = {number for group, number in layout.numbers.items() if group.variable}
        return stateful | {layout.locate(x)[0] for x in values if x in layout.storage.groups}

    def _keep_near(self, own_bytes: Mapping[int, int], crowded: set[int]) -> None:
        """Greedily, those that save most traffic for the room and the time that they take."""
        layout, capacity = self.layout, self.near.size or 0
        count = layout.timeline.now + 1
        resident, outside = np.zeros(count, np.int64), np.zeros(count, np.int64)
        uses: dict[int, list[tuple[int, int]]] = {}
        for time, choice in layout.timeline.calls.items():
            outside[time] = own_bytes.get(time, 0)
            for x in (*choice.layer.inputs, *choice.layer.outputs):
                if x in layout.storage.groups and time in own_bytes:
                    uses.setdefault(layout.locate(x)[0], []).append((time, x.type.nbytes))
                    outside[time] += round_up(x.type.nbytes, self.alignment(self.near))
        resident[list(crowded)] = capacity
        spans = self._spans()

        def worth(number: int) -> float:
            size, first, end = spans[number]
            return sum(nbytes for _, nbytes in uses[number]) / (end - first) + size * 1e-9

        kept: list[int] = []
        for number in sorted((n for n in sorted(self._movable) if n in uses and n in spans), key=worth, reverse=True):
            size, first, end = spans[number]
            rest = outside[first:end].copy()
            for time, nbytes in uses[number]:
                rest[time - first] -= nbytes
            if (resident[first:end] + size + np.minimum(rest, capacity // _WORKING_SHARE) <= capacity).all():
                resident[first:end] += size
                outside[first:end] = rest
                kept.append(number)
        while True:
            chosen = set(kept)
            self.memory = [self.near if number in chosen else self.main for number in range(len(self.memory))]
            self._near_pieces = [each for each in self.pieces_in(self.near) if each.size]
            room = np.minimum(outside, capacity // _WORKING_SHARE).tolist()
            reserved = [Piece(len(self.memory) + n, 0, room[time], time, time + 1) for n, time in enumerate(own_bytes)]
            pieces = [*self.pieces_in(self.near), *reserved]
            places = layout.place(pieces, self.alignment(self.near))
            over = [each for each in pieces if each.size and places[each.group] + each.offset + each.size > capacity]
            in_the_way = [n for n in kept if any(spans[n][1] < each.end and each.first < spans[n][2] for each in over)]
            if not in_the_way:
                break
            kept.remove(in_the_way[-1])
            for time, nbytes in uses[in_the_way[-1]]:
                outside[time] += nbytes
        self._settle(self.near, places, 0)

    def _spans(self) -> dict[int, tuple[int, int, int]]:
        spans: dict[int, tuple[int, int, int]] = {}
        for each in self.layout.pieces:
            if each.size and each.first < each.end:
                size, first, end = spans.get(each.group, (0, each.first, each.end))
                top = round_up(each.offset + each.size, self.alignment(self.near))
                spans[each.group] = max(size, top), min(first, each.first), max(end, each.end)
        return spans

    def _fill(self, memory: Memory, beyond: Memory | None) -> None:
        """Sends the largest tensor at the peak further out, until the rest fits."""
        base = round_up(POINTER_BYTES * len(self.hierarchy.regions), self.alignment(memory)) * (memory is self.main)
        capacity = 2**62 if memory.size is None else memory.size
        while True:
            pieces = self.pieces_in(memory)
            needed = demand(pieces, {})
            least, peak = base + int(needed.max()), int(needed.argmax())
            movable = [each for each in pieces if each.group in self._movable and each.size]
            culprits = [each for each in movable if each.first <= peak < each.end]
            if least <= capacity or not (culprits and beyond):
                self._settle(memory, self.layout.place(pieces, self.alignment(memory)), base)
                if self.peaks[memory.name] <= capacity:
                    return
                culprits = movable if least <= capacity else []
            if not culprits or beyond is None:
                choice = self.layout.timeline.calls.get(peak)
                where = choice.layer.node.origin if choice and choice.layer.node.origin else "the inputs and outputs"
                raise Failure(
                    f"the model needs {self.peaks[memory.name]} bytes of {memory.name}, which has {memory.size}; "
                    f"the peak is at {where}"
                )
            self.memory[max(culprits, key=lambda each: each.size).group] = beyond

    def _settle(self, memory: Memory, places: Sequence[int], base: int) -> None:
        for number, home in enumerate(self.memory):
            if home is memory:
                self.places[number] = base + places[number]
        tops = [self.places[each.group] + each.offset + each.size for each in self.pieces_in(memory) if each.size]
        self.peaks[memory.name] = round_up(max([base, *tops]), self.alignment(memory))

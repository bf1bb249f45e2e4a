"""Gives every tensor a home: the first level if there is room to spare, else the arena, else the memories beyond."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nncore.errors import Failure
from nncore.ir import Array, Value
from nncore.ir.dims import round_up
from nncore.ops import Branch, Repeat, WriteState
from nncore.plan.layout import Layout
from nncore.plan.pieces import Piece, demand
from nncore.plan.timeline import Moment
from nncore.target import Hierarchy, Memory

_WORKING_SHARE = 3
"""A layer that must stream keeps one part in this many of the first level for its tiles, beside its scratch."""
_SPARE_SHARES = (0.98, 0.85, 0.7)
POINTER_BYTES = 8


def every_moment(moments: Sequence[Moment]) -> Iterator[Moment]:
    for moment in moments:
        yield moment
        for body in moment.bodies:
            yield from every_moment(body)


def is_control(moment: Moment) -> bool:
    return isinstance(moment.choice.layer.op, Repeat | Branch | WriteState)


class Need(NamedTuple):
    """The bytes that a whole layer takes of the first level, besides its tensors."""

    constants: int
    scratch: int


class Homes:
    """`memory` and `places` are by group number, and `peaks` by memory."""

    def __init__(self, layout: Layout, hierarchy: Hierarchy, needs: Mapping[int, Need], crowded: set[int]) -> None:
        """`needs` are by time. Nothing stays in the first level at a time that is `crowded`."""
        self.layout, self.hierarchy = layout, hierarchy
        self.near, self.main = hierarchy.memories[:2]
        self.memory = [self.main] * len(layout.numbers)
        self.places = [0] * len(layout.numbers)
        self.peaks = {each.name: 0 for each in hierarchy.memories}
        self._movable = set(range(len(layout.numbers))) - self._pinned()
        self._keep_near(needs, crowded)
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

    def _keep_near(self, needs: Mapping[int, Need], crowded: set[int]) -> None:
        """Greedily, those that save most traffic for the room and the time that they take."""
        layout, capacity, spans = self.layout, self.near.size or 0, self._spans()
        resident, outside, enough = np.zeros((3, layout.timeline.now + 1), np.int64)
        uses: dict[int, list[tuple[int, int]]] = {}
        for time, need in needs.items():
            outside[time], enough[time] = sum(need), min(need.scratch, capacity // 2) + capacity // _WORKING_SHARE
            layer = layout.timeline.calls[time].layer
            for x in (x for x in (*layer.inputs, *layer.outputs) if x in layout.storage.groups):
                uses.setdefault(layout.locate(x)[0], []).append((time, x.type.nbytes))
                outside[time] += round_up(x.type.nbytes, self.alignment(self.near))
        resident[list(crowded)] = capacity

        def keep(number: int, sign: int) -> None:
            size, first, end = spans[number]
            resident[first:end] += sign * size
            for time, nbytes in uses[number]:
                outside[time] -= sign * nbytes
            self.memory[number] = self.near if sign > 0 else self.main

        def worth(number: int) -> tuple[float, int]:
            size, first, end = spans[number]
            return sum(nbytes for _, nbytes in uses[number]) / (end - first), size

        kept = sorted((n for n in sorted(self._movable) if n in uses and n in spans), key=worth, reverse=True)
        for number in kept:
            keep(number, 1)
            during = slice(*spans[number][1:])
            if (resident[during] + np.minimum(outside[during], enough[during]) > capacity).any():
                keep(number, -1)
        while True:
            places, over = self._place_near(np.minimum(outside, enough))
            clashes = (n for n in reversed(kept) if any(spans[n][1] < x.end and x.first < spans[n][2] for x in over))
            if (least_worth := next((n for n in clashes if self.memory[n] is self.near), None)) is None:
                break
            keep(least_worth, -1)
        for share in _SPARE_SHARES:  # larger gaps allow larger tiles
            spare = np.maximum((capacity - resident) * share, enough).astype(np.int64)
            wider, over = self._place_near(np.minimum(outside, spare))
            if not over:
                places = wider
                break
        self._near_pieces = [each for each in self.pieces_in(self.near) if each.size]
        self._settle(self.near, places, 0)

    def _place_near(self, gaps: Array) -> tuple[list[int], list[Piece]]:
        """Places what stays in the first level, with a gap at each time. Also gives the pieces that stick out."""
        reserved = [Piece(len(self.memory) + time, 0, gap, time, time + 1) for time, gap in enumerate(gaps.tolist())]
        pieces = [*self.pieces_in(self.near), *reserved]
        places = self.layout.place(pieces, self.alignment(self.near), self.near.size)
        return places, [x for x in pieces if x.size and places[x.group] + x.offset + x.size > (self.near.size or 0)]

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

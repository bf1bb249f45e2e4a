"""Offsets for plain buffers: the least height that a bounded, deterministic search can find."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator

import numpy as np

from nncore.errors import Failure, UsageError
from nncore.ir import Array
from nncore.plan.check import check_placement
from nncore.plan.packing import Packer
from nncore.plan.pieces import Piece, demand, place_pieces

_MOST_SEARCHED = 2000
_WORK_TO_FIT = 2_500_000_000
_WORK_TO_SHRINK = 200_000_000
_SHRINKING_ROUNDS = 8


def place_buffers(buffers: Iterable[tuple[int, int, int]], capacity: int | None = None) -> list[int]:
    """The offset of each (first, end, size), such that buffers whose half-open lifetimes meet do not overlap.

    With a `capacity`, any placement within it is returned, and `Failure` is raised if none is found. Offsets are
    multiples of whatever divides all the sizes.
    """
    pieces = _pieces(buffers)
    bound = int(demand(pieces, {}).max())
    if capacity is not None and bound > capacity:
        raise Failure(f"the buffers need {bound} bytes at once, and the capacity is {capacity}")
    offsets = place_pieces(pieces, {}, 1, bound, search="none")
    for part in _independent(pieces):
        numbers = [piece.group for piece in part]
        if len(part) <= _MOST_SEARCHED and _height(part, offsets[numbers]) > (capacity or bound):
            search = _Search(part)
            found = search.fit(capacity, _WORK_TO_FIT) if capacity else search.shrink(offsets[numbers], bound)
            offsets[numbers] = offsets[numbers] if found is None else found
            bound = max(bound, _height(part, offsets[numbers]))
        if capacity is not None and _height(part, offsets[numbers]) > capacity:
            raise Failure(f"found no placement within {capacity} bytes; there is one within {_height(pieces, offsets)}")
    check_placement(pieces, {}, offsets.tolist())
    return offsets.tolist()


def _height(pieces: list[Piece], offsets: Array) -> int:
    return max(int(offset) + piece.size for offset, piece in zip(offsets, pieces, strict=True))


def _independent(pieces: list[Piece]) -> list[list[Piece]]:
    """The buffers that are not empty, in order of time, split wherever none is live."""
    parts: list[list[Piece]] = []
    reach = -1
    for piece in sorted((piece for piece in pieces if piece.size), key=lambda piece: piece.first):
        if piece.first >= reach:
            parts.append([])
        parts[-1].append(piece)
        reach = max(reach, piece.end)
    return parts


def _pieces(buffers: Iterable[tuple[int, int, int]]) -> list[Piece]:
    """Time is renumbered, so that only its order matters."""
    listed = [(operator.index(first), operator.index(end), operator.index(size)) for first, end, size in buffers]
    for number, (first, end, size) in enumerate(listed):
        if end < first or not 0 <= size < 2**48:
            raise UsageError(f"buffer {number} is {first, end, size}; it needs first <= end and 0 <= size < 2**48")
    ranks = {time: rank for rank, time in enumerate(sorted({time for buffer in listed for time in buffer[:2]}))}
    return [Piece(n, 0, size * (first < end), ranks[first], ranks[end]) for n, (first, end, size) in enumerate(listed)]


class _Search:
    """The complete search, restarted under other preferences with ever more work: a bad start can cost it ages."""

    def __init__(self, pieces: list[Piece]) -> None:
        self.pieces = pieces
        _, _, sizes, first, end = np.array(pieces, np.int64).T
        self.unit = int(np.gcd.reduce(sizes))
        # Only the instants just before some buffer ends, and after some other has begun, can be the fullest.
        ends = np.unique(end)
        instants = np.unique(ends[np.searchsorted(ends, first, side="right")])
        self.first, self.end = (np.searchsorted(instants, times, side="right") for times in (first, end))
        self.size, self.width = sizes // self.unit, end - first
        self.packer = Packer(self.first, self.end, self.size)

    def fit(self, capacity: int, budget: int) -> Array | None:
        for rank, work in self._attempts():
            found, finished = self.packer.fit(rank, capacity // self.unit, min(work, budget))
            budget -= work
            if finished or budget <= 0:
                break
        return None if found is None else found * self.unit

    def shrink(self, offsets: Array, bound: int) -> Array:
        """Aims at `bound` first, then bisects."""
        low = goal = bound
        for _ in range(_SHRINKING_ROUNDS):
            if low >= _height(self.pieces, offsets):
                break
            found = self.fit(goal, _WORK_TO_SHRINK)
            offsets, low = (offsets, goal + self.unit) if found is None else (found, low)
            goal = (low + _height(self.pieces, offsets) - 1) // 2
        return offsets

    def _attempts(self) -> Iterator[tuple[Array, int]]:
        load = np.zeros(self.end.max(), np.int64)
        for first, end, size in zip(self.first, self.end, self.size, strict=True):
            load[first:end] += size
        crowding = np.array([load[first:end].max() for first, end in zip(self.first, self.end, strict=True)])
        area = self.width * self.size.astype(float)
        preferences = [(crowding, area, self.width), (self.width, area, crowding), (area, self.width, crowding)]
        work, rng = int(len(area) * (8 + self.end - self.first).sum()), np.random.RandomState(0)
        while True:
            for keys in preferences:
                yield np.argsort(np.lexsort([-key for key in keys])).astype(np.int64), work
            for keys in preferences:
                blurred = [-key * rng.uniform(1, 1.5, len(key)) for key in keys]
                yield np.argsort(np.lexsort(blurred)).astype(np.int64), work
            work += work // 8

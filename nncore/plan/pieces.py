"""Places groups of pieces: each piece is a range of bytes over a range of time."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from nncore.ir import Array
from nncore.plan.stacking import Stacker

_MOST_WORK = 10_000_000
_WORK_PER_EDGE = 2000
_MOST_MISSES = 6
FAR_ABOVE = 1.1
"""A stack this much higher than its bound is worth a longer search."""
Search: TypeAlias = Literal["none", "short", "long"]


class Piece(NamedTuple):
    """`size` bytes at `offset` in `group`, from time `first` to just before `end`. Pieces of one group never clash."""

    group: int
    offset: int
    size: int
    first: int
    end: int


Margins = Mapping[tuple[int, int], int]
"""By (output piece, input piece): the two may overlap if the output starts at least this far below."""


def demand(pieces: Sequence[Piece], margins: Margins) -> Array:
    """The bytes that are needed at each time."""
    change = np.zeros(max((piece.end for piece in pieces), default=0) + 1, np.int64)
    by_group: dict[int, list[Piece]] = {}
    for piece in pieces:
        by_group.setdefault(piece.group, []).append(piece)
    for members in by_group.values():
        members.sort()
        times = sorted({time for piece in members for time in (piece.first, piece.end)})
        for first, end in itertools.pairwise(times):
            covered = reach = 0
            for piece in members:
                if piece.first <= first < piece.end:
                    covered += max(0, piece.offset + piece.size - max(reach, piece.offset))
                    reach = max(reach, piece.offset + piece.size)
            change[first] += covered
            change[end] -= covered
    needed, shared = np.cumsum(change), dict[int, int]()
    for (output, source), margin in margins.items():
        overlap = max(0, min(pieces[output].size - margin, pieces[source].size))
        shared[output] = min(pieces[output].size, shared.get(output, 0) + overlap)
    for output, overlap in shared.items():
        needed[pieces[output].first] -= overlap
    return needed


def place_pieces(
    pieces: Sequence[Piece], margins: Margins, alignment: int, bound: int, search: Search = "long"
) -> Array:
    """The offset of each group. The search ends early if it reaches `bound`."""
    group, offset, size, first, end = np.array(pieces, np.int64).reshape(-1, 5).T
    count = int(group.max(initial=-1)) + 1
    heights, born, dies = np.zeros(count, np.int64), np.full(count, end.max(initial=0)), np.zeros(count, np.int64)
    np.maximum.at(heights, group, -(-(offset + size) // alignment))
    np.minimum.at(born, group, first)
    np.maximum.at(dies, group, end)

    later, earlier = _concurrent(first, end)
    clash = (group[later] != group[earlier]) & (size[later] > 0) & (size[earlier] > 0)
    later, earlier = later[clash], earlier[clash]
    clearance = size[later]
    if margins:
        keys = np.array([output * len(pieces) + source for output, source in sorted(margins)])
        found = np.searchsorted(keys, later * len(pieces) + earlier).clip(max=len(keys) - 1)
        allowed = np.array([margins[pair] for pair in sorted(margins)])[found]
        clearance = np.where(keys[found] == later * len(pieces) + earlier, np.minimum(allowed, clearance), clearance)
    gap = offset[earlier] - offset[later]
    low, high = (gap - clearance) // alignment, -(-(gap + size[earlier]) // alignment)
    owners, others = np.concatenate([group[later], group[earlier]]), np.concatenate([group[earlier], group[later]])
    edges = np.argsort(owners, kind="stable")
    starts = np.searchsorted(owners[edges], np.arange(count + 1)).astype(np.int64)
    stacker = Stacker(heights, starts, others[edges], np.r_[low, -high][edges], np.r_[high, -low][edges])

    orders = [(-born, -heights), (-heights, -born), (-heights, born), (-born, -dies), (-heights, born - dies)]
    attempts = [stacker.stack(np.lexsort(keys).astype(np.int64)) for keys in orders]
    places = min(attempts, key=lambda places: (places + heights).max(initial=0))
    top, least = int((places + heights).max(initial=0)), max(-(-bound // alignment), int(heights.max(initial=0)))
    step, misses = (top - least) // 4, 0
    patience = 4 if search == "long" else 1
    while search != "none" and top > least and misses < _MOST_MISSES * (patience if top > least * FAR_ABOVE else 1):
        lower = stacker.press(places, max(top - max(step, 1), least), min(_MOST_WORK, _WORK_PER_EDGE * len(others)))
        if lower is None:
            step, misses = step // 2, misses + 1
        else:
            places, top = lower, int((lower + heights).max())
    return places * alignment


def _concurrent(first: Array, end: Array) -> tuple[Array, Array]:
    """Every pair of lifetimes that overlap, once: the one that starts later, and the other."""
    order = np.flatnonzero(first < end)
    order = order[np.argsort(first[order], kind="stable")]
    ranks = np.arange(len(order))
    counts = np.searchsorted(first[order], end[order]) - ranks - 1
    earlier = np.repeat(ranks, counts)
    later = earlier + 1 + np.arange(len(earlier)) - np.repeat(np.cumsum(counts) - counts, counts)
    return order[later], order[earlier]

"""Greedy non-maximum suppression."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from nncore.formats.shared.axes import any_of
from nncore.ir import Dim, Value
from nncore.ir.types import I32
from nncore.ops import Builder, Scalar
from nncore.ops.scalar import select


def suppress(
    b: Builder, corners: Sequence[Value], scores: Value, eligible: Value, most: Dim, threshold: Value
) -> tuple[Value, Value]:
    """Keeps the best box again and again, and drops those whose overlap with it exceeds `threshold`.

    Boxes lie along the last axis of `scores` and of the bools `eligible`. `corners` are the lower ends on two
    axes, then the upper ends, and broadcast against them. Among equal scores the first box wins. Returns, for
    `most` places along that axis, the int32 position of each kept box and whether there is one.
    It takes `kept * boxes` steps, and no table of pairs.
    """
    corners = [b.with_rank(each, scores.rank) for each in corners]
    positions = b.iota(scores.shape[-1], I32)
    lowest = np.finfo(np.float32).min

    def keep_one(b: Builder, _: Value, alive: Value) -> list[Value]:
        ranked = b.map(lambda alive, score: select(alive, score.max(lowest), -np.inf), alive, scores)
        best = b.sort(ranked, -1, descending=True, count=1)
        found = b.gather(alive, best, -1)
        chosen = [b.gather(each, best, -1) for each in corners]
        alive = b.map(_survives, alive, positions, best, threshold, *corners, *chosen)
        return [any_of(b, alive), alive, b.squeeze(best, -1), b.squeeze(found, -1)]

    eligible = b.broadcast(eligible, scores.shape)
    _, _, kept, found = b.repeat(keep_one, most, [any_of(b, eligible), eligible], conditional=True)
    return b.move_axis(kept, 0, -1), b.move_axis(found, 0, -1)


def corners_of(b: Builder, boxes: Value) -> list[Value]:
    """What `suppress` takes, from boxes whose last axis holds any two opposite corners."""
    ends = [b.squeeze(column, -1) for column in b.split(boxes, -1, [1] * 4)]
    return [b.apply(side, ends[axis], ends[axis + 2]) for side in ("min", "max") for axis in (0, 1)]


def _survives(alive: Scalar, position: Scalar, best: Scalar, threshold: Scalar, *ends: Scalar) -> Scalar:
    box, chosen = ends[:4], ends[4:]
    height, width = ((box[2 + axis].min(chosen[2 + axis]) - box[axis].max(chosen[axis])).max(0) for axis in (0, 1))
    shared = height * width
    first, second = ((each[2] - each[0]) * (each[3] - each[1]) for each in (box, chosen))
    overlaps = (shared > 0) & (shared / (first + second - shared) > threshold)
    return alive & ~position.eq(best) & ~overlaps

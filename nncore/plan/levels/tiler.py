"""The default tiler: it models the time and the bytes of every tile shape on a grid, in two loop orders."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from nncore.ir import Array
from nncore.ir.access import Box
from nncore.ir.dims import round_up
from nncore.target.hierarchy import TiledOperand, TilePlan, TileProblem
from nncore.transform.tiles import cut_layer, is_unbroken, sizes, whole

MOST_TILES = 20_000
_CYCLES_PER_TILE = 250
_CYCLES_PER_RESULT = 10
_CYCLES_TO_START = 15
_CYCLES_PER_INPUT_BYTE = 2
"""Kernels rearrange their first operand, and so do it again for each tile of channels."""
_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 24, 32, 48, 64, 96, 128, 256, 512, 1024, 4096)
_FINELY_CUT_AXES = 3


def choose_tiles(problem: TileProblem) -> TilePlan:
    shape = problem.layer.outputs[0].type.fixed if len(problem.layer.outputs) == 1 else ()
    axes = tuple(range(len(shape)))
    if not axes or 0 in shape:
        return TilePlan(shape, axes, False)
    model = _TileCosts(problem, shape)
    best: tuple[Any, TilePlan] | None = None
    for order in dict.fromkeys([axes, (*axes[-1:], *axes[:-1])]):
        for double in True, False:
            time, nbytes = model.estimate(order, double)
            # What fits beats what does not, and of those the smallest wins.
            score = np.where(nbytes <= problem.room, time, 1e15 + nbytes * 1e3 + time * 1e-3)
            score = np.where(model.count <= MOST_TILES, score, np.inf)
            where = np.unravel_index(score.argmin(), score.shape)
            if best is None or score[where] < best[0]:
                tile = tuple(int(options.flat[n]) for options, n in zip(model.options, where, strict=True))
                best = score[where], TilePlan(tile, order, double)
    assert best
    return best[1]


class _TileCosts:
    """Every array is a function of the tile's size on each axis, which is an axis of the array.

    Each axis of an operand follows one axis of the result, so a tile's share of an operand is a product of shares.
    """

    def __init__(self, problem: TileProblem, shape: tuple[int, ...]) -> None:
        self.problem, self.shape = problem, shape
        self.grain = (*(1,) * len(shape), *problem.hierarchy.grain)[-len(shape) :]
        self.options: list[Array] = []
        self.shares: list[list[Array]] = [[] for _ in problem.streams]
        self.unbroken: list[list[Array]] = [[] for _ in problem.streams]
        for axis in range(len(shape)):
            self._add_axis(axis)
        self.trips = [-(-size // options) for size, options in zip(shape, self.options, strict=True)]
        self.count = _product(self.trips)

    def estimate(self, order: tuple[int, ...], double: bool) -> tuple[Array, Array]:
        problem, cores = self.problem, self.problem.hierarchy.cores
        nbytes, moving, exposed, rearranging = np.zeros((4, *self.count.shape))
        for stream, shares, unbroken in zip(problem.streams, self.shares, self.unbroken, strict=True):
            cuts = sum((share < 1).astype(int) for share in shares)
            staged = ~(stream.reachable & (cuts <= 1) & functools.reduce(operator.and_, unbroken))
            loads, passed = np.ones_like(self.count), 1
            for axis in order:
                passed = passed * self.trips[axis]
                loads = np.where(shares[axis] < 1, passed, loads)
            size = stream.nbytes * _product(shares)
            starts = np.where(
                sum((share < 1).astype(int) for share in shares[-2:]) == 2, _product(self.options[:-2]), 1
            )
            once = staged * (size / stream.home.bandwidth + starts * (stream.home.setup + _CYCLES_TO_START))
            nbytes += staged * (size + 4) * np.where(double & (loads > 1), 2, 1)
            moving, exposed = moving + once * loads, exposed + once
            if stream.slot == 0:
                rearranging += size * _CYCLES_PER_INPUT_BYTE / cores
        first = next(
            (shares for stream, shares in zip(problem.streams, self.shares, strict=True) if stream.slot == 0), [1]
        )
        nbytes += problem.scratch * first[-1]
        blocks = _product([-(-options // grain) for options, grain in zip(self.options, self.grain, strict=True)])
        computing = self.count * (
            -(-blocks // cores) * math.prod(self.grain) * self._per_result + rearranging + _CYCLES_PER_TILE
        )
        return exposed + np.maximum(computing, moving - exposed) if double else computing + moving, nbytes

    @functools.cached_property
    def _per_result(self) -> float:
        layer = self.problem.layer
        access = layer.op.access(*layer.node.input_types)
        depth = int(access.iterations) / max(math.prod(self.shape), 1) if access else 0
        return depth / self.problem.hierarchy.macs_per_cycle + _CYCLES_PER_RESULT

    def _add_axis(self, axis: int) -> None:
        """Lists the sizes to which the axis can be cut, with what each does to every stream."""
        layer, size, full = self.problem.layer, self.shape[axis], whole(self.problem.layer.output)
        fine = sum(other > 1 for other in self.shape[axis + 1 :]) < _FINELY_CUT_AXES
        wanted = {round_up(-(-size // count), self.grain[axis]) for count in _COUNTS[:: 1 if fine else 3]}
        options, facts = [size], [[(1.0, True) for _ in self.problem.streams]]
        reference = cut_layer(layer, full)
        for option in sorted((each for each in {*wanted, self.grain[axis], 1} if each < size), reverse=True):
            start = option if 2 * option < size else 0  # an inner tile has the widest halo
            box = (*full[:axis], (start, start + option), *full[axis + 1 :])
            if reference and (tile := cut_layer(layer, box)):
                options.append(option)
                facts.append([self._share(each, tile.boxes, reference.boxes, box) for each in self.problem.streams])
        along = [-1 if each == axis else 1 for each in range(len(self.shape))]
        self.options.append(np.reshape(options, along))
        for number, column in enumerate(zip(*facts, strict=True)):
            self.shares[number].append(np.reshape([share for share, _ in column], along))
            self.unbroken[number].append(np.reshape([unbroken for _, unbroken in column], along))

    def _share(
        self, stream: TiledOperand, boxes: Sequence[Box], full: Sequence[Box], result: Box
    ) -> tuple[float, bool]:
        layer = self.problem.layer
        if stream.slot is None:
            return math.prod(sizes(result)) / math.prod(self.shape), is_unbroken(result, self.shape)
        box, shape = boxes[stream.slot], layer.inputs[stream.slot].type.fixed
        return math.prod(sizes(box)) / max(math.prod(sizes(full[stream.slot])), 1), is_unbroken(box, shape)


def _product(factors: list[Array]) -> Array:
    return functools.reduce(operator.mul, factors, np.ones((), np.int64))

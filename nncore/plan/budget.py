"""Chooses which layers run in bands, and in how many, to make a model fit its RAM."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

import numpy as np

from nncore.ir import Graph
from nncore.plan.bands import in_bands, rows
from nncore.plan.pieces import FAR_ABOVE, Search
from nncore.plan.price import flash_of, time_of
from nncore.target import Schedule

_MOST_BANDS = 64
_MOST_BANDED_STEPS = 2500
_MOST_UNASKED_STEPS = 128
"""Each band's kernel is searched for anew, and a default must not take long."""
_WORTH_TRYING = 0.9
"""Each new ceiling lies at least this far below the last."""
_WORTH_SLOWING = 0.97
"""More bands cost time and flash, so they must save at least this much."""
MOST_DELAY = 0.015
"""The share of the time that bands may cost when nobody asked for them: 2%, less what the estimate may be off by."""
_FEW_BANDS = 3, 6, 12
_FLASH_FOR_RAM = 0.5
_MOST_MISSES = 2
_SMALL_ARENA, _LARGE_ARENA = 2**12, 2**23
"""Below the one there is little to save. Above the other, the model is for no microcontroller."""


def shrink(base: Schedule, plan: Callable[[Graph, Search], Schedule], budget: int | None = None) -> Schedule:
    """The schedule with the fewest steps that fits `budget`; if there is none, the one with the least arena.

    `plan` schedules a graph in the order of its nodes. Only the winner gets a long search for its placement.
    """
    if _fits(base, budget):
        return base
    best, chosen, misses = base, None, 0
    for regions in _ever_more_regions(base):
        finest = _finest(base, regions)
        attempt = plan(in_bands(base, regions, finest), "short")
        if attempt.arena_bytes < best.arena_bytes * _WORTH_SLOWING or _fits(attempt, budget):
            best, chosen, misses = attempt, (regions, finest), 0
        elif (misses := misses + 1) == 3:
            break
        if _fits(best, budget):
            break
    if chosen is None:
        return base
    allowed = (
        best.arena_bytes / _WORTH_SLOWING if budget is None else max(budget * _fits(best, budget), best.arena_bytes)
    )
    regions, bands = chosen
    while bands // 2 > 1:
        attempt = plan(in_bands(base, regions, bands // 2), "short")
        if attempt.arena_bytes > allowed:
            break
        best, bands = attempt, bands // 2
    if _fits(best, budget) or best.arena_bytes <= best.lower_bound * FAR_ABOVE:
        return best
    return min(best, plan(in_bands(base, regions, bands), "long"), key=lambda each: each.arena_bytes)


def with_cheap_bands(base: Schedule, plan: Callable[[Graph], Schedule]) -> Schedule:
    """The least arena that bands give for next to no time, and for less flash than half the RAM that they save."""
    least = max((sum(x.type.nbytes for x in side) for side in (base.graph.inputs, base.graph.outputs)), default=0)
    if base.arena_bytes * _WORTH_TRYING < max(least, _SMALL_ARENA) or base.arena_bytes > _LARGE_ARENA:
        return base
    most_time, flash = time_of(base) * (1 + MOST_DELAY), flash_of(base)
    best, misses = base, 0
    for regions in _regions_that_matter(base, least / _WORTH_TRYING):
        misses += 1
        for attempt in _ever_finer(base, regions, plan, most_time):
            saved = base.arena_bytes - attempt.arena_bytes
            if (
                attempt.arena_bytes < best.arena_bytes * _WORTH_SLOWING
                and flash_of(attempt) - flash <= saved * _FLASH_FOR_RAM
            ):
                best, misses = attempt, 0
        if misses == _MOST_MISSES or best.arena_bytes * _WORTH_TRYING < least:
            break
    return best if best.arena_bytes < base.arena_bytes * _WORTH_TRYING else base


def _ever_finer(
    base: Schedule, regions: list[range], plan: Callable[[Graph], Schedule], most_time: float
) -> Iterator[Schedule]:
    """While they are fast enough, and each is smaller than the last."""
    last, finest = math.inf, _finest(base, regions, _MOST_UNASKED_STEPS)
    for bands in sorted({min(count, finest) for count in _FEW_BANDS} - {0, 1}):
        attempt = plan(in_bands(base, regions, bands))
        if time_of(attempt, base) > most_time:
            return
        yield attempt
        if attempt.arena_bytes > last * _WORTH_SLOWING:
            return
        last = attempt.arena_bytes


def _fits(schedule: Schedule, budget: int | None) -> bool:
    return budget is not None and schedule.arena_bytes <= budget


def _ever_more_regions(base: Schedule) -> Iterator[list[range]]:
    """For each of a falling series of ceilings, the runs of steps that pass it.

    The series does not depend on the budget, so the least arena that one search reports is reached by the next.
    """
    ceiling, last = float(base.lower_bound + 1), list[range]()
    for level in [*sorted(set(base.live_bytes), reverse=True)[1:], 0]:
        if level > ceiling * _WORTH_TRYING:
            continue
        ceiling = level
        edges = np.flatnonzero(np.diff([0, *(live > level for live in base.live_bytes), 0]))
        regions = [range(start, stop) for start, stop in edges.reshape(-1, 2)]
        regions = [region for region in regions if _finest(base, [region]) > 1]
        if regions and regions != last:
            yield regions
        last = regions


def _regions_that_matter(base: Schedule, floor: float) -> list[list[range]]:
    """Without the runs of steps that stay under `floor` anyway."""
    series = (
        tuple(region for region in regions if max(base.live_bytes[region.start : region.stop]) > floor)
        for regions in _ever_more_regions(base)
    )
    return [list(regions) for regions in dict.fromkeys(series) if regions]


def _finest(base: Schedule, regions: list[range], most_steps: int = _MOST_BANDED_STEPS) -> int:
    layers = [base.steps[step].choice.layer for region in regions for step in region]
    tallest = max((rows(x) for layer in layers for x in layer.outputs if layer.inputs), default=1)
    return min(tallest, _MOST_BANDS, most_steps // len(layers))

"""From the stretches that a runner has counted to the cost of each step."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from nncore.target import Cost, Program

HANDOVER_CYCLES = 1000
"""Assumed, for waking the other core and for hearing that it is done."""


def costs_by_step(costs: Sequence[Cost], program: Program, runs: int) -> list[Cost]:
    widths = [program.target.cores if step.choice.code.splits else 1 for step in program.schedule.steps]
    parts = iter(found := _per_part(costs, sum(widths), runs))
    return [_together(list(itertools.islice(parts, width))) for width in widths] if found else []


def _together(parts: Sequence[Cost]) -> Cost:
    """Of cores that run at once, though they were timed in turn. While one waits for the flash, all are taken to."""
    if len(parts) == 1:
        return parts[0]
    known = [unit for unit, count in vars(parts[0]).items() if count is not None]
    total = {unit: sum(getattr(part, unit) for part in parts) for unit in known}
    if "cycles" in known:
        waits = [(part.code_waits or 0) + (part.data_waits or 0) for part in parts]
        busy = max((part.cycles or 0) - waited for part, waited in zip(parts, waits, strict=True))
        total["cycles"] = busy + sum(waits) + HANDOVER_CYCLES
    return Cost(**total)


def _per_part(costs: Sequence[Cost], steps: int, runs: int) -> list[Cost]:
    """The first cost is that of an empty step. Counts are the first run's, and a time is the best of all runs."""
    if len(costs) <= steps or not runs:
        return []
    empty, result = costs[0], []
    for step in range(steps):
        repeats = costs[1 + step :: steps][:runs]
        net = {
            name: max(0, count - getattr(empty, name)) for name, count in vars(repeats[0]).items() if count is not None
        }
        if times := [cost.nanoseconds for cost in repeats if cost.nanoseconds is not None]:
            net["nanoseconds"] = min(times)
        result.append(Cost(**net))
    return result

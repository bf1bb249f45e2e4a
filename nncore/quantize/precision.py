"""Mixed precision: raises the layers that harm the outputs most, until the outputs are good enough."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Callable, Mapping

from nncore.quantize.sites import Site
from nncore.quantize.widths import Plan, Width

_FLOAT_COST = 4.0
"""A step to float must remove this many times the error that a step to wider integers would."""


def raise_until(usual: Plan, harms: Mapping[tuple[Site, Width], float], is_enough: Callable[[Plan], bool]) -> Plan:
    """The first plan that is enough, among those that take ever more steps, the most useful first."""
    steps: list[tuple[float, Site, Width | None]] = []
    for site, width in usual.items():
        steps += [(harms[site, old] - harms[site, new], site, new) for old, new in itertools.pairwise(width.ladder)]
        steps.append((harms[site, width.ladder[-1]] / _FLOAT_COST, site, None))
    steps.sort(key=lambda step: -step[0])

    def plan(count: int) -> Plan:
        raised = dict(usual)
        for _, site, width in steps[:count]:
            if width is None:
                del raised[site]
            elif site in raised:
                raised[site] = max(raised[site], width)
        return raised

    enough = 1
    while enough < len(steps) and not is_enough(plan(enough)):
        enough *= 2
    between = enough // 2 + 1, min(enough, len(steps))
    return plan(bisect.bisect_left(range(len(steps)), True, *between, key=lambda count: is_enough(plan(count))))

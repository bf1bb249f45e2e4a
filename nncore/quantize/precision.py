"""Mixed precision: raises the layers that harm the outputs most, until the outputs are good enough."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Mapping

from nncore.quantize.sites import Site

_FLOAT_COST = 4.0
"""A step to float must remove this many times the error that a step to 16 bits would."""


def raise_until(
    bits: Mapping[Site, int], harms: Mapping[tuple[Site, int], float], is_enough: Callable[[Mapping[Site, int]], bool]
) -> dict[Site, int]:
    """The first plan that is enough, among those that raise ever more sites. A site that it lacks is float."""
    steps: list[tuple[float, Site, int | None]] = [(harms[site, 16] / _FLOAT_COST, site, None) for site in bits]
    steps += [(harms[site, 8] - harms[site, 16], site, 16) for site in bits if bits[site] == 8]
    steps.sort(key=lambda step: -step[0])

    def plan(count: int) -> dict[Site, int]:
        raised = dict(bits)
        for _, site, width in steps[:count]:
            if width is None:
                del raised[site]
            elif site in raised:
                raised[site] = width
        return raised

    reach = 1
    while reach < len(steps) and not is_enough(plan(reach)):
        reach *= 2
    return plan(
        bisect.bisect_left(
            range(len(steps)), True, reach // 2 + 1, min(reach, len(steps)), key=lambda n: is_enough(plan(n))
        )
    )

"""Mixed precision: raises the layers that harm the outputs most, until the outputs are good enough."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Mapping, Sequence

from nncore.golden import Golden
from nncore.ir import Array, Graph
from nncore.passes import cost
from nncore.progress import tracked
from nncore.quantize.calibration import Calibration
from nncore.quantize.marking import Marking
from nncore.quantize.quality import measure
from nncore.quantize.sites import Site

_PROBING_MACS = 2e10
_MOST_PROBES = 16
_FLOAT_COST = 4.0
"""A step to float must remove this many times the error that a step to 16 bits would."""


def probe_count(calibration: Calibration) -> int:
    """How many samples each site's harm can be measured on in reasonable time."""
    runs = _PROBING_MACS / (2 * len(calibration.sites) * max(sum(map(cost.macs, calibration.graph)), 1))
    return int(min(max(runs, 1), _MOST_PROBES))


def raise_until(
    calibration: Calibration,
    bits: Mapping[Site, int],
    probes: Sequence[Sequence[Array]],
    is_enough: Callable[[Mapping[Site, int]], bool],
) -> dict[Site, int]:
    """The first plan that is enough, among those that raise ever more sites. A site that it lacks is float."""

    def outputs(graph: Graph) -> list[list[Array]]:
        golden = Golden(graph)
        return [golden.run(*sample) for sample in probes]

    exact = outputs(calibration.graph)

    def harm(site: Site, width: int) -> float:
        quality = measure(exact, outputs(Marking(calibration, {site: width}).graph()), None)
        return sum(10 ** (-snr / 10) for snr in quality.snr)

    steps: list[tuple[float, Site, int | None]] = []
    for site in tracked(list(bits), len(bits), "Measuring each layer's share of the error"):
        rest = harm(site, 16)
        steps.append((rest / _FLOAT_COST, site, None))
        if bits[site] == 8:
            steps.append((harm(site, 8) - rest, site, 16))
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

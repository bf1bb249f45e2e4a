"""What calibration has learnt about a model, and the grids and weights that follow from it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from typing import Any, Protocol

import numpy as np

from nncore.errors import Unsupported, UsageError
from nncore.ir import Array, Graph, Node, Value
from nncore.ir.types import F32, I16
from nncore.ops import Conv, constant_of
from nncore.quantize.equalization import site_gains
from nncore.quantize.grids import TAIL, Method, as_recorded, choose_grid, covering, on_whole_numbers
from nncore.quantize.layers import gives_probabilities, is_composite, is_curve, is_piecewise, weights_of
from nncore.quantize.masks import MASKED, mask_levels
from nncore.quantize.observation import Moments, Observed, Reach, Spread, probed
from nncore.quantize.quality import decibels, energies
from nncore.quantize.recurrence import handed_back, recurrent_sites
from nncore.quantize.sites import GridSite, Width, all_nodes, find_sites, observable_bodies
from nncore.quantize.weights import Rounded, round_product
from nncore.transform.integer import Grid

_CERTAIN = 6.0
"""A logit that is an output's must reach this far, though no sample may have held what the model looks for."""
_LEAST_STRETCH = 2.0
"""Smaller gains are not worth any work."""


class Runnable(Protocol):
    def run(self, *inputs: Array) -> Sequence[Array]: ...
    def reset(self) -> None: ...


Compile = Callable[[Graph], Runnable]
"""Makes a graph runnable on this computer."""


class Calibration:
    """Of a graph in canonical form. `imported` is what that was made from, and `flags` are its inputs of 0 and 1."""

    def __init__(self, imported: Graph, graph: Graph, method: Method, flags: Iterable[int] = ()) -> None:
        self.graph, self.method = graph, method
        self.masks = mask_levels(graph, [graph.inputs[index] for index in flags])
        self.handed_back = list(handed_back(graph, find_sites(graph)))
        self.site_of = find_sites(graph, self.handed_back)
        self.recurrent = recurrent_sites(imported, graph, self.site_of)
        self.sites = [site for site in dict.fromkeys(self.site_of.values()) if site.values]
        if not any(site.readers for site in self.sites):
            raise Unsupported("the model computes nothing in float32, so there is nothing to quantise")
        self.spreads: dict[Value, Spread] = {}
        self.bodies = {body: Reach() for node in all_nodes(graph) for body in observable_bodies(node.op)}
        self._count = 0
        self._moments: dict[Node, Moments] = {}
        self._gains, self._grid = cache(self._find_gains), cache(self._find_grid)
        self.rounded, self.recorded = cache(self._rounded), cache(self._recorded)

    def gains(self, site: GridSite, width: Width) -> dict[Value, Array]:
        return self._gains(site, width._replace(weight_bits=8))

    def grid(self, site: GridSite, width: Width) -> Grid:
        return self._grid(site, width._replace(weight_bits=8))

    def ladder(self, site: GridSite, width: Width) -> list[Width]:
        """That width and each more precise one that the site can have."""
        widths = [width]
        for bits in range(width.bits, 17, 8):
            plain, stretched = Width(bits), Width(bits, stretched=True)
            gains, free = self.gains(site, stretched), self.gains(site, plain)
            helps = any(np.max(gain / free.get(value, 1)) >= _LEAST_STRETCH for value, gain in gains.items())
            widths += [plain, stretched] if helps else [plain]
        return list(dict.fromkeys(widths))

    def only_reader(self, site: GridSite) -> Callable[[Array], Any] | None:
        """The curve or the softmax that alone reads a site, as a function of its rows."""
        readers = [node for node, _ in site.readers]
        if site.is_port or len(readers) != 1 or len(site.sources) != 1:
            return None
        node, source = readers[0], site.sources[0]
        if is_curve(node) and len(node.inputs) == 1:
            return node.op.expression.evaluate
        along_rows = is_composite(node.op) and dict(node.op.attributes).get("axis") == source.rank - 1
        if along_rows and node.op.name == "softmax" and node.inputs[0] is source and self.spreads[source].channels > 1:
            return _softmax
        return None

    def observe(self, samples: Iterable[Sequence[Array]], count: int, compile_graph: Compile) -> None:
        self._count = count
        self.spreads = {value: Spread(value, count) for site in self.sites for value in site.sources}
        observers: dict[Observed, list[Spread | Moments | Reach]] = {x: [spread] for x, spread in self.spreads.items()}
        observers |= {body: [reach] for body, reach in self.bodies.items()}
        for node in all_nodes(self.graph):
            weights = weights_of(node)
            if weights is not None and (isinstance(node.op, Conv) or weights.size == np.prod(weights.shape[-2:])):
                self._moments[node] = Moments(node, count)
                observers.setdefault(node.inputs[0], []).append(self._moments[node])
        graph, order = probed(self.graph, list(observers))
        run = compile_graph(graph).run
        with np.errstate(invalid="ignore", over="ignore"):  # a tensor that is not finite gets no grid
            for sample in samples:
                for probe, array in zip(order, run(*sample), strict=True):
                    for observer in observers[probe]:
                        observer.add(array)
        given = [self.spreads.get(x) for x in self.graph.inputs]
        if given and all(spread and not spread.low.any() and not spread.high.any() for spread in given):
            raise UsageError("the calibration data is all zeros, which shows no tensor's range; give real samples")

    def first_nan(self) -> str:
        """Where a NaN came from, for a message."""
        for node in all_nodes(self.graph):
            if node.origin and any(np.isnan(self.spreads[x].low).any() for x in node.outputs if x in self.spreads):
                return str(node.origin)
        return "the float model"

    def rounding_snr(self, site: GridSite, width: Width) -> float:
        """What the site's grid alone leaves of it, or of the result of the curve that reads it."""
        grid, reader, totals = self.grid(site, width), self.only_reader(site) or np.asarray, np.zeros(2)
        for value in site.sources:
            rows, gain = self.spreads[value].rows, self.gains(site, width).get(value, np.ones(1)).ravel().astype(F32)
            totals += energies(reader(rows), reader(grid.dequantize(grid.quantize(rows * gain)) / gain))
        return decibels(*totals)

    def _recorded(self, site: GridSite) -> Grid | None:
        """The grid of an input that holds 16-bit PCM, or of the floats that the model makes of one."""
        if len(site.sources) != 1 or site.is_output or any(array.any() for array in site.constants):
            return None
        (source,), spread = site.sources, self.spreads[site.sources[0]]
        given = source.producer is None or [x.dtype for x in source.producer.inputs] == [I16]
        return as_recorded(spread.rows, float(spread.low.min()), float(spread.high.max())) if given else None

    def _find_gains(self, site: GridSite, width: Width) -> dict[Value, Array]:
        stretches = (width.bits == 8 or width.stretched) and self.masks.keys().isdisjoint(site.values)
        return site_gains(site, self.spreads, width) if stretches else {}

    def _find_grid(self, site: GridSite, width: Width) -> Grid:
        if width == Width(16) and (recorded := self.recorded(site)):
            return recorded
        gains, bits, samples, low, high = self.gains(site, width), width.bits, [], 0.0, 0.0
        for value in site.sources:
            spread, gain = self.spreads[value], gains.get(value, np.ones(1)).ravel().astype(F32)
            samples.append(spread.rows * gain)
            low, high = min(low, (spread.low * gain).min()), max(high, (spread.high * gain).max())
            if self.masks.get(value, 0) < 2 * low:  # no sample has set the mask, but it must hide all the same
                low = self.masks[value]
                samples.append(np.where(np.arange(spread.channels) % 2, np.float32(low), samples[-1]))
        for array in site.constants:
            finite = array[np.abs(array) < 1e30]
            low, high = min(low, finite.min(initial=0)), max(high, finite.max(initial=0))
        leaves = site.is_output
        if leaves and all(gives_probabilities(value.op) for value in site.sources) and samples:
            return covering(0, max(1, high), bits)
        method = self.method
        if leaves or any(array.any() for array in site.constants):
            method = "widen" if leaves and method == "mse" and self._count >= TAIL else "minmax"
        seen = sum(self.spreads[value].seen * self.spreads[value].channels for value in site.sources)
        kept = 0 if site.is_port and not leaves else sum(rows.size for rows in samples) / max(seen, 1)
        reader = None if gains and width.stretched else self.only_reader(site)
        grid = choose_grid(samples, float(low), float(high), bits, method, reader, kept)
        if reader and is_curve(curve := site.readers[0][0]) and gives_probabilities(curve.op):
            least, most = grid.ends.tolist()
            if self.site_of[curve.output].is_output:
                return covering(min(least, -_CERTAIN), max(most, _CERTAIN), bits)
        return on_whole_numbers(grid) if bits == 16 and reader and is_piecewise(site.readers[0][0]) else grid

    def _rounded(self, node: Node, width: Width) -> Rounded:
        """For a product whose input has that width."""
        x, bias = node.inputs[0], constant_of(node.output.uses[0][0].inputs[1])
        assert bias is not None
        gain = self.gains(self.site_of[x], width).get(x, np.ones(1))
        # A step so fine that the bias would overflow its accumulator is of no use.
        finest = np.abs(bias) / self.grid(self.site_of[x], width).scale / 2**29
        return round_product(node, gain, self._moments.get(node), finest, width.weight_bits)


def _softmax(rows: Array) -> Array:
    rows = np.maximum(rows, -MASKED / 2)  # no grid should stretch to tell masked scores apart
    powers = np.exp(rows - rows.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)

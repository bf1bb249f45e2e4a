"""A quantised model, and what can be said about it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nncore.golden import Golden
from nncore.ir import Array, Graph, Value
from nncore.ir.types import is_float
from nncore.ops import constant_of
from nncore.ops.control import nodes_within
from nncore.quantize.marking import Marking
from nncore.quantize.quality import decibels, energies
from nncore.transform.integer import lower


@dataclass(frozen=True)
class Quantized:
    marking: Marking
    facts: dict[str, Any]
    """For the report."""
    notes: Sequence[str]
    probes: Sequence[Sequence[Array]]
    """A few of the samples that the quality was measured on."""

    def graph(self, integer_ports: bool = False) -> Graph:
        return lower(self.marking.graph(integer_ports), fixed_point=True)

    def to_onnx(self) -> bytes:
        from nncore.formats.onnx.export import export_onnx

        return export_onnx(self.marking.graph()).SerializeToString()

    def stored_inputs(self, sample: Sequence[Array]) -> list[Array]:
        """A sample of the float model, for the graph with integer ports."""
        grids = map(self.marking.port_grid, self.marking.source.inputs)
        return [grid.quantize(x) if grid else x for x, grid in zip(sample, grids, strict=True)]

    def layers(self, samples: Sequence[Sequence[Array]]) -> list[dict[str, Any]]:
        """For each layer: the SNR of its result against the float model's, and what its own grid alone would allow."""
        marking, calibration = self.marking, self.marking.calibration
        exact, rounded = Golden(marking.source), Golden(marking.graph())
        shown = [value for node in marking.source for value in node.outputs if marking.is_computed(value)]
        old = {marking.stored[value]: value for value in shown}
        totals = {value: np.zeros((2, 2)) for value in shown}
        floats: dict[Value, Array] = {}

        def compare(new: Value, array: Array) -> None:
            if (value := old.get(new)) is not None:
                grid, gain, wanted = marking.grid(value), marking.gains.get(value, 1), floats.pop(value)
                results = [array, wanted]
                if grid:
                    results = [grid.dequantize(each) / gain for each in (array, grid.quantize(wanted * gain))]
                # A mask, or the flat part of a curve, may be clipped at no cost.
                reader = calibration.only_reader(calibration.site_of[value]) or np.asarray
                totals[value] += [energies(reader(wanted), reader(each)) for each in results]

        for sample in samples:
            exact.run(*sample, observe=floats.__setitem__)
            rounded.run(*sample, observe=compare)
        return [
            {
                "name": origin.name if (origin := value.producer and value.producer.origin) else value.name or "",
                "operator": origin.operator if origin else "",
                "dtype": marking.stored[value].dtype.name,
                "snr": round(decibels(*total[0]), 2),
                "grid_snr": round(decibels(*total[1]), 2),
            }
            for value, total in totals.items()
        ]


def float_layers(graph: Graph) -> Iterator[str]:
    """The layers that touch a float."""
    for node in nodes_within(graph):
        expression = getattr(node.op, "expression", None)
        dtypes = [part.dtype for part in (*node.outputs, *(expression.walk() if expression else ()))]
        if node.inputs and any(map(is_float, dtypes)) and any(constant_of(x) is None for x in node.inputs):
            yield node.origin.name if node.origin else node.op.kind

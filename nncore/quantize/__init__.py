"""Quantises a float model: calibrates it on the user's data, marks it with grids, and measures what that cost."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from nncore.errors import Failure, NeedsValue, UsageError
from nncore.integer import lower
from nncore.ir import Array, Bindings, Graph
from nncore.model import batch_names, fix, is_fixed, rebind
from nncore.ops import ReadState
from nncore.options import QuantizeOptions
from nncore.passes import cost
from nncore.progress import progress, tracked
from nncore.quantize.calibration import Calibration, Compile
from nncore.quantize.data import DataSet, Samples, open_data
from nncore.quantize.marking import Marking
from nncore.quantize.precision import raise_until
from nncore.quantize.quality import Quality, measure
from nncore.quantize.result import Quantized, float_layers
from nncore.quantize.sensitivity import harms
from nncore.quantize.sites import Site
from nncore.samples import output_names

__all__ = ["Quantized", "quantize_graph"]

_FEWEST_TO_HOLD_OUT = 20
_MOST_HELD_OUT = 2000
_MOST_OUTPUT_BYTES = 2**27
_PROBING_MACS, _MOST_PROBES = 2 * 10**11, 64
_VERIFIED = 6


def quantize_graph(graph: Graph, options: QuantizeOptions, compile_graph: Compile) -> Quantized:
    """The data binds whatever the graph leaves open."""
    assert options.quantize and options.calibration is not None
    with open_data(options.calibration, graph) as data:
        notes = []
        if not is_fixed(graph):
            graph = _fixed_by(data, graph)
            notes.append(
                f"the calibration data fixes the open inputs as {', '.join(str(x.type) for x in graph.inputs)}"
            )
        samples = data.fitted(graph)
        if options.max_accuracy_loss is not None and samples.labels is None:
            raise UsageError("--max-accuracy-loss needs labels; save them in the calibration file, as `labels`")
        used, judged, held_out = _split(samples, graph)
        with progress("Preparing to calibrate"):
            calibration = Calibration(graph, options.ranges, int(options.weights[3:]))
        calibration.observe(tracked(samples.read(used), len(used), "Calibrating"), len(used), compile_graph)
        labels = None if samples.labels is None else samples.labels[judged]
        with progress("Measuring the error"):
            reference = compile_graph(graph).run
            exact = [reference(*sample) for sample in samples.read(judged)]
        before = measure(exact, exact, labels)
        qualities: dict[frozenset[tuple[Site, int]], Quality] = {}

        def quality(bits: Mapping[Site, int]) -> Quality:
            if (key := frozenset(bits.items())) not in qualities:
                with progress("Rounding the weights and measuring the error"):
                    run = compile_graph(lower(Marking(calibration, bits).graph(), fixed_point=True)).run
                    qualities[key] = measure(exact, (run(*sample) for sample in samples.read(judged)), labels)
            return qualities[key]

        def is_enough(bits: Mapping[Site, int]) -> bool:
            return _meets(quality(bits), before, options)

        usual = bits = calibration.usual_bits(int(options.quantize[3:]))
        probes = list(samples.read(judged[:_VERIFIED]))
        if not is_enough(bits):
            work = 4 * len(usual) * sum(map(cost.macs, calibration.graph))
            tried = list(samples.read(judged[: min(max(_PROBING_MACS // max(work, 1), 2), _MOST_PROBES)]))
            bits = raise_until(usual, harms(calibration, usual, tried, compile_graph), is_enough)
            if not bits or not is_enough(bits):
                raise Failure(
                    "only the float model is as good as was asked; lower --min-snr, or allow more accuracy loss"
                )
    marking, after = Marking(calibration, bits), quality(bits)
    facts: dict[str, Any] = {
        "activations": options.quantize,
        "weights": options.weights,
        "calibration_samples": len(used),
        "measured_samples": len(judged),
        "held_out": held_out,
        "outputs": [
            {"name": name, "snr": round(snr, 2)} for name, snr in zip(output_names(graph), after.snr, strict=True)
        ],
        "raised": [
            {"name": site.name, "to": "int16" if site in bits else "float32"}
            for site in usual
            if bits.get(site) != usual[site]
        ],
        "float_layers": list(dict.fromkeys(float_layers(lower(marking.graph(integer_ports=True), fixed_point=True)))),
    }
    if labels is not None:
        facts |= {"accuracy": after.accuracy, "float_accuracy": before.accuracy}
    return Quantized(marking, facts, notes, probes)


def _fixed_by(data: DataSet, graph: Graph) -> Graph:
    """An open batch axis becomes 1, unless each sample is a larger batch."""
    try:
        single = rebind(graph, Bindings(dims=dict.fromkeys(batch_names(graph), 1)))
        return fix(single, [data.first(single)])[0]
    except (UsageError, NeedsValue):
        return fix(graph, [data.first(graph)])[0]


def _split(samples: Samples, graph: Graph) -> tuple[Array, Array, bool]:
    """The samples to calibrate on, those to measure on, and whether they are apart."""
    every = np.arange(samples.count)
    most = min(_MOST_HELD_OUT, max(_MOST_OUTPUT_BYTES // max(sum(x.type.nbytes for x in graph.outputs), 1), 2))
    if samples.count < _FEWEST_TO_HOLD_OUT:
        return every, every[:most], False
    count = min(samples.count // (10 if samples.labels is None else 4), most)
    if any(isinstance(node.op, ReadState) for node in graph):
        return every[:-count], every[-count:], True
    judged = np.sort(np.random.default_rng(0).choice(every, count, replace=False))
    return np.setdiff1d(every, judged), judged, True


def _meets(after: Quality, before: Quality, options: QuantizeOptions) -> bool:
    if options.min_snr is not None and min(after.snr) < options.min_snr:
        return False
    if options.max_accuracy_loss is None or after.accuracy is None or before.accuracy is None:
        return True
    return before.accuracy - after.accuracy <= options.max_accuracy_loss + 1e-9

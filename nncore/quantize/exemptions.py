"""Finds the tensors that stay float whatever the floor, because a grid for them would be a guess, or of no use."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from nncore.ir import Graph, Value
from nncore.ir.types import F32, is_float, is_integer
from nncore.ops import Fourier, Gather, Map, Repeat, Scalar, Sort, constant_of
from nncore.quantize.calibration import Calibration
from nncore.quantize.layers import multiplies
from nncore.quantize.sites import GridSite, all_nodes, is_observable, observable_bodies, origins
from nncore.transform.rules.shared import varying_inputs

UNREACHED = "calibration did not reach it"
_NOT_FINITE = "it holds infinity or NaN"
_RANKED = "it decides which boxes are kept"
_WHOLE = "it holds ids or indices, which must stay exact"
_SPECTRAL = "a Fourier transform has it in floats anyway"
_STEPS = "floor", "ceil", "trunc", "round_even", "round_away", "rem"


def exempt_sites(calibration: Calibration) -> dict[GridSite, str]:
    """Each with the reason."""
    graph, spreads = calibration.graph, calibration.spreads
    reasons = {
        UNREACHED: _unreached(calibration),
        _RANKED: _ranked(graph),
        _NOT_FINITE: {x for x, spread in spreads.items() if not np.isfinite([spread.low, spread.high]).all()},
        _WHOLE: _ids(graph) | _indices(graph),
        _SPECTRAL: {x for site in calibration.sites if _only_serves_fourier(site) for x in site.values},
    }
    found: dict[GridSite, str] = {}
    for reason, values in reasons.items():
        for site in calibration.sites:
            if not values.isdisjoint(site.values):
                found.setdefault(site, reason)
    return found


def _unreached(calibration: Calibration) -> set[Value]:
    """What a body that never ran would compute, or would change; and what was always zero, or made of zeros alone."""
    graph, spreads = calibration.graph, calibration.spreads
    idle = [body for body, reach in calibration.bodies.items() if not reach.reached]
    inside = {value for body in idle for node in all_nodes(body) for value in node.outputs}
    changed = _downstream(graph, inside | {value for body in idle for value in body.outputs})
    # A mask's range is known, and the output that is copied into a state shows that of the state.
    known = {*calibration.masks, *(x for x, _ in calibration.handed_back)}
    zeros = {x for x, spread in spreads.items() if not (spread.low.any() or spread.high.any() or x in known)}
    for node in graph:
        varying = varying_inputs(node)
        if varying and zeros.issuperset(varying):
            zeros.update(node.outputs)
    return {value for value in changed | zeros if constant_of(value) is None}


def _downstream(graph: Graph, starts: set[Value]) -> set[Value]:
    readers: dict[object, list[object]] = {}
    for value, sources in origins(graph).items():
        for source in sources:
            readers.setdefault(source, []).append(value)
    found: set[object] = set()
    pending: list[object] = list(starts)
    while pending:
        if (item := pending.pop()) not in found:
            found.add(item)
            pending += readers.get(item, ())
    return {item for item in found if isinstance(item, Value)}


def _ranked(graph: Graph) -> set[Value]:
    """A loop that picks the best again and again suppresses boxes. Scores that a grid made equal would change it."""
    found: set[Value] = set()
    for node in all_nodes(graph):
        if isinstance(node.op, Repeat) and is_observable(node.op):
            inner = list(all_nodes(node.op.body))
            if any(isinstance(each.op, Sort) for each in inner) and not any(map(multiplies, inner)):
                found.update(node.inputs, *(each.outputs for each in inner))
    return found | _given(graph, found)


def _ids(graph: Graph) -> set[Value]:
    """The inputs that the model turns into whole numbers, or compares with one, and all between."""
    maps = (node for node in all_nodes(graph) if isinstance(node.op, Map))
    return _given(graph, {node.inputs[x.detail] for node in maps for x in _read_exactly(node.op.expression)})


def _read_exactly(expression: Scalar) -> Iterator[Scalar]:
    for part in expression.walk():
        if part.operands and is_float(part.operands[0].dtype):
            with_zero = any(x.name == "literal" and x.value == 0 for x in part.operands)  # 0 lies on every grid
            converts = part.name == "cast" and is_integer(part.dtype)
            if converts or part.name in _STEPS or (part.name == "eq" and not with_zero):
                yield from part.arguments


def _given(graph: Graph, values: set[Value]) -> set[Value]:
    """Those of the values that no product helped to compute, and the floats that they were made from."""
    computed = _downstream(graph, {node.output for node in all_nodes(graph) if multiplies(node)})
    sources, found = origins(graph), set()
    pending = [value for value in values if value not in computed]
    while pending:
        if isinstance(value := pending.pop(), Value) and value not in found and value.dtype == F32:
            found.add(value)
            pending += sources.get(value, ())
    return {value for value in found if constant_of(value) is None}


def _indices(graph: Graph) -> set[Value]:
    """Positions that a sort found, as floats."""
    positions: set[Value] = set()
    for node in all_nodes(graph):
        moved = [x for x in node.inputs if x in positions and x.dtype != F32]
        looks_up = isinstance(node.op, Gather) and node.inputs[0] not in positions
        mixes = isinstance(node.op, Map) and any(x.dtype == F32 and constant_of(x) is None for x in node.inputs)
        ranks = any(isinstance(each.op, Sort) for body in observable_bodies(node.op) for each in body)
        if isinstance(node.op, Sort) or ranks:
            positions.update(x for x in node.outputs if is_integer(x.dtype))
        elif moved and not (looks_up or mixes or node.op.bodies):
            positions.update(x for x in node.outputs if is_integer(x.dtype) or x.dtype == F32)
    return positions


def _only_serves_fourier(site: GridSite) -> bool:
    """Whether it lies between a transform and a map, such as the window or the magnitude, that can join that."""
    writers, readers = {type(x.op) for x in site.sources}, {type(node.op) for node, _ in site.readers}
    return not site.is_port and (writers, readers) in [({Map}, {Fourier}), ({Fourier}, {Map})]

"""Compares the tensors between layers with those of the model as imported.

Saturated or constant outputs say nothing of the rewrites before them. But a tensor that keeps its name through the
rewrites keeps its elements too, with its axes in some order.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterator

import numpy as np

from nncore.ir import Array, Graph, Value
from nncore.ir.types import F64
from nncore.target import Program
from nncore.toolchain.harness import Run
from nncore.verify.reference import GoldenResults, Reference
from nncore.verify.tolerance import INTERMEDIATE, difference

_MOST_PERMUTED_AXES = 6
"""Longer than 1. More have too many orders to try."""


def surviving(graph: Graph, program: Program) -> set[Value]:
    """The values of the imported graph that the program still has. A name that is used twice identifies nothing."""
    uses = Counter(value.name for value in _values(graph, nested=True))
    kept = {_key(value) for value in _values(program.schedule.graph, nested=False)}
    named = (value for value in _values(graph, nested=False) if value.name and uses[value.name] == 1)
    return {value for value in named if value.producer and value.producer.inputs and _key(value) in kept}


def _values(graph: Graph, nested: bool) -> Iterator[Value]:
    yield from graph.inputs
    for node in graph:
        yield from node.outputs
        for body in node.op.bodies if nested else ():
            yield from _values(body, nested)


def _key(value: Value) -> tuple[object, ...]:
    return value.name, value.dtype, *sorted(str(size) for size in value.shape if size != 1)


def first_departure(run: Run, want: GoldenResults, reference: Reference, index: int) -> tuple[int, str] | None:
    """The first step that reads or writes a tensor which differs, and how it does."""
    compared: set[Value] = set()
    for point, arrays in sorted(run.trace.items()):
        for value, got in arrays.items():
            name = value.name or ""
            wanted = want.named.get(name)
            if wanted is None or value in compared or got.dtype != wanted.dtype:
                continue
            compared.add(value)
            if (turned := _in_nearest_order(got, wanted)) is None:
                continue
            disturbed = reference.disturbed(index, lambda results, name=name: results.named[name])  # type: ignore[misc]
            if (found := difference(turned, wanted, INTERMEDIATE, disturbed)).count:
                return point // 2, f"in {name!r}, {found.told}"
    return None


def _in_nearest_order(got: Array, wanted: Array) -> Array | None:
    got, shape = np.squeeze(got), np.squeeze(wanted).shape
    orders = itertools.permutations(range(got.ndim)) if got.ndim <= _MOST_PERMUTED_AXES else ()
    candidates = [got.transpose(order) for order in orders if tuple(got.shape[axis] for axis in order) == shape]

    def distance(candidate: Array) -> tuple[int, float]:
        with np.errstate(all="ignore"):
            ours, theirs = candidate.astype(F64), wanted.reshape(shape).astype(F64)
            gaps = np.asarray(np.abs(ours - theirs))
        return int(np.sum(np.isfinite(ours) != np.isfinite(theirs))), gaps.sum(where=np.isfinite(gaps))

    if not candidates:
        return None
    return (min(candidates, key=distance) if candidates[1:] else candidates[0]).reshape(wanted.shape)

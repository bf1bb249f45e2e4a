"""Cuts an output into parts that are judged on their own, so that large numbers cannot hide the loss of small ones.

A part is the probabilities that one layer gives, or else the slices along one axis that are of like size.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from nncore.ir import Array, Node, Value
from nncore.ops import Concat, Map, Reshape, View
from nncore.quantize.layers import is_softmax, multiplies

_GAP, _SPAN = 4, 32
"""A part ends where the next slice is `_GAP` times smaller than the last, or `_SPAN` times smaller than the first."""
_ENOUGH_VALUES, _WIDE_GAP = 8, 100
"""A slice that has shown fewer values may be small by chance, so only a wide gap sets it apart."""
_NEGLIGIBLE = 1e-6
"""A slice this far below both 1 and the largest holds only the rounding errors of floats."""
_MOST_LAYERS = 8
_MOST_RUNS = 3


class OutputPart(NamedTuple):
    name: str
    elements: Array
    """Bools in the shape of one sample."""
    centred: bool
    """Whether its mean tells nothing, so that its signal is what varies round that."""


def is_made_by(value: Value, test: Callable[[Node], bool]) -> bool:
    """Whether a node that passes the test lies between the value and the last products before it."""
    pending, seen = [value], set()
    while pending:
        node = pending.pop().producer
        if node is None or node in seen or multiplies(node):
            continue
        if test(node):
            return True
        seen.add(node)
        pending += [*node.inputs, *(result for body in node.op.bodies for result in body.outputs)]
    return False


def _squashes(node: Node) -> bool:
    parts = node.op.expression.walk() if isinstance(node.op, Map) else []
    return is_softmax(node.op) or any(part.name in ("sigmoid", "exp") for part in parts)


def squashing_layers(value: Value) -> Array:
    """For each element: a number for the softmax or the sigmoid that it comes from, or 0."""
    numbers: dict[Value, int] = {}

    def numbered(value: Value) -> Array:
        node = value.producer
        if node is not None and isinstance(node.op, Concat | Reshape | View):
            return np.asarray(node.op.reference(*map(numbered, node.inputs)))
        if value not in numbers:
            numbers[value] = min(len(numbers) + 1, _MOST_LAYERS) * is_made_by(value, _squashes)
        return np.full(value.type.fixed, numbers[value], np.int8)

    return numbered(value) if is_made_by(value, _squashes) else np.zeros(value.type.fixed, np.int8)


def find_parts(seen: Array, layers: Array) -> list[OutputPart]:
    """`seen` has the float model's results along its first axis, and `layers` is from `squashing_layers`."""
    parts, plain = [], np.ones(seen.shape[1:], bool)
    least, most = seen.min(0, initial=0), seen.max(0, initial=0)
    for number in np.unique(layers[layers > 0]):
        elements = np.broadcast_to(layers == number, plain.shape)
        if least[elements].min() >= 0 and most[elements].max() <= 1 + 1e-6:
            parts.append(OutputPart(_named(elements), elements, centred=False))
            plain = plain & ~elements
    if plain.any():
        peaks, filled = np.maximum(most, -least) * plain, np.count_nonzero(seen, 0) * plain
        groups = [plain]
        for axis in range(plain.ndim):
            groups += [plain & slices for slices in _alike(peaks, filled, plain * len(seen), axis)]
        parts += [OutputPart(_named(elements), elements, centred=True) for elements in groups if elements.any()]
    return list({part.elements.tobytes(): part for part in parts}.values())


def _alike(peaks: Array, filled: Array, counts: Array, axis: int) -> Iterator[Array]:
    """Groups of slices of like size. One that is mostly zeros, as behind a ReLU, shows no size of its own."""
    others = tuple(each for each in range(peaks.ndim) if each != axis)
    sizes = peaks.max(others, keepdims=True)
    counts, filled = counts.sum(others).ravel(), filled.sum(others).ravel()
    sized = np.flatnonzero((2 * filled > counts) & (sizes.ravel() > _NEGLIGIBLE * min(sizes.max(), 1)))
    falling = np.sort(sizes.ravel()[sized])[::-1].tolist()
    gap, span = (_GAP, _SPAN) if counts.max() >= _ENOUGH_VALUES else (_WIDE_GAP, np.inf)
    tops = falling[:1]
    for larger, size in itertools.pairwise(falling):
        if size * gap < larger or size * span < tops[-1]:
            tops.append(size)
    for top, below in zip(tops, [*tops[1:], 0], strict=False) if len(tops) > 1 else ():
        chosen = np.zeros(sizes.size, bool)
        chosen[sized] = True
        yield chosen.reshape(sizes.shape) & (sizes <= top) & (sizes > below)


def _named(elements: Array) -> str:
    """As numpy would index it; empty for the whole."""
    if elements.all():
        return ""
    axes = range(elements.ndim)
    used = (np.asarray(elements.any(tuple(other for other in axes if other != axis))) for axis in axes)
    return f"[{', '.join(map(_runs, used))}]"


def _runs(used: Array) -> str:
    if used.all():
        return ":"
    edges = np.flatnonzero(np.diff(used, prepend=False, append=False)).reshape(-1, 2).tolist()
    runs = [str(start) if stop == start + 1 else f"{start}:{stop}" for start, stop in edges]
    return " ".join(runs[:_MOST_RUNS]) + " ..." * (len(runs) > _MOST_RUNS)

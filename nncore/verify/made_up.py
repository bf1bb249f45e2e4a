"""The samples that verify a model when the user gives none."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from nncore.ir import Array, Graph, Value
from nncore.ir.lengths import size_at
from nncore.ir.types import arithmetic_type, is_float, is_integer, limits
from nncore.ops import Concat, Map, Pad, Reshape, Scalar, View
from nncore.ops.control import nodes_within
from nncore.verify.lengths import made_up_lengths

KINDS = ("full", "gentle", "extremes", "lowest", "highest", "zero")
"""Noise over the whole range comes first, then what drives layers into saturation and accumulators to their ends."""
LOUD = 300.0
"""The size of floats that saturate a quantiser."""


def made_up_samples(graph: Graph, count: int = len(KINDS), seed: int = 0) -> list[list[Array]]:
    random = np.random.default_rng(seed)
    zeros = [port.zero_point for port in graph.interface.inputs] or [0] * len(graph.inputs)
    peak = LOUD if _quantises(graph) else 3.0
    peaks = dict.fromkeys(KINDS, peak) | {"extremes": max(peak, min(2 * _farthest_clamp(graph), LOUD))}
    series = made_up_lengths(graph.interface.lengths, count, random) if graph.interface.lengths else [{}] * count
    return [
        [
            _made_up(x, tuple(size_at(dim, sizes) for dim in x.shape), kind, zero, peaks[kind], random)
            for x, zero in zip(graph.inputs, zeros, strict=True)
        ]
        for sizes, kind in zip(series, itertools.cycle(KINDS))
    ]


def with_small_indices(sample: Sequence[Array]) -> list[Array]:
    return [np.asarray(x % 2) if is_integer(x.dtype) and x.itemsize >= 4 else x for x in sample]


def _parts(graph: Graph) -> Iterator[Scalar]:
    """Of every expression, also inside loops and branches."""
    return (part for node in nodes_within(graph) if isinstance(node.op, Map) for part in node.op.expression.walk())


def _quantises(graph: Graph) -> bool:
    casts = (part for part in _parts(graph) if part.name == "cast")
    return any(is_integer(cast.dtype) and is_float(cast.operands[0].dtype) for cast in casts)


def _farthest_clamp(graph: Graph) -> float:
    """A wrong bound shows only on values past it. One beyond `LOUD` is a guard against overflow, or a mask."""
    clamps = (part for part in _parts(graph) if part.name in ("min", "max") and is_float(part.dtype))
    bounds = (abs(float(each.value)) for clamp in clamps for each in clamp.operands if each.name == "literal")
    return max((bound for bound in bounds if bound < LOUD), default=0)


def _rounding_steps(x: Value) -> list[float]:
    """The steps to which a float input is rounded, where it is only moved before that."""
    steps, reached = [], [x]
    for value in reached:
        for user, _ in value.uses:
            if isinstance(user.op, View | Reshape | Pad | Concat) and user.output not in reached:
                reached.append(user.output)
            elif isinstance(user.op, Map) and any("round" in part.name for part in user.op.expression.walk()):
                steps += [
                    abs(float(part.operands[1].value)) ** (1 if part.name == "div" else -1)
                    for part in user.op.expression.walk()
                    if part.name in ("div", "mul") and part.operands[1].name == "literal"
                    if 0 < abs(float(part.operands[1].value)) < np.inf
                ] or [1.0]
    return steps


def _made_up(x: Value, shape: tuple[int, ...], kind: str, zero: int, peak: float, random: np.random.Generator) -> Array:
    type = x.type
    low, high = limits(type.dtype)
    full: Array
    gentle: Array
    if is_float(type.dtype):
        low, high = max(low, -peak), min(high, peak)
        full, gentle = random.normal(0, 1, shape), random.uniform(0, 1, shape)
        if steps := _rounding_steps(x):  # noise alone would next to never lie halfway between two levels
            step = random.choice(steps, shape)
            full = np.where(random.random(shape) < 0.5, full, (np.floor(full / step) + 0.5) * step)
    else:
        reach = max(1, (high - low) // 16)
        if type.dtype.itemsize >= 4:  # mostly indices, such as tokens
            low, high, reach = 0, 15, 1
        full, gentle = random.integers(low, high + 1, shape), zero + random.integers(-reach, reach + 1, shape)
    values = {"full": full, "gentle": gentle, "lowest": low, "highest": high, "zero": zero}.get(kind)
    values = random.choice([low, high], shape) if values is None else values
    return (
        np.array(np.broadcast_to(np.clip(values, low, high), shape))
        .astype(arithmetic_type(type.dtype))
        .astype(type.dtype)
    )

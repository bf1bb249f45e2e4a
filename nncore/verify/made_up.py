"""The samples that verify a model when the user gives none."""

from __future__ import annotations

import numpy as np

from nncore.ir import Array, Graph, Type
from nncore.ir.types import arithmetic_type, is_float, is_integer, limits
from nncore.ops import Map

KINDS = ("full", "gentle", "extremes", "lowest", "highest", "zero")
"""Noise over the whole range comes first, then what drives layers into saturation and accumulators to their ends."""
LOUD = 300.0
"""The size of floats that saturate a quantiser."""


def made_up_samples(graph: Graph, count: int = len(KINDS), seed: int = 0) -> list[list[Array]]:
    random = np.random.default_rng(seed)
    zeros = [port.zero_point for port in graph.interface.inputs] or [0] * len(graph.inputs)
    peak = LOUD if _quantises(graph) else 3.0
    return [
        [
            _made_up(x.type, KINDS[index % len(KINDS)], zero, peak, random)
            for x, zero in zip(graph.inputs, zeros, strict=True)
        ]
        for index in range(count)
    ]


def _quantises(graph: Graph) -> bool:
    parts = (part for node in graph if isinstance(node.op, Map) for part in node.op.expression.walk())
    return any(part.name == "cast" and is_integer(part.dtype) and is_float(part.operands[0].dtype) for part in parts)


def _made_up(type: Type, kind: str, zero: int, peak: float, random: np.random.Generator) -> Array:
    shape, (low, high) = type.fixed, limits(type.dtype)
    full: Array
    gentle: Array
    if is_float(type.dtype):
        low, high = max(low, -peak), min(high, peak)
        full, gentle = random.normal(0, 1, shape), random.uniform(0, 1, shape)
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

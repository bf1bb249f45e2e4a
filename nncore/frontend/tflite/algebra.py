"""Integer vectors that depend on data, such as a slice's bounds in a loop, as polynomials."""

from __future__ import annotations

from typing import Any

import numpy as np

from nncore.ir import Dim, Value, symbol
from nncore.ir.types import as_shape, is_integer
from nncore.ops import Builder, Concat, Map, Reshape, View
from nncore.ops.known import Knowledge

_POLYNOMIAL = {"argument", "literal", "cast", "add", "sub", "mul", "neg"}


def symbolically(b: Builder, *vectors: Value) -> list[list[Dim]]:
    """Their elements, with a symbol for each number that is not a sum or product of others."""
    algebra = Knowledge()
    pending, seen = list(vectors), set(vectors)
    while pending:
        value = pending.pop()
        known = b.known(value)
        if known is not None:
            algebra.values[value] = known
        elif value.producer is not None and _is_transparent(value):
            pending += [each for each in value.producer.inputs if each not in seen]
            seen |= set(value.producer.inputs)
        else:
            names = [symbol(f"#{len(algebra.values)}.{place}") for place in range(int(value.type.size))]
            algebra.values[value] = np.array(names, object).reshape(value.type.fixed)
    arrays: list[Any] = [algebra.of(vector) for vector in vectors]
    return [list(as_shape(array.flat)) for array in arrays]


def _is_transparent(value: Value) -> bool:
    assert value.producer is not None
    if not all(
        is_integer(each.dtype) and each.type.is_fixed and each.type.size <= 64 for each in value.producer.inputs
    ):
        return False
    if isinstance(value.op, Map):
        return all(part.name in _POLYNOMIAL and is_integer(part.dtype) for part in value.op.expression.walk())
    return isinstance(value.op, Concat | Reshape | View)

"""The kinds of node that a graph has once it is canonical."""

from __future__ import annotations

from typing import Any

import numpy as np

from nncore.ir import Array, Node, Value
from nncore.ir.types import F32
from nncore.ops import (
    Call,
    Conv,
    Cumulate,
    Map,
    MatMul,
    Pool,
    Reduce,
    Scalar,
    constant_of,
)
from nncore.ops.scalar import apply, argument
from nncore.quantize.expressions import affine_prefix, curves_in
from nncore.transform.integer.composites import COMPOSITES
from nncore.transform.integer.linear import is_whole


def is_composite(op: Any) -> bool:
    return isinstance(op, Call) and op.name in COMPOSITES


def is_softmax(op: Any) -> bool:
    return is_composite(op) and op.name in ("softmax", "log_softmax")


def gives_probabilities(op: Any) -> bool:
    is_sigmoid = isinstance(op, Map) and op.expression is apply("sigmoid", argument(0, F32))
    return is_sigmoid or (is_composite(op) and op.name == "softmax")


def multiplies(node: Node) -> bool:
    return isinstance(node.op, Conv | MatMul)


def accumulates(node: Node | None) -> bool:
    """Whether the node's integer result is far finer than any grid."""
    op = node and node.op
    return (
        isinstance(op, Conv | MatMul)
        or is_composite(op)
        or (isinstance(op, Pool | Reduce | Cumulate) and op.how == "add")
    )


def weights_of(node: Node | None) -> Array | None:
    if node is None or not isinstance(node.op, Conv | MatMul) or node.inputs[0].dtype != F32:
        return None
    return constant_of(node.inputs[1])


def operands_of(node: Node) -> list[Any]:
    """A map's operands, with arrays for the constants."""
    return [value if (array := constant_of(value)) is None else array for value in node.inputs]


def is_curve(node: Node) -> bool:
    return isinstance(node.op, Map) and node.op.expression in curves_in(node.op.expression, operands_of(node))


def is_piecewise(node: Node) -> bool:
    """Whether it is a curve of sums, products and clamps at whole numbers, which on 16 bits needs no table."""
    parts = node.op.expression.walk() if is_curve(node) else []
    knots = [x.value for part in parts if part.name in ("min", "max") for x in part.operands if x.name == "literal"]
    plain = all(part.name in ("argument", "literal", "add", "mul", "min", "max") for part in parts)
    return plain and any(knots) and is_whole(np.array(knots), 0)


def ending_map(value: Value) -> Node | None:
    """The map that scales, shifts and clamps an accumulator, so that the accumulator needs no grid of its own."""
    user = value.sole_user if accumulates(value.producer) else None
    if user is None or not isinstance(user.op, Map) or user.output.type != value.type:
        return None
    total = argument(user.inputs.index(value), value.dtype)
    return user if affine_prefix(user.op.expression, operands_of(user), total) is user.op.expression else None


def clamped(x: Scalar, low: float, high: float) -> Scalar:
    x = x.max(low) if low > -np.inf else x
    return x.min(high) if high < np.inf else x

"""Folds batch norms and other scales into float weights. This changes how floats round, and no integer result."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from nncore.ir import Array, Graph, Node, Value
from nncore.ir.types import F32, F64, is_float
from nncore.ops import Conv, Map, MatMul, Scalar, constant_of
from nncore.ops.scalar import argument
from nncore.target import Declined
from nncore.transform.layers import Weights, is_product
from nncore.transform.rewriter import Editor, Replacement, Rule, rule
from nncore.transform.rules.maps import build_map, replace_parts
from nncore.transform.smoothness import without_infinity

LARGEST_ACTIVATION = 2.0**40
"""Up to here, dropping faded weights is exact."""
_ROUNDS = {"floor", "ceil", "trunc", "round_even", "round_away", "rem", "bitcast"}


class Line(NamedTuple):
    """`x * scale + offset`, as `steps` operations with constants spell it."""

    part: Scalar
    scale: Any = 1.0
    offset: Any = 0.0
    steps: int = 0


def _line_from(x: Scalar, expression: Scalar, operands: Sequence[Value]) -> Line:
    """Follows `x` upwards while it has one reader, which adds or multiplies a constant."""
    readers: dict[Scalar, list[Scalar]] = {}
    for part in expression.walk():
        for operand in part.operands:
            readers.setdefault(operand, []).append(part)
    line = Line(x)
    while len(found := readers.get(line.part, [])) == 1 and found[0].name in ("add", "sub", "mul", "div"):
        reader = found[0]
        first = reader.operands[0] is line.part
        other = reader.operands[first]
        array = constant_of(operands[other.detail]) if other.name == "argument" else None
        if (array is None and other.name != "literal") or (reader.name == "div" and not first):
            break
        number = np.asarray(other.value if array is None else array, F64)
        with np.errstate(all="ignore"):
            if reader.name in ("mul", "div"):
                factor = number if reader.name == "mul" else 1 / number
                scale, offset = line.scale * factor, line.offset * factor
            elif reader.name == "add" or first:
                scale, offset = line.scale, line.offset + (number if reader.name == "add" else -number)
            else:
                scale, offset = -line.scale, number - line.offset
        per_channel = all(np.size(each) == (np.shape(each) or (1,))[-1] for each in (scale, offset))
        if not per_channel or not np.isfinite(scale).all() or not np.isfinite(offset).all():
            break
        line = Line(reader, scale, offset, line.steps + 1)
    return line


def _scaled(weights: Weights, factor: Array) -> Array | Declined:
    array = weights.array
    if array.dtype not in (F32, F64) or weights.node.op.w_zero or weights.node.op.x_zero:
        return Declined("the weights are narrow")
    if weights.node.inputs[1].use_count > 1 and array.nbytes > 4096:
        return Declined("other nodes share the weights")
    if (array.flat[:8] % 1 == 0).all() and (array % 1 == 0).all():
        return Declined("the weights are integers, so the sums may be exact")
    with np.errstate(all="ignore"):
        scaled = array * factor.astype(array.dtype)
    return scaled if np.isfinite(scaled).all() else Declined("the weights would overflow")


def _rounds(expression: Scalar) -> bool:
    return any(part.name in _ROUNDS for part in expression.walk()) or not is_float(expression.dtype)


@lru_cache(maxsize=1024)
def _may_scale(expression: Scalar) -> bool:
    names = [part.name for part in expression.walk()]
    return "mul" in names or "div" in names or "sub" in names or names.count("add") > 1


def _float_layers(node: Node) -> Iterator[tuple[int, Weights]]:
    """The operands that are the float results of layers with constant weights, and that only this map reads."""
    for slot, x in enumerate(node.inputs):
        own = is_product(x) and x.use_count == 1 and is_float(x.dtype) and x.shape == node.output.shape
        if own and x.producer and (weights := Weights.of(x.producer)):
            yield slot, weights


def faded_weight_dropping(graph: Graph) -> Rule:
    """For one sweep. Weight decay leaves channels with weights like 1e-30. Beside their bias, those change no bit."""
    moderate = cache(lambda: without_infinity(graph))

    @rule(Map)
    def drop_faded_weights(b: Editor, node: Node) -> Replacement:
        for slot, weights in _float_layers(node):
            faded, x = _faded_channels(node, slot, weights), weights.node.inputs[0]
            if faded.any() and x in moderate():
                array = np.where(faded[:, None, None], 0, weights.array)
                return {node.inputs[slot]: weights.apply(b.at(weights.node), x, array)}
        return None

    return drop_faded_weights


def _faded_channels(epilogue: Node, slot: int, weights: Weights) -> Array:
    """Where all weights are tiny, they have not faded: the inputs are huge."""
    array = weights.array
    first = np.abs(array[:, 0, 0]) if array.dtype == F32 and not weights.node.op.w_zero else np.zeros(1)
    if first.min(initial=1, where=first > 0) > 2**-40:
        return np.zeros(len(array), bool)
    line = _line_from(argument(slot, epilogue.inputs[slot].dtype), epilogue.op.expression, epilogue.inputs)
    sizes = np.abs(array).sum((1, 2), F64)
    reach = sizes * np.abs(np.ravel(line.scale)) * LARGEST_ACTIVATION
    return (reach > 0) & (reach < np.abs(np.ravel(line.offset)) * 2**-25) & (sizes * LARGEST_ACTIVATION < sizes.max())


@rule(Map)
def fold_output_scale(b: Editor, node: Node) -> Replacement:
    for slot, weights in _float_layers(node) if _may_scale(node.op.expression) else ():
        total = node.inputs[slot]
        x = argument(slot, total.dtype)
        line = _line_from(x, node.op.expression, node.inputs)
        scales = bool(np.any(line.scale != 1))
        if line.steps < 2 and not scales:
            continue
        if _rounds(node.op.expression):
            return Declined("the result is rounded to integers")
        operands = list(node.inputs)
        if scales:
            scaled = _scaled(weights, np.reshape(line.scale, (-1, 1, 1)))
            if isinstance(scaled, Declined):
                return scaled
            operands[slot] = weights.apply(b, weights.node.inputs[0], scaled)
        if np.any(line.offset):
            x += argument(len(operands), total.dtype)
            operands.append(b.with_rank(b.constant(line.offset, total.dtype), total.rank))
        return build_map(b, replace_parts(node.op.expression, {line.part: x}), operands, total.shape)
    return None


@rule(Conv, MatMul)
def fold_input_scale(b: Editor, node: Node) -> Replacement:
    """An offset stays: where it centres large inputs, folding it would cancel digits."""
    x = node.inputs[0]
    if x.producer is None or type(x.op) is not Map or x.op.expression.name not in ("mul", "div") or x.use_count > 1:
        return None
    source, weights = x.producer.inputs[0], Weights.of(node)
    if weights is None or source.type != x.type or not is_float(x.dtype):
        return None
    line = _line_from(argument(0, x.dtype), x.op.expression, x.producer.inputs)
    if line.part is not x.op.expression or np.any(line.offset):
        return None
    by_group = np.broadcast_to(np.ravel(line.scale), weights.inputs).reshape(weights.groups, 1, -1)
    scaled = _scaled(weights, by_group.repeat(len(weights.array) // weights.groups, 0))
    return scaled if isinstance(scaled, Declined) else weights.apply(b, source, scaled)

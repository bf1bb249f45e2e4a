"""The expressions that end a quantised layer. Importers build them here, and tuned kernels recognise them here."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from nncore.ir import Array, DType
from nncore.ir.types import F32, I32, I64, is_integer, limits
from nncore.ops.scalar import Operand, Scalar, apply
from nncore.ops.scalar_table import Rounding


def finish(x: Scalar, zero: int, dtype: DType, low: int | None = None, high: int | None = None) -> Scalar:
    """Adds the zero point to an integer, clamps it (by default to the type's limits) and narrows it."""
    least, most = limits(dtype)
    shifted = x + int(zero) if zero else x
    return shifted.clamp(int(least if low is None else low), int(most if high is None else high)).cast(dtype)


@lru_cache(maxsize=256)
def round_float(x: Scalar, zero: int, dtype: DType, low: int | None = None, high: int | None = None) -> Scalar:
    """`saturate(round_half_even(x) + zero)`. The clamp comes first and in floats, so that nothing can overflow."""
    least, most = limits(dtype)
    clamped = x.clamp((least if low is None else low) - zero, (most if high is None else high) - zero)
    whole = apply("round_even", clamped).cast(I32)
    return (whole + int(zero) if zero else whole).cast(dtype)


def scale_float(total: Scalar, scale: Operand, zero: int, dtype: DType, **clamp: int | None) -> Scalar:
    """`round_float` of an integer accumulator times a float32 scale."""
    return round_float(total.cast(F32) * scale, zero, dtype, **clamp)


@dataclass(frozen=True)
class Requantization:
    """`clamp(scaled(total + bias) + zero, low, high)`, narrowed to `dtype`. Arrays have one entry a channel.

    Either `scaled` is `rescale(multiplier, shift, rounding)`, or `scale` is set and it is
    `round_half_even(float32(total + bias) * scale)`.
    """

    bias: Array
    zero: int
    low: int
    high: int
    dtype: DType
    multiplier: Array | None = None
    shift: Array | None = None
    rounding: Rounding | None = None
    scale: Array | None = None

    @property
    def contents(self) -> Hashable:
        """Equal for equal rules."""
        return tuple((x.dtype, x.tobytes()) if isinstance(x, np.ndarray) else x for x in vars(self).values())


def match_requantization(
    expression: Scalar, total: Scalar, constants: Sequence[Array | None], channels: int
) -> Requantization | None:
    """Recognises `finish((total + bias).rescale(...))` and `scale_float(total + bias, ...)`, clamped in any way.

    `constants` has, for each argument of the expression, its value for each channel, or None if it has none.
    """

    def per_channel(part: Scalar) -> Array | None:
        array = part.value if part.name == "literal" else constants[part.detail] if part.name == "argument" else None
        return None if array is None else np.broadcast_to(array, (channels,))

    if not is_integer(expression.dtype):
        return None
    part, zero, low, high = peel_clamps(expression.operands[0] if expression.name == "cast" else expression)
    fields: dict[str, Any]
    if part.name == "cast" and part.operands[0].name == "round_even":
        part, inner_zero, least, most = peel_clamps(part.operands[0].operands[0])
        if inner_zero or part.name != "mul" or part.dtype != F32 or part.operands[0].name != "cast":
            return None
        low, high = np.clip([np.rint(least) + zero, np.rint(most) + zero], low, high)
        fields, part = {"scale": per_channel(part.operands[1])}, part.operands[0].operands[0]
    elif part.name == "rescale":
        multiplier, shift = map(per_channel, part.operands[1:])
        fields, part = {"multiplier": multiplier, "shift": shift, "rounding": part.detail}, part.operands[0]
    else:
        return None
    bias = np.zeros(channels, I64)
    while part is not total:
        term = per_channel(part.operands[1]) if part.name == "add" else None
        if term is None:
            return None
        bias, part = bias + term, part.operands[0]
    least, most = limits(expression.dtype)
    if any(field is None for field in fields.values()) or not least <= low <= high <= most:
        return None
    return Requantization(bias.astype(total.dtype), int(zero), int(low), int(high), expression.dtype, **fields)


def peel_clamps(part: Scalar) -> tuple[Scalar, Any, Any, Any]:
    """Strips literal clamps and offsets: the whole equals `clamp(rest + zero, low, high)`."""
    zero, low, high = 0, -np.inf, np.inf
    while True:
        if part.name == "cast" and part.dtype == I32 and part.operands[0].name == "rescale":
            return part.operands[0], zero, low, high  # a 64-bit accumulator is narrowed before its zero point
        if part.name not in ("add", "min", "max") or part.operands[1].name != "literal":
            return part, zero, low, high
        number = part.operands[1].value.item()
        if part.name == "add":
            zero += number
        elif part.name == "max":
            low = min(max(low, number + zero), high)
        else:
            high = max(min(high, number + zero), low)
        part = part.operands[0]

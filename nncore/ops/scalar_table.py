"""The scalar operations, each with its meaning in numpy.

Integers wrap. Nothing is undefined: dividing an integer by zero gives 0, a shift by the width or more shifts
everything out, and a float becomes an integer by truncating and saturating, with NaN as 0.
"""

from __future__ import annotations

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from nncore.ir.types import BOOL, F64, I64, Array, DType, arithmetic_type, is_float, is_integer, limits


class Rounding(enum.Enum):
    """How `rescale` rounds `x * multiplier / 2**shift`."""

    FLOOR = "floor"
    HALF_UP = "half up"
    HALF_AWAY = "half away"
    HALF_EVEN = "half even"
    TWICE = "twice"
    """Half up after a shift by 31, then half away after the rest of the shift, if any is left."""


def rescale(x: Array, multiplier: Array, shift: Array, rounding: Rounding) -> Array:
    """The product is exact in 64 bits, and `shift` lies between 0 and 62."""
    product, shift = x.astype(I64) * multiplier.astype(I64), shift.astype(I64)
    if rounding is Rounding.TWICE:
        first = np.minimum(shift, 31)
        return _shift_right(_shift_right(product, first, Rounding.HALF_UP), shift - first, Rounding.HALF_AWAY)
    return _shift_right(product, shift, rounding)


def _shift_right(x: Array, shift: Array, rounding: Rounding) -> Array:
    floor = x >> shift
    if rounding is Rounding.FLOOR:
        return floor
    unit = np.int64(1) << shift
    tie_goes_up = 1 if rounding is Rounding.HALF_UP else x >= 0 if rounding is Rounding.HALF_AWAY else floor & 1
    return floor + ((x & unit - 1) * 2 + tie_goes_up > unit)


def cast(x: Array, dtype: DType) -> Array:
    x = x.astype(arithmetic_type(x.dtype), copy=False)
    if is_float(x.dtype) and is_integer(dtype):
        low, high = limits(dtype)
        whole = np.trunc(np.nan_to_num(x.astype(F64), nan=0.0))
        wide = arithmetic_type(dtype)
        inside = np.where(whole >= float(high), 0, np.maximum(whole, low)).astype(wide)
        return np.where(whole >= float(high), wide.type(high), inside).astype(dtype)
    if dtype == BOOL or (x.dtype == F64 and dtype == np.float16):
        return x.astype(dtype)
    return x.astype(arithmetic_type(dtype), copy=False).astype(dtype, copy=False)


def _divide(a: Array, b: Array) -> Array:
    return a / b if is_float(a.dtype) else (a - np.fmod(a, b)) // b


def _round_away(x: Array) -> Array:
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _power(base: Array, exponent: Array) -> Array:
    if is_float(base.dtype):  # np.power takes a root for 0.5, which differs at -0 and -inf
        return np.where((base == 1) | (exponent == 0), 1, np.float_power(base.astype(F64), exponent.astype(F64)))
    negative = np.where(np.abs(base) == 1, np.where(exponent % 2 == 1, base, 1), 0).astype(base.dtype)
    return np.where(exponent < 0, negative, np.power(base, np.maximum(exponent, 0)))


def _leading_zeros(x: Array) -> Array:
    smeared = np.asarray(x).view(f"u{x.itemsize}")
    for shift in (1, 2, 4, 8, 16, 32):
        smeared = smeared | (smeared >> shift)
    return 8 * x.itemsize - np.bitwise_count(smeared)


def _precisely(function: Callable[..., Any]) -> Callable[..., Array]:
    return lambda *operands: function(*(operand.astype(F64) for operand in operands))


@dataclass(frozen=True)
class Operation:
    """Operands share one type, which is also the result's unless `result` says otherwise."""

    meaning: Callable[..., Array]
    accepts: str
    """Some of b(ool), i(nteger) and f(loat)."""
    result: DType | None = None


TRANSCENDENTAL: dict[str, Callable[..., Any]] = {
    "exp": np.exp,
    "expm1": np.expm1,
    "log": np.log,
    "log1p": np.log1p,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": np.vectorize(math.erf, otypes=[F64]),
    "sin": np.sin,
    "cos": np.cos,
    "atan": np.arctan,
}
"""Generated code approximates these, and `pow` on floats, as `kernels.elementary` states. The rest is exact."""

OPERATIONS: dict[str, Operation] = {
    "add": Operation(np.add, "if"),
    "sub": Operation(np.subtract, "if"),
    "mul": Operation(np.multiply, "if"),
    "div": Operation(_divide, "if"),  # integers truncate
    "rem": Operation(np.fmod, "if"),  # with the dividend's sign
    "floor_div": Operation(np.floor_divide, "i"),
    "mod": Operation(np.mod, "i"),  # with the divisor's sign
    "pow": Operation(_power, "if"),
    "neg": Operation(np.negative, "if"),
    "abs": Operation(np.abs, "if"),
    "min": Operation(np.minimum, "bif"),  # a NaN wins
    "max": Operation(np.maximum, "bif"),
    "eq": Operation(np.equal, "bif", BOOL),
    "lt": Operation(np.less, "bif", BOOL),
    "le": Operation(np.less_equal, "bif", BOOL),
    "and": Operation(np.bitwise_and, "bi"),
    "or": Operation(np.bitwise_or, "bi"),
    "xor": Operation(np.bitwise_xor, "bi"),
    "not": Operation(np.invert, "bi"),
    "shl": Operation(np.left_shift, "i"),
    "shr": Operation(np.right_shift, "i"),  # arithmetic on signed types
    "clz": Operation(_leading_zeros, "i"),
    "floor": Operation(np.floor, "f"),
    "ceil": Operation(np.ceil, "f"),
    "trunc": Operation(np.trunc, "f"),
    "round_even": Operation(np.rint, "f"),
    "round_away": Operation(_round_away, "f"),
    "fma": Operation(_precisely(lambda a, b, c: a * b + c), "f"),  # for code generators: it rounds once or twice
    "sqrt": Operation(np.sqrt, "f"),
    **{name: Operation(_precisely(function), "f") for name, function in TRANSCENDENTAL.items()},
}

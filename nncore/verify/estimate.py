"""A golden result with its *radius*: for each element, how far right code may be from it by rounding alone."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nncore.ir import Array, DType
from nncore.ir.types import BOOL, F32, F64, is_float, limits, number_info
from nncore.ops import Scalar
from nncore.ops.scalar_table import TRANSCENDENTAL

FUNCTION_ERROR = 32
"""Of exp and the like, in `unit`s of the result: twice the 8 last places that the generated ones keep to."""
_ARITHMETIC = {"add", "sub", "mul", "div", "fma", "sqrt"}
_SLOPES: dict[str, Callable[[Array], Array | float]] = {
    "tanh": lambda x: np.cosh(x) ** -2,
    "sigmoid": lambda x: np.cosh(x / 2) ** -2 / 4,
    "erf": lambda x: 1.13 * np.exp(-x * x),
    **dict.fromkeys(["sin", "cos", "atan"], lambda x: 1.0),
}
"""The steepest that each gets, this far from 0 or further."""


class Estimate(NamedTuple):
    value: Array
    radius: Array | None = None
    """Finite, and of the value's shape. None stands for zeros."""
    varies: bool = False
    """It comes of a float sum or an approximated function. Without those, code that goes on to round or compare it
    must get the very same result."""

    @property
    def spread(self) -> Array:
        """The radius, even if it is zero."""
        return np.zeros((), radius_type(self.value.dtype)) if self.radius is None else self.radius

    @property
    def radii(self) -> Array:
        """The same, in the value's shape."""
        return np.broadcast_to(self.spread, self.value.shape)


Rounder = Callable[[Array, Array], Estimate]
"""Takes a result that right code may round differently, and the radius that this gives."""


def radius_type(dtype: DType) -> DType:
    return F64 if dtype == F64 else F32


def unit(dtype: DType) -> float:
    """The relative error of one rounding, where `dtype` is computed. The golden model's float64 has errors too."""
    return 2.0**-50 if dtype == F64 else 2.0**-24


def estimate(value: Array, radius: Array, varies: bool = True) -> Estimate:
    """A NaN or an infinity gets no radius, and gives none to others."""
    dtype = radius_type(value.dtype)
    radius = np.asarray(radius, dtype)
    radius = radius if radius.shape == value.shape else np.broadcast_to(radius, value.shape)
    if not math.isfinite(radius.max(initial=0)):
        radius = np.where(np.isfinite(value.astype(dtype)), np.nan_to_num(radius), 0)
    return Estimate(value, radius, varies) if is_float(value.dtype) or radius.any() else Estimate(value)


def is_approximated(part: Scalar) -> bool:
    return part.name in TRANSCENDENTAL or (part.name == "pow" and is_float(part.dtype))


def step(part: Scalar, operands: Sequence[Estimate], rounder: Rounder, absolute_error: float = 0) -> Estimate:
    """One scalar operation. `absolute_error` is what functions other than powers may have besides."""
    value, varies = part.step(*(x.value for x in operands)), any(x.varies for x in operands)
    inexact = any(x.radius is not None for x in operands)
    radius = _inherited(part, operands, value) if inexact else None
    if is_approximated(part):
        rounded = rounder(value, _function_error(part, operands, value) + absolute_error * _may_cancel(part))
        return rounded if radius is None else estimate(value, radius + rounded.spread)
    if part.name in _ARITHMETIC and is_float(part.dtype):  # it may be fused, or folded into weights
        own = 2 * unit(part.dtype) * np.abs(value)
        return estimate(value, own if radius is None else radius + own, varies)
    return Estimate(value) if radius is None else estimate(value, radius, varies)


def _may_cancel(part: Scalar) -> bool:
    return part.name not in ("exp", "pow")


def _function_error(part: Scalar, operands: Sequence[Estimate], value: Array) -> Array:
    size = np.maximum(np.abs(value), np.finfo(value.dtype).tiny) * (value != 0)
    if part.name == "pow":
        size = size * (1 + np.abs(np.log(size, out=np.zeros_like(size), where=size > 0)) / 4)
    error = FUNCTION_ERROR * unit(part.dtype) * size
    far = part.name in ("sin", "cos") and part.dtype == F64
    return error + 1e-12 * (np.abs(operands[0].value) > 1e6) if far else error


def _inherited(part: Scalar, operands: Sequence[Estimate], value: Array) -> Array | None:
    """How far the operands' radii move the result."""
    name, a, b = part.name, operands[0], operands[-1]
    if name == "select":
        condition, a, b = operands
        radius = np.where(condition.value, a.spread, b.spread)
        if condition.radius is None:
            return radius
        either = _gap(a.value, b.value) + np.maximum(a.spread, b.spread)
        return np.where(condition.radius > 0, either, radius)
    if part.dtype in (F32, F64):
        match name:
            case "add" | "sub" if a.radius is not None and b.radius is not None:
                return np.hypot(a.radius, b.radius)
            case "add" | "sub" | "neg" | "abs" | "cast":
                return b.radius if a.radius is None else a.radius
            case "mul":
                return np.abs(b.value) * a.spread + (np.abs(a.value) + a.spread) * b.spread
            case "div":
                return (a.spread + np.abs(value) * b.spread) / np.maximum(np.abs(b.value) - b.spread, 0)
            case "min" | "max":
                reaches = (x.spread - np.abs(value - x.value) for x in operands)
                return np.fmax(np.fmax(*reaches), 0)
            case _ if name in _SLOPES:
                return np.minimum(_SLOPES[name](np.maximum(np.abs(a.value) - a.spread, 0)) * a.spread, 4)
    # Floats are equal where one is a copy of the other, whatever was rounded before.
    copies = name == "eq" and is_float(a.value.dtype)
    if copies or not any(x.varies for x in operands):
        return None
    if name in ("lt", "le"):
        reach = a.spread + b.spread
        return (_gap(a.value, b.value) <= reach) & (reach > 0)
    if name == "cast" and is_float(part.dtype) and part.dtype.itemsize == 2:
        return a.spread + float(number_info(part.dtype).eps) * np.abs(value.astype(F32))
    return _by_trial(part, operands, value)


def _by_trial(part: Scalar, operands: Sequence[Estimate], value: Array) -> Array:
    """Takes each operand in turn to both ends of its range."""
    total: Array = np.zeros(())
    for slot, x in enumerate(operands):
        if x.radius is not None:
            arrays = [each.value for each in operands]
            ends = (part.step(*arrays[:slot], _nudged(x, sign), *arrays[slot + 1 :]) for sign in (-1, 1))
            total = total + np.maximum(*(_gap(end, value) for end in ends))
    return total


def _nudged(x: Estimate, sign: int) -> Array:
    dtype, radius = x.value.dtype, x.spread
    if dtype == BOOL:
        return x.value ^ (radius > 0)
    if is_float(dtype):
        return (x.value.astype(radius.dtype) + sign * radius).astype(dtype)
    low, high = limits(dtype)
    moved = np.clip(x.value.astype(F64) + sign * np.ceil(radius), low, np.nextafter(float(high + 1), 0))
    return np.where(radius > 0, moved.astype(dtype), x.value)


def _gap(a: Array, b: Array) -> Array:
    """Where `a` is not finite, as beyond the edge of a root's domain, the size of `b` stands in."""
    wide = F32 if a.dtype == F32 else F64
    a, b = a.astype(wide, copy=False), b.astype(wide, copy=False)
    return np.abs(np.where(np.isfinite(a), a, 0) - b)

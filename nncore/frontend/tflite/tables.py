"""Functions of one 16-bit value, which the runtimes interpolate in tables."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from nncore.frontend.tflite.quantization import round_away
from nncore.ir import Array
from nncore.ir.types import I16, I32
from nncore.ops import Scalar

_STEPS = 512


def sampled(function: Callable[[Array], Array], source: tuple[Any, int], result: tuple[Any, int], real: Any) -> Array:
    """513 samples, each moved to halve the error midway to the next.

    `source` and `result` are (scale, zero point), and `real` is the float type that the runtime computes in.
    """
    (first, last), (low, high) = (
        [real(scale) * real(end - zero) for end in (-(2**15), 2**15 - 1)] for scale, zero in (source, result)
    )
    step, gain = (last - first) / _STEPS, 2**16 / (high - low)
    points = first + np.arange(_STEPS + 1, dtype=real) * step

    def steps_at(points: Array) -> Array:
        return function(points) * gain

    with np.errstate(all="ignore"):
        exact = steps_at(points)
        samples = round_away(exact[:-1])
        error = round_away((exact[1:] + samples) / 2) - round_away(steps_at(points[:-1] + step / 2))
        table = np.append(samples - round_away(error / 2), round_away(steps_at(np.array([last]))))
    return np.nan_to_num(table, nan=2**15 - 1).clip(-(2**15), 2**15 - 1).astype(I16)


def interpolated(x: Scalar, table: Array) -> Scalar:
    wide = x.cast(I32)
    base, following = (((wide >> 7) + offset).lookup(table).cast(I32) for offset in (256, 257))
    slope = (following - base).cast(I16).cast(I32)
    return (base + (slope * (wide & 127) + 64 >> 7)).cast(I16)

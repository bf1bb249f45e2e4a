"""Sliding windows, as convolution and pooling share them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from nncore.errors import ModelError
from nncore.ir import Array, Dim
from nncore.ir.access import Index, loop
from nncore.ir.dims import ceil_div, maximum


class Window(NamedTuple):
    """A window on one axis, with the padding `before` and `after` that axis."""

    size: Dim = 1
    stride: int = 1
    dilation: int = 1
    before: Dim = 0
    after: Dim = 0

    @property
    def reach(self) -> Dim:
        return (self.size - 1) * self.dilation + 1

    def positions(self, length: Dim) -> Dim:
        """How often the window fits on an axis of `length`."""
        if min(self.stride, self.dilation) < 1 or any(isinstance(n, int) and n < 0 for n in (self.size - 1, *self[3:])):
            raise ModelError(f"{self} needs a positive size, stride and dilation, and padding that is not negative")
        count = (length + self.before + self.after - self.reach) // self.stride + 1
        if isinstance(count, int) and count < 0:
            raise ModelError(f"a window of {self.reach} does not fit an axis of {length}")
        return count

    def same(self, length: Dim, extra_before: bool = False) -> Window:
        """Padded so that it fits `ceil(length / stride)` times. An odd element goes after, by default."""
        total = (ceil_div(length, self.stride) - 1) * self.stride + self.reach - length
        if not (isinstance(self.reach, int) and self.reach >= self.stride):
            total = maximum(total, 0)
        before = total - total // 2 if extra_before else total // 2
        return self._replace(before=before, after=total - before)

    def indices(self, length: Dim) -> tuple[Index, Index, Index]:
        """New loops over the positions and over the taps, and the element that they read."""
        position, tap = loop(self.positions(length)), loop(self.size, "reducing")
        return position, tap, position * self.stride + tap * self.dilation - self.before

    def __repr__(self) -> str:
        extras = [
            f"{name}={getattr(self, name)}"
            for name, usual in self._field_defaults.items()
            if name != "size" and getattr(self, name) != usual
        ]
        return f"Window({', '.join([str(self.size), *extras])})"


def taps(x: Array, windows: Sequence[Window], fill: Any) -> Iterator[Array]:
    """For each tap of the windows, one on every axis of `x`, in row-major order: what it sees at every position."""
    shape, inside, slices = _tap_slices(x.shape, tuple(windows))
    padded = x
    if shape != x.shape:
        padded = np.full(shape, fill, x.dtype)
        padded[inside] = x
    return map(padded.__getitem__, itertools.product(*slices))


@lru_cache(maxsize=256)
def _tap_slices(
    shape: tuple[int, ...], windows: tuple[Window, ...]
) -> tuple[tuple[int, ...], tuple[slice, ...], list[list[slice]]]:
    """The padded shape, the tensor's place in it, and on each axis what each tap sees."""
    padded, inside, slices = [], [], []
    for window, length in zip(windows, shape, strict=True):
        before, after, count = map(operator.index, (window.before, window.after, window.positions(length)))
        padded.append(before + length + after)
        inside.append(slice(before, before + length))
        starts = range(0, operator.index(window.reach), window.dilation)
        slices.append([slice(start, start + count * window.stride, window.stride) for start in starts])
    return tuple(padded), tuple(inside), slices

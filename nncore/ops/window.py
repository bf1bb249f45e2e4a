"""Sliding windows, as convolution and pooling share them."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterator, Sequence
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


def taps(x: Array, windows: Sequence[Window], fill: Any) -> Iterator[tuple[tuple[int, ...], Array]]:
    """For each tap of the windows, one on every axis of `x`: what that tap sees at every position."""
    counts = [operator.index(window.positions(size)) for window, size in zip(windows, x.shape, strict=True)]
    widths = [(operator.index(window.before), operator.index(window.after)) for window in windows]
    padded = np.pad(x, widths, constant_values=fill) if any(map(any, widths)) else x
    for tap in itertools.product(*(range(window.size) for window in windows)):
        starts = [offset * window.dilation for offset, window in zip(tap, windows, strict=True)]
        steps = [window.stride for window in windows]
        yield tap, padded[tuple(slice(a, a + n * s, s) for a, n, s in zip(starts, counts, steps, strict=True))]

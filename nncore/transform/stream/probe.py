"""Looks at open sizes for real lengths of the sequence, and learns at which of them a stream ends exactly."""

from __future__ import annotations

import numpy as np

from nncore.ir import Array, Dim
from nncore.ir.dims import evaluate, substitute, tabulate
from nncore.ir.streaming import FRAMES
from nncore.transform.stream.flow import NeedsAxis, NeedsMultiple

UNIT = "frame groups"
"""The one open size of a graph that is being streamed. Each streamed input has a whole number of frames in a group."""
_PERIODS_AHEAD = 2**13


class Probe:
    """Lengths count frames of the first streamed input, `unit` to a group. The strides repeat every `period`."""

    def __init__(self, frames: int, unit: int, period: int, is_open: bool) -> None:
        self.frames, self.period, self.is_open, self._unit = frames, period, is_open, unit
        self.sizes = {UNIT: frames // unit} if is_open else {}
        self._lengths = frames + np.arange(0, period, unit)
        self._exact = np.ones(len(self._lengths), bool)

    def size(self, dim: Dim) -> int:
        return int(substitute(dim, self.sizes))

    def each(self, dim: Dim, what: str) -> Array:
        """A number that must not grow with the length: at `frames`, then wherever else a stream may end."""
        if not isinstance(dim, int):
            ahead = self._at(dim, self.frames + self.period * np.arange(_PERIODS_AHEAD))
            repeats = np.flatnonzero(ahead[: _PERIODS_AHEAD // 2 + 1] == ahead[0])[1:]
            periods = next((int(n) for n in repeats if np.array_equal(ahead[n:], ahead[:-n])), None)
            if periods is None:
                raise NeedsAxis(f"{what} depends on the length of the sequence")
            if periods > 1:
                raise NeedsMultiple(periods)
        return self._at(dim, self._lengths[self._exact])

    def steady(self, dim: Dim, what: str) -> int:
        """Its value at `frames`. The stream may then end only at lengths that give the same."""
        values = self.each(dim, what)
        self._exact[self._exact] = values == values[0]
        return int(values[0])

    def keep_remainder(self) -> None:
        """Something was read off at `frames` that may hold for no other place in the period."""
        self._exact[1:] = False

    def remainders(self) -> tuple[int, ...] | None:
        """Of the lengths at which the end is exact; None if it is at all."""
        return None if self._exact.all() else tuple(sorted((self._lengths[self._exact] % self.period).tolist()))

    def as_length(self, dim: Dim) -> Dim:
        """An open size in terms of `FRAMES`, without the clamps that only short sequences meet."""

        def decided(name: str, a: Dim, b: Dim) -> Dim:
            if name == "//":
                return a // b
            return a if (self._at(a - b, self._lengths).sum() <= 0) == (name == "min") else b

        return evaluate(dim, {UNIT: FRAMES // self._unit}, decided)

    def never_shrinks(self, length: Dim) -> bool:
        return bool(np.all(self._at(length, self._lengths + self._unit) >= self._at(length, self._lengths)))

    def _at(self, dim: Dim, lengths: Array) -> Array:
        sizes = {UNIT: lengths // self._unit, str(FRAMES): lengths}
        return np.broadcast_to(tabulate(dim, sizes), lengths.shape)

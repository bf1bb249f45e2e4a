"""How the runs of a streamed graph line up with the sequences of the model that it came from."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from nncore.ir.dims import Dim, substitute, symbol

FRAMES = symbol("frames")
"""The length of the first streamed input."""


def length_at(length: Dim, frames: Any) -> Any:
    """A length for a number of frames, or for an expression that gives one."""
    return substitute(length, {str(FRAMES): frames})


@dataclass(frozen=True)
class Timing:
    """Run k has frames `k * frames - delay` to `(k + 1) * frames - delay` of a sequence of `length`."""

    axis: int | None
    """None for a sliding window's result, which is one frame as a whole."""
    frames: int
    delay: int
    length: Dim
    span: int | None = None
    """For an output: the position of the hidden graph output (int32[2]) with its first real frame, and their count."""


@dataclass(frozen=True)
class Streaming:
    pulse: int
    least_pulse: int
    inputs: tuple[Timing | None, ...]
    """None: an input that stays the same all through a stream."""
    outputs: tuple[Timing | None, ...]
    """None: an output without a time axis, which the last of the `flushes` gives."""
    flushes: int
    """The runs without input that drain a stream."""
    left: Any
    """The variable (int32[1]) that holds `pulse` while the stream goes on. Storing less ends it after that many."""
    shortest: int
    """The fewest frames that the model takes."""
    window: int | None = None
    """The frames that each result of a sliding window covers."""
    remainders: tuple[int, ...] | None = None
    """If set, a stream may end only at lengths that leave one of these when divided by `least_pulse`."""

    @property
    def rule_for_lengths(self) -> str:
        """`remainders` in words."""
        every = set(self.remainders or ())
        firsts, lasts = (sorted(each for each in every if each + side not in every) for side in (-1, 1))
        runs = (f"{first} to {last}" if last > first else str(first) for first, last in zip(firsts, lasts, strict=True))
        return f"a stream's length must leave {' or '.join(runs)} when divided by {self.least_pulse}"

    def frames_missing(self, length: int) -> int:
        """How many more frames a stream needs before it may end."""
        return min((each - length) % self.least_pulse for each in self.remainders) if self.remainders else 0

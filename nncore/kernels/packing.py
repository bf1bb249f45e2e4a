"""Lays weights out in the order and width in which a microkernel reads them.

The channels are cut into *panels*. A panel is a head of 32-bit words, the weights step by step, and a tail of words.
A step holds `members` neighbours along the depth, for each channel in turn.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nncore.ir import Array, DType
from nncore.ir.dims import ceil_div, round_up
from nncore.ir.types import U8


@dataclass(frozen=True)
class Packing:
    dtype: DType
    width: int
    """The channels of a panel. The last may have fewer."""
    steps: int
    members: int = 1
    lanes: int = 1
    """The channels of a vector. A panel has whole vectors."""
    piece: int = 0
    """If not 0, a vector holds so many members of each lane at a time, one such plane after the other."""
    nibbles: bool = False
    """Two neighbouring vectors share their bytes, the first in the low halves."""
    whole: bool = False
    """The last panel is filled up too."""
    head_words: int = 0
    tail_words: int = 0
    """For each channel."""
    shared_words: int = 0
    """Of the tail, for all the channels."""

    @property
    def depth(self) -> int:
        return self.steps * self.members

    def filled(self, count: int) -> int:
        """The channels that are stored for a panel of `count`."""
        return self.width if self.whole else round_up(count, self.lanes)

    def step_size(self, count: int) -> int:
        """In elements."""
        vectors = self.filled(count) // self.lanes
        return ceil_div(vectors, 1 + self.nibbles) * self.lanes * self.members

    def sizes(self, count: int) -> tuple[int, int, int]:
        """The bytes of a panel's head, weights and tail."""
        head = 4 * self.head_words * self.filled(count)
        tail = 4 * (self.tail_words * self.filled(count) + self.shared_words)
        body = self.steps * self.step_size(count) * self.dtype.itemsize
        return head, round_up(body, 4) if head or tail else body, tail

    def nbytes(self, columns: int) -> int:
        """Of so many channels from the start of a panel."""
        return sum(panels * sum(self.sizes(count)) for _, panels, count in self.parts(columns))

    def parts(self, columns: int) -> Iterator[tuple[int, int, int]]:
        """(first channel, panels, channels in each) for the whole panels, and then for a narrower one."""
        panels, rest = divmod(columns, self.width)
        if panels:
            yield 0, panels, self.width
        if rest:
            yield panels * self.width, 1, rest

    def pack(
        self,
        weights: Array,
        groups: int = 1,
        places: Array | None = None,
        head: Sequence[Array] = (),
        tail: Sequence[Array] = (),
        fill: int = 0,
    ) -> Array:
        """The bytes of each group, for `[outputs, depth]` weights.

        `places` picks the weight for each place along the depth; -1, and any place past its end, gets `fill`.
        `head` and `tail` are tables of `[outputs, words]`, one after the other; a table of one axis is shared.
        """
        columns = len(weights) // groups
        if places is not None and not np.array_equal(places, np.arange(weights.shape[1])):
            weights = np.where(places < 0, np.array(fill, weights.dtype), weights[:, places])
        packed = np.zeros((groups, self.nbytes(columns)), U8)
        for first, panels, count in self.parts(columns):
            start, size = self.nbytes(first), sum(self.sizes(count))
            records = packed[:, start : start + panels * size].reshape(groups, panels, size)
            cut = _PanelRun(groups, first, panels, count, self.filled(count))
            head_bytes, _, tail_bytes = self.sizes(count)
            self._write_steps(records[..., head_bytes:], cut.of(weights, self.depth, fill))
            for place, tables in (records[..., :head_bytes], head), (records[..., size - tail_bytes :], tail):
                if tables:
                    place[:] = np.concatenate([cut.words(table) for table in tables], axis=2)
        return packed

    def _write_steps(self, target: Array, weights: Array) -> None:
        """Takes `[group, panel, channel, depth]`."""
        piece, (*outer, channels, _) = self.piece or self.members, weights.shape
        split = weights.reshape(*outer, channels // self.lanes, self.lanes, self.steps, self.members // piece, piece)
        ordered = split.transpose(0, 1, 4, 2, 5, 3, 6)
        if self.nibbles:
            low, high = ordered[:, :, :, ::2].astype(U8) & 15, ordered[:, :, :, 1::2].astype(U8) << 4
            low[:, :, :, : high.shape[3]] |= high
            ordered = low.view(self.dtype)
        nbytes = ordered[0, 0].size * self.dtype.itemsize
        target[..., :nbytes].view(self.dtype).reshape(ordered.shape)[:] = ordered

    def without_weights(self) -> Packing:
        """For the heads and tails alone."""
        return replace(self, steps=0)


@dataclass(frozen=True)
class _PanelRun:
    """`panels` panels of each group, of `count` channels that are filled up to `filled`."""

    groups: int
    first: int
    panels: int
    count: int
    filled: int

    def of(self, table: Array, length: int, fill: int = 0) -> Array:
        """`[group, panel, channel, length]`."""
        by_group = table.reshape(self.groups, len(table) // self.groups, table.shape[1])
        chosen = by_group[:, self.first : self.first + self.panels * self.count]
        chosen = chosen.reshape(self.groups, self.panels, self.count, table.shape[1])
        missing = (0, 0), (0, 0), (0, self.filled - self.count), (0, length - table.shape[1])
        return np.pad(chosen, missing, constant_values=fill) if np.any(missing) else chosen

    def words(self, table: Array) -> Array:
        """`[group, panel, byte]`, modulo 2**32."""
        rows = self.of(table, table.shape[1]) if table.ndim == 2 else np.tile(table, (self.groups, self.panels, 1))
        return words(rows).reshape(self.groups, self.panels, rows[0, 0].size * 4)


def words(numbers: Array) -> Array:
    """The bytes of 32-bit words, modulo 2**32."""
    return np.ascontiguousarray(numbers).astype("<u4").ravel().view(U8)


def padded_runs(runs: int, run: int, members: int) -> Array:
    """`places` that fill each run up to whole steps."""
    return np.pad(np.arange(runs * run).reshape(runs, run), ((0, 0), (0, -run % members)), constant_values=-1).ravel()

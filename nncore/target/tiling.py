"""One layer as a sequence of transfers and kernel calls."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from nncore.ir import Array
from nncore.target.hierarchy import TilePlan
from nncore.target.kernel import Choice


class Place(NamedTuple):
    memory: str
    offset: int
    data: Array | None = None
    """If set, the offset counts from the start of this constant, which `memory` holds."""


class Stride(NamedTuple):
    times: int
    to: int
    source: int


@dataclass(frozen=True)
class Transfer:
    """Starts to copy `length` bytes for each iteration of `loops`, outermost first."""

    to: Place
    source: Place
    length: int
    loops: tuple[Stride, ...] = ()


@dataclass(frozen=True)
class Wait:
    """Until every transfer that was started has ended."""


@dataclass(frozen=True)
class TileCall:
    choice: Choice
    places: Mapping[str, Place]
    """For each of the choice's parameters, and for `scratch`."""


Action: TypeAlias = Transfer | Wait | TileCall


@dataclass(frozen=True)
class Tiling:
    plan: TilePlan
    actions: tuple[Action, ...]
    workspace: int
    """Bytes of tile buffers and scratch."""
    bytes_moved: int

    @property
    def calls(self) -> list[TileCall]:
        return [action for action in self.actions if isinstance(action, TileCall)]


@dataclass(frozen=True)
class LevelUse:
    """What a model takes of one memory."""

    name: str
    size: int | None
    peak_bytes: int
    constant_bytes: int

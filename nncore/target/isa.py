"""An instruction set, as the vocabulary that kernel generators write in."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Isa:
    name: str


SCALAR = Isa("scalar")

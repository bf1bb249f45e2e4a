"""How a target's code is built and run."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Toolchain:
    compiler: str = "cc"

"""A chip, as a plugin describes it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from nncore.target.checker import TypeChecker
from nncore.target.isa import SCALAR, Isa
from nncore.target.kernel import Kernel
from nncore.target.schedule import Placer
from nncore.target.toolchain import Toolchain


@dataclass(frozen=True, eq=False)
class Target:
    """Every part has a default, and belongs to this target alone: no plugin changes another's output."""

    name: str
    description: str = ""
    isa: Isa = SCALAR
    kernels: tuple[Kernel, ...] = ()
    """Code generators, best first. What they all decline goes to the core's, which end in the plain loop nest."""
    checkers: tuple[TypeChecker, ...] = ()
    rules: tuple[Any, ...] = ()
    """Rewrite rules that run after the core's."""
    planner: Placer | None = None
    """Places buffers in the arena. None is the core's, which also overlaps outputs with dying inputs."""
    toolchain: Toolchain = field(default_factory=Toolchain)
    preamble: str = ""
    """C that opens the source file: includes, and an `#error` for the wrong CPU."""
    alignment: int = 8
    """Of the arena, scratch and constants, in bytes."""
    frugal: bool = True
    """RAM is scarce, so it is worth compile time and cache misses to save it."""

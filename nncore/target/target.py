"""What code is written for, as a plugin describes it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeAlias

from nncore.errors import UsageError
from nncore.target.accelerator import Accelerator
from nncore.target.checker import TypeChecker
from nncore.target.chip import MICROCONTROLLER, PLENTY, Chip
from nncore.target.hierarchy import Hierarchy
from nncore.target.isa import SCALAR, Isa
from nncore.target.kernel import Intrinsic, Kernel
from nncore.target.pipeline import Pipeline
from nncore.target.schedule import Placer
from nncore.target.toolchain import Toolchain

if TYPE_CHECKING:
    from nncore.target.program import Program

Link: TypeAlias = Callable[[Mapping[str, bytes], Sequence[str]], bytes]
"""Builds the model with further C files, given by name, and further flags. Returns the linked image."""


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
    intrinsics: tuple[Intrinsic, ...] = ()
    """Instructions in place of portable helpers, such as `nn_sqrt_f32`."""
    general_registers: int = 14
    """That a compiler may use."""
    has_high_multiply: bool = True
    """One instruction gives the upper word of a 32-bit product."""
    has_fpu: bool = True
    """For float32."""
    comparison_fence: str = ""
    """A C statement on the float `{0}`, which plain loops run before they compare it, or scale a converted integer
    by a power of two. It keeps a compiler that vectorises those wrongly from trying."""
    alignment: int = 8
    """Of the arena, scratch and constants, in bytes."""
    chip: Chip = MICROCONTROLLER
    """What the code is tuned for. A bare core has a typical one: `MICROCONTROLLER`, `COMPUTER` or `as_typical()`."""
    hierarchy: Hierarchy | None = None
    """None if all memory is alike."""
    extra_files: Callable[[Program, Link], Mapping[str, bytes]] | None = None
    """What `deploy` writes besides the C, in sub-folders: a loader, say."""
    pipeline: Pipeline | None = None
    """Prices the core's assembly text."""
    cores: int = 1
    """So many of the chip's cores share each layer. A cluster's are those of its hierarchy."""
    accelerator: Accelerator | None = None
    driver: Mapping[str, str] = field(default_factory=dict)
    """Sources and headers by name, which are written to `driver/`. The model includes each `.h`, and then each `.c`
    unless `NET_WITHOUT_DRIVER` is defined."""
    init: str = ""
    """C statements that end `net_init`."""

    def __post_init__(self) -> None:
        if self.accelerator and self.levels:
            raise UsageError(f"{self.name} cannot use its accelerator together with memory levels")

    @property
    def is_stood_in_for(self) -> bool:
        """It is a real chip, but its code is built and run for this computer, whose time and sizes are not its own."""
        return not self.chip.typical and self.toolchain.runner is None

    def on(self, chip: Chip) -> Target:
        """This core in that chip. Where the chip leaves a fact open, the code is tuned as for the bare core."""
        flash = chip.flash if chip.flash.known else replace(self.chip.flash, known=False)
        facts = replace(
            chip,
            flash=flash,
            ram_is_cached=chip.ram_is_cached or self.chip.ram_is_cached,
            scarce_ram=chip.ram_bytes < PLENTY if chip.ram_bytes else self.chip.scarce_ram,
            scarce_flash=chip.flash_bytes < PLENTY if chip.flash_bytes else self.chip.scarce_flash,
        )
        return replace(self, name=chip.name, description=chip.description, chip=facts)

    @property
    def levels(self) -> Hierarchy | None:
        """The hierarchy, if it is on."""
        return self.hierarchy if self.hierarchy and self.hierarchy.memories[0].size else None

    def configured(self, memory: Mapping[str, int], cores: int | None = None) -> Target:
        """This target with other sizes of memory, or another number of cores."""
        if not memory and cores is None:
            return self
        most_cores = max(self.hierarchy.most_cores if self.hierarchy else 1, self.chip.cores)
        if cores is not None and not 1 <= cores <= most_cores:
            raise UsageError(f"{self.name} cannot have {cores} cores, but {'1 to ' * (most_cores > 1)}{most_cores}")
        if cores and cores > 1 and not (self.hierarchy and self.hierarchy.forks):
            if memory:
                raise UsageError(f"the cores of {self.name} share no memory levels, so --cores cannot go with --memory")
            return replace(self, cores=cores)
        if self.hierarchy is None:
            if memory:
                raise UsageError(f"{self.name} has no memory levels; limit its arena with --ram")
            return self
        return replace(self, hierarchy=replace(self.hierarchy.resized(memory), cores=cores or self.hierarchy.cores))

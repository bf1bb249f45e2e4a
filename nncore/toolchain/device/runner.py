"""Loads the harness into a board, and serves its requests. port.c is the other end."""

from __future__ import annotations

import contextlib
import importlib.util
import math
import re
import shutil
import struct
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from nncore.errors import Failure, ToolError, UsageError
from nncore.ir.dims import round_up
from nncore.target import Cost, DebugPort, Program, Runner, Target
from nncore.toolchain.device.gdb import FLASH_PATIENCE, Gdb, Refusal
from nncore.toolchain.device.layout import MemoryMap, flash_start, ram_layouts
from nncore.toolchain.elf import read_section
from nncore.toolchain.harness import Harness
from nncore.toolchain.image import Image, build_image
from nncore.toolchain.tools import find_compiler
from nncore.user.scratch import scratch_folder

READ, WRITE, COUNTS, FAULT, EXIT = range(5)
NOT_COUNTED = 2**32 - 1
USUAL_STACK, HARNESS_STACK = 3072, 512
GLANCE = 0.6
"""Seconds after which a core that has asked for nothing is halted and looked at. Its clocks stop meanwhile."""
STILL_GLANCES = 3
LEAST_SECONDS, SLOWEST_HZ = 4, 250_000
"""A run gets this long, and time for its modelled cycles: some chips start at 1 MHz."""

_REQUEST = struct.Struct("<4I128s")
_QEMU_RESET = "system_reset"
_RESETS = ("reset halt", "reset", _QEMU_RESET)
"""The first is for OpenOCD, pyOCD and probe-rs. J-Link's reset always halts, and takes no such word."""
_NOT_UNDERSTOOD = re.compile("unknown command|expected an? |not supported", re.I)


def check_device(target: Target | None) -> str:
    """The GDB that will serve. Raises if the target's code cannot go to a board from here."""
    port = target.toolchain.debug_port if target else None
    if port is None:
        name = target.name if target else "golden"
        raise UsageError(f"--device cannot start the target {name} through a debugger; give the board's --target")
    if importlib.util.find_spec("pygdbmi") is None:
        raise ToolError("--device needs pygdbmi; run `pip install pygdbmi`")
    for name in port.debuggers:
        if found := shutil.which(name):
            return found
    raise ToolError(f"--device needs {' or '.join(port.debuggers)} (on Debian and Ubuntu: `apt install gdb-multiarch`)")


@contextlib.contextmanager
def harness_on_device(
    program: Program,
    address: str,
    *,
    cc: str | None,
    level: str,
    overwrite_flash: bool,
    stack_bytes: int | None = None,
    cycles: int | None = None,
) -> Iterator[Harness]:
    """One connection serves every run, for some servers end with it. The last two arguments are the simulator's."""
    target = program.target
    debugger, port, compiler = check_device(target), target.toolchain.debug_port, find_compiler(target.toolchain, cc)
    assert port
    stack = round_up((stack_bytes or USUAL_STACK) + HARNESS_STACK, 1024)
    layouts = ram_layouts(target.chip, port, stack)
    with scratch_folder() as scratch, contextlib.ExitStack() as cleanup:
        images: dict[MemoryMap, Image] = {}

        def built(layout: MemoryMap) -> Image:
            if layout not in images:
                folder = scratch / str(len(images))
                images[layout] = build_image(program, layout.platform(port), compiler, folder, level)
                gdb.ask(f"-file-exec-and-symbols {folder.name}/{images[layout].path.name}")
            return images[layout]

        gdb = cleanup.enter_context(contextlib.closing(Gdb(debugger, scratch, address)))
        built(layouts[0])  # it tells GDB the architecture
        gdb.connect()
        try:
            if wrong := port.wrong_core(gdb.word):
                raise UsageError(f"the code is for {target.name}, but the board at {address} {wrong}")
            if overwrite_flash:
                if (start := flash_start(target.chip, gdb)) is None:
                    raise UsageError("the flash's address is not known; name the chip, or give flash.start in its file")
                layouts = [replace(layout, flash_start=start) for layout in layouts]
            emulated = _reset(gdb) == _QEMU_RESET
            cleanup.callback(_leave, gdb)
            sizes = []
            for layout in layouts:
                sizes.append(built(layout).symbols["nn_bss_end"] - layout.ram_start)
                if layout.holds(gdb, sizes[-1]):
                    break
            else:
                raise _too_large(sizes[0], layouts, overwrite_flash)
            image, seconds = built(layout), LEAST_SECONDS + cycles / SLOWEST_HZ if cycles else math.inf
            _load(gdb, image, layout, None if target.chip.typical else target.chip.flash_bytes)
            yield Harness(program, compiler, image, DeviceRunner(gdb, port, layout, seconds, emulated))
        except Refusal as refusal:
            raise ToolError(f"the GDB server at {address} has refused: {refusal}") from None


def _too_large(size: int, layouts: Sequence[MemoryMap], from_flash: bool) -> UsageError:
    places = " or ".join(f"{layout.ram_start:#x}" for layout in layouts)
    advice = (
        "shrink the arena with --ram"
        if from_flash
        else "--overwrite-flash puts its code and weights in flash, which ERASES the board's firmware"
    )
    return UsageError(
        f"the test needs {size:,} bytes of RAM in one piece, and the board does not have them at {places}; "
        f"{advice}. If its RAM lies elsewhere, say so in a board.toml"
    )


def _reset(gdb: Gdb) -> str:
    """Stops the firmware's DMA, interrupts and memory protection. Returns the command that this server took."""
    for command in _RESETS:
        with contextlib.suppress(Refusal):
            if not _NOT_UNDERSTOOD.search(gdb.console(f"monitor {command}")):
                gdb.forget_registers()
                return command
    raise ToolError(f"the GDB server at {gdb.address} cannot reset the board: it has no `monitor reset halt`")


def _leave(gdb: Gdb) -> None:
    """So that the board's own firmware starts afresh."""
    with contextlib.suppress(ToolError):
        if gdb.linked:
            if gdb.running:
                gdb.halt()
            gdb.ask("-break-delete")
            _reset(gdb)


def _load(gdb: Gdb, image: Image, layout: MemoryMap, flash_bytes: int | None) -> None:
    size = image.symbols["nn_code_end"] - layout.code_start
    if layout.flash_start is not None and flash_bytes and size > flash_bytes:
        raise UsageError(f"the test needs {size:,} bytes of flash, and the chip has {flash_bytes:,}")
    if layout.flash_start is not None:
        gdb.ask(f"-gdb-set remotetimeout {FLASH_PATIENCE:.0f}")
        gdb.ask("-target-download", FLASH_PATIENCE)
        _reset(gdb)
    else:
        gdb.write(*read_section(image.path, ".text"))
    start, code = read_section(image.path, ".text")
    if gdb.read(start, len(code)) != code:
        raise ToolError(f"the board's memory at {start:#x} does not hold what was written there")
    # Older cores have no hardware breakpoints in RAM.
    kind = "" if layout.flash_start is None else "-h "
    gdb.ask(f"-break-insert {kind}*{image.symbols['nn_port_serve'] & ~1:#x}")


@dataclass
class DeviceRunner(Runner):
    gdb: Gdb
    port: DebugPort
    layout: MemoryMap
    seconds: float
    """The longest that the core may go without a request."""
    emulated: bool
    clock: str | None = None
    """What counted the cycles of the last run."""

    @property
    def name(self) -> str:
        return f"{'QEMU' if self.emulated else 'the board'} at {self.gdb.address}"

    def run(self, image: Path, symbols: Mapping[str, int]) -> Sequence[Cost]:
        _reset(self.gdb)
        self.gdb.write(*read_section(image, ".data"))
        self._set(self.port.first_registers(symbols))
        with (image.parent / "in.bin").open("rb") as source, (image.parent / "out.bin").open("wb") as sink:
            counts = self._serve(symbols, source, sink)
        return [] if self.clock is None or NOT_COUNTED in counts else [Cost(cycles=count) for count in counts]

    def _serve(self, symbols: Mapping[str, int], source: BinaryIO, sink: BinaryIO) -> list[int]:
        gdb, counts = self.gdb, bytearray()
        while True:
            stuck = self._run_to_request(symbols)
            kind, address, size, waiting, outbox = _REQUEST.unpack(gdb.read(symbols["nn_request"], _REQUEST.size))
            sink.write(outbox[:waiting])
            if stuck:
                raise Failure(stuck)
            in_ram = self.layout.ram_start <= address <= address + size <= symbols["nn_bss_end"]
            if kind > EXIT or (kind < FAULT and size and not in_ram):  # never write where a wild program points
                raise Failure(f"the program has overwritten its harness on {self.name}")
            if kind == READ:
                gdb.write(address, source.read(size))
            elif kind == WRITE:
                sink.write(gdb.read(address, size))
            elif kind == COUNTS:
                counts += gdb.read(address, size)
            elif kind == EXIT:
                self.clock = dict(enumerate(self.port.clocks, 1)).get(address)
                return [count for (count,) in struct.iter_unpack("<I", counts)]
            else:
                raise Failure(f"the program faulted on {self.name}, {_place(address, symbols)}")
            self._set(self.port.returning_registers())

    def _run_to_request(self, symbols: Mapping[str, int]) -> str | None:
        """Says what is wrong, if the program makes none."""
        gdb, deadline, seen = self.gdb, time.monotonic() + self.seconds, []
        while True:
            gdb.ask("-exec-continue")
            if not gdb.stops_within(GLANCE):
                gdb.halt()
            at = gdb.number("$pc")
            if at == symbols["nn_port_serve"] & ~1:
                return None
            if not self.layout.code_start <= at < symbols["nn_code_end"]:
                return f"{self.name} has left the test for {at:#x}: it faulted, or a watchdog reset it"
            seen.append([gdb.number(f"${register}") for register in self.port.registers])
            if seen[-STILL_GLANCES:].count(seen[-1]) == STILL_GLANCES or time.monotonic() > deadline:
                return f"the program hangs on {self.name}, {_place(at, symbols)}"

    def _set(self, registers: Mapping[str, int | str]) -> None:
        for name, value in registers.items():
            self.gdb.set_register(name, value)


def _place(address: int, symbols: Mapping[str, int]) -> str:
    below = [(start, name) for name, start in symbols.items() if start & ~1 <= address and re.match("[a-z_]", name)]
    inside = below and address < symbols["nn_code_end"]
    return f"at {address:#x}" + (f" in {max(below)[1]}" if inside else "")

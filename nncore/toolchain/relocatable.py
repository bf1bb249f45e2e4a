"""Links a program into bytes that run at any address."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from elftools.elf.elffile import ELFFile

from nncore.errors import ToolError
from nncore.target import Program
from nncore.toolchain.image import BARE_METAL_FLAGS
from nncore.toolchain.tools import Compiler, write_files
from nncore.user.scratch import scratch_folder

_SCRIPT = """ENTRY({entries[0]})
EXTERN({names})
SECTIONS {{
  .blob {address:#x} : {{ *(.text* .literal*) *(.rodata* .srodata* .data.rel.ro* .got*) }}
  .variables : {{ *(.data* .sdata* .bss* .sbss* COMMON) }}
  /DISCARD/ : {{ *(.ARM.exidx* .ARM.extab* .eh_frame*) }}
}}
"""
_ADDRESSES = 0x10000000, 0x65432100
"""They differ in every part of an address that an instruction may hold."""


class Relocatable(NamedTuple):
    code: bytes
    entries: Mapping[str, int]
    alignment: int


def link_relocatable(program: Program, entries: Sequence[str], compiler: Compiler, level: str) -> Relocatable:
    """The proof is that two addresses give the same bytes."""
    with scratch_folder() as folder:
        write_files(program.files, folder)
        flags = ["-g0", "-fPIC", "-fvisibility=hidden", *BARE_METAL_FLAGS]
        try:
            compiler.run([*flags, "-c", f"{program.name}.c", "-o", "model.o"], folder, level)
        except ToolError as error:
            reason = str(error).splitlines()[:2][-1]
            raise ToolError(f"{program.target.name} gets no position-independent code for a blob: {reason}") from None
        # With -fPIC, zig first builds its runtime anew, which few models need.
        for extra in ([], ["-fPIC"]) if compiler.is_zig else (["-nostartfiles"],):
            first, second = (_linked(compiler, folder, entries, address, extra) for address in _ADDRESSES)
            if first and first == second:
                return first
    advice = "" if compiler.is_zig or program.target.toolchain.zig is None else "; try --cc zig"
    raise ToolError(f"{compiler.version} gives this model a variable or an absolute address, so it is no blob{advice}")


def _linked(
    compiler: Compiler, folder: Path, entries: Sequence[str], address: int, flags: Sequence[str]
) -> Relocatable | None:
    script = f"at{address:x}.ld"
    (folder / script).write_text(_SCRIPT.format(entries=entries, names=" ".join(entries), address=address))
    link = ["-ffreestanding", "-g", "-Wl,--gc-sections", f"-Wl,-T,{script}", *flags]
    compiler.run([*link, "model.o", "-o", "image.exe"], folder)
    with (folder / "image.exe").open("rb") as file:
        image: Any = ELFFile(file)
        blob, variables, symbols = map(image.get_section_by_name, (".blob", ".variables", ".symtab"))
        if variables and variables["sh_size"]:
            return None
        offsets = {name: symbols.get_symbol_by_name(name)[0]["st_value"] - address for name in entries}
        return Relocatable(blob.data(), offsets, blob["sh_addralign"])

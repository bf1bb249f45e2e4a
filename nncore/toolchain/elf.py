"""Reads what a compiler has built."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def symbols_of(image: Path) -> dict[str, int]:
    with image.open("rb") as file:
        table: Any = ELFFile(file).get_section_by_name(".symtab")
        return {symbol.name: symbol["st_value"] for symbol in table.iter_symbols()} if table else {}


def read_section(image: Path, name: str) -> tuple[int, bytes]:
    with image.open("rb") as file:
        section = ELFFile(file).get_section_by_name(name)
        return (section["sh_addr"], section.data()) if section else (0, b"")


def load_sections(image: Path) -> dict[int, bytearray]:
    """An ELF file as a simulator's memories, by the top four bits of their addresses."""
    memories: dict[int, bytearray] = {}
    with image.open("rb") as file:
        for section in ELFFile(file).iter_sections():
            if section["sh_flags"] & SH_FLAGS.SHF_ALLOC:
                number, start = divmod(section["sh_addr"], 2**28)
                memory, end = memories.setdefault(number, bytearray()), start + section["sh_size"]
                memory.extend(bytes(max(0, end - len(memory))))
                memory[start:end] = section.data()
    return memories


def stored_bytes(path: Path) -> int:
    """What a board would keep in flash. Unwind tables are left out, as firmware's linker scripts leave them out."""
    with path.open("rb") as file:
        return sum(
            section["sh_size"]
            for section in ELFFile(file).iter_sections()
            if section["sh_flags"] & SH_FLAGS.SHF_ALLOC
            and section["sh_type"] == "SHT_PROGBITS"
            and "eh_frame" not in section.name
        )

"""Chips in TOML: a user's board, and a plugin's table of chips. docs/targets.md has the format."""

from __future__ import annotations

import math
import re
import tomllib
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from nncore.errors import UsageError, naming, suggestion
from nncore.limits import parse_size, read_toml
from nncore.target.chip import Chip, Flash
from nncore.target.hierarchy import Memory

VERSION, MOST_CORES = 1, 2
MOST_CACHE_LINES, MOST_WAYS, MOST_WAITS, MOST_MHZ = 1 << 20, 1024, 10_000, 10_000


def read_board(path: Path, find_base: Callable[[str], Chip]) -> Chip:
    """`find_base` gives the chip that the key `base` names."""
    with naming(path):
        table = _versioned(read_toml(path))
        title = unicodedata.normalize("NFC", _text("name", table.pop("name", "")) or path.stem)
        name = re.sub(r"[^\w.+]+", "-", title).strip("-.")  # it may name a folder, and it stands in C
        return _chip(name or "board", table, find_base)


def read_chips(text: str) -> dict[str, Chip]:
    """Each top-level table is a chip in the format of a board's file. A `base` is an earlier one."""
    chips: dict[str, Chip] = {}
    for name, table in _versioned(tomllib.loads(text)).items():
        try:
            matches = table.pop("matches", ())
            chips[name] = replace(_chip(name, table, chips.__getitem__), matches=tuple(matches))
        except UsageError as error:
            raise error.within(name) from None
    return chips


def _versioned(table: dict[str, Any]) -> dict[str, Any]:
    if "version" not in table:
        raise UsageError(f"it does not describe a board: its first line must be `version = {VERSION}`")
    if (version := _whole("version", table.pop("version"), 1)) > VERSION:
        raise UsageError(f"it has version {version}, and this nncore reads version {VERSION}; upgrade nncore")
    return table


def _chip(name: str, table: Mapping[str, Any], find_base: Callable[[str], Chip]) -> Chip:
    _check_keys("", table, ["name", "description", "core", "base", "cores", "clock_mhz", "ram", "flash"])
    if ("core" in table) == ("base" in table):
        raise UsageError("give either `core`, the target that writes its code, or `base`, a chip to take the rest from")
    chip = find_base(_text("base", table["base"])) if "base" in table else Chip(name, _text("core", table["core"]))
    chip = replace(chip, name=name, description=_text("description", table.get("description", "")), matches=())
    if "clock_mhz" in table:
        chip = replace(chip, clock_hz=_hertz(table["clock_mhz"]))
    if "cores" in table:
        chip = replace(chip, cores=_whole("cores", table["cores"], 1, MOST_CORES))
    if "ram" in table:
        banks = table["ram"] if isinstance(table["ram"], dict) and "size" not in table["ram"] else {"ram": table["ram"]}
        chip = replace(chip, memories=tuple(_memory(key, bank) for key, bank in banks.items()))
    flash = table.get("flash", {})
    flash = dict(flash) if isinstance(flash, dict) else {"size": flash}
    _check_keys("flash.", flash, ["size", "start", *_FLASH_KEYS])
    if "size" in flash:
        chip = replace(chip, flash_bytes=_size("flash.size", flash.pop("size"), 1))
    if "start" in flash:
        chip = replace(chip, flash_start=_address("flash.start", flash.pop("start")))
    return replace(chip, flash=_flash(flash, chip.flash)) if flash else chip


def _memory(name: str, bank: Any) -> Memory:
    """A size, or a table with the size and the address."""
    key = "ram" if name == "ram" else f"ram.{name}"
    table = bank if isinstance(bank, dict) else {"size": bank}
    _check_keys(f"{key}.", table, ["size", "start"])
    if "size" not in table or name == "start":
        raise UsageError(f"{key.removesuffix('.start')}.size is missing")
    start = _address(f"{key}.start", table["start"]) if "start" in table else None
    return Memory(name, _size(key, table["size"], 1), start=start)


def _flash(table: Mapping[str, Any], base: Flash) -> Flash:
    if not base.known and (missing := [key for key in ("line", "waits") if key not in table]):
        raise UsageError(f"flash.{missing[0]} is missing; the flash's timing needs both `line` and `waits`")
    facts = {key: _FLASH_KEYS[key](f"flash.{key}", value) for key, value in table.items()}
    if "waits" in facts and base.burst_waits is not None:
        facts.setdefault("burst_waits", min(base.burst_waits, facts["waits"]))
    flash = replace(base if base.known else Flash(), **facts)
    if flash.line & flash.line - 1 or not 2 <= flash.line <= 1024:
        raise UsageError(f"flash.line is in bytes, and must be a power of two from 2 to 1024, not {flash.line}")
    if flash.shared_cache and flash.data_cache:
        raise UsageError("flash.data_cache must be 0 with flash.shared_cache")
    for key, size in ("code_cache", flash.code_cache), ("data_cache", flash.data_cache):
        step, lines = flash.line * (flash.ways or 1), size // flash.line
        if size % step:
            raise UsageError(f"flash.{key} must be a multiple of flash.line times flash.ways, {step}, not {size}")
        if lines > (MOST_CACHE_LINES if flash.ways else MOST_WAYS):
            limits = f"{MOST_WAYS:,} without flash.ways, and {MOST_CACHE_LINES:,} with it"
            raise UsageError(f"flash.{key} has {lines:,} lines; the limit is {limits}")
    return flash


def _check_keys(prefix: str, table: Iterable[str], known: list[str]) -> None:
    for key in table:
        if key not in known:
            hint = suggestion(key.lower(), known) or f"; the keys are {', '.join(known)}"
            raise UsageError(f"there is no key {prefix + key!r}{hint}")


def _text(key: str, value: Any) -> str:
    if not isinstance(value, str):
        raise UsageError(f"{key} must be text in quotes, not {value!r}")
    return value.strip()


def _switch(key: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise UsageError(f"{key} must be true or false, without quotes, not {value!r}")
    return value


def _whole(key: str, value: Any, least: int = 0, most: int = MOST_WAITS) -> int:
    if type(value) is not int or not least <= value <= most:
        raise UsageError(f"{key} must be a whole number from {least} to {most:,}, without quotes, not {value!r}")
    return value


def _size(key: str, value: Any, least: int = 0) -> int:
    if type(value) not in (int, str):
        raise UsageError(f'{key} must be a number of bytes, or a size in quotes such as "64k", not {value!r}')
    try:
        size = parse_size(str(value))
    except UsageError as error:
        raise error.within(key) from None
    if size < least:
        raise UsageError(f"{key} cannot be {size}; leave it out")
    return size


def _address(key: str, value: Any) -> int:
    if type(value) is not int or not 0 <= value < 1 << 32:
        raise UsageError(f"{key} must be an address such as 0x20000000, without quotes, not {value!r}")
    return value


def _hertz(megahertz: Any) -> int:
    if type(megahertz) not in (int, float) or math.isnan(megahertz) or not 0.001 <= megahertz <= MOST_MHZ:
        raise UsageError(f"clock_mhz must be a number of MHz up to {MOST_MHZ:,}, without quotes, not {megahertz!r}")
    return round(megahertz * 1e6)


_FLASH_KEYS: dict[str, Callable[[str, Any], Any]] = {
    **dict.fromkeys(("line", "code_cache", "data_cache"), _size),
    **dict.fromkeys(("waits", "burst_waits"), _whole),
    "ways": lambda key, value: _whole(key, value, 1, MOST_WAYS),
    **dict.fromkeys(("shared_cache", "prefetch", "caches_jumps_only"), _switch),
}

"""`nncore targets`."""

from __future__ import annotations

import argparse
import json
import textwrap
from typing import TYPE_CHECKING, Any

from nncore.cli import options

if TYPE_CHECKING:
    from nncore.target import Chip

NAMES_WIDTH = 96


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_json(parser)
    parser.add_argument("--boards", action="store_true", help="list the chips, and the boards that name each target")


def main(arguments: argparse.Namespace) -> None:
    from nncore.driver import hooks
    from nncore.driver.target_names import boards_of
    from nncore.output.report.text import print_table
    from nncore.toolchain.host import runs_here

    registry, native = hooks.registry(), hooks.native_target()
    rows: list[dict[str, Any]] = []
    for name, target in registry.targets.items():
        runner = target.toolchain.runner
        place = runner.name if runner else "this computer" if runs_here(target.toolchain) else "another CPU"
        rows.append(
            {
                "name": name,
                "runs_on": place,
                "description": target.description,
                "native": target is native,
                "plugin": registry.providers[name],
                "boards": boards_of(name, registry.chips),
                "chips": [_chip(chip) for chip in registry.chips.values() if chip.core == name],
            }
        )
    if arguments.json:
        print(json.dumps(rows, indent=1))
    elif arguments.boards:
        _print_boards(rows)
    else:
        cells = [[row["name"] + " (native)" * row["native"], row["runs_on"], row["description"]] for row in rows]
        print_table(["target", "runs on", "description"], cells)


def _chip(chip: Chip) -> dict[str, Any]:
    return {
        "name": chip.name,
        "clock_mhz": chip.clock_hz and chip.clock_hz / 1e6,
        "ram_bytes": chip.ram_bytes,
        "flash_bytes": chip.flash_bytes,
        "flash_waits": chip.flash.waits if chip.flash.known else None,
        "matches": list(chip.matches),
    }


def _print_boards(rows: list[dict[str, Any]]) -> None:
    from nncore.output.report.text import print_table

    chips = []
    for row in rows:
        for chip in row["chips"]:
            sizes = [chip[key] and chip[key] // 1024 for key in ("ram_bytes", "flash_bytes")]
            names = ", ".join(chip["matches"])
            chips.append([chip["name"], row["name"], chip["clock_mhz"], *sizes, chip["flash_waits"], names])
    if chips:
        heads = ["chip", "core", "MHz", "KB of RAM", "KB of flash", "waits", "also called"]
        print_table(heads, chips, right=heads[2:6])
        print()
    known = {name for row in rows for chip in row["chips"] for name in (chip["name"], *chip["matches"])}
    boards = []
    for row in rows:
        names = ", ".join(name for name in row["boards"] if name not in known)
        lines = textwrap.wrap(names, NAMES_WIDTH, break_on_hyphens=False)
        boards += [["" if number else row["name"], line] for number, line in enumerate(lines)]
    print_table(["target", "other boards, of which only the core is known"], boards)

"""`nncore new-target`."""

from __future__ import annotations

import argparse
import json
import re
from pathlib import Path

from nncore.errors import UsageError

_NEEDS = {"plain": [], "vector": [], "assembly": ["unicorn", "ziglang"], "npu": []}
"""The packages that each kind of plugin depends on, besides nncore."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the target's name; the package goes in ./nncore-target-NAME/")
    parser.add_argument(
        "--kind",
        choices=tuple(_NEEDS),
        default="plain",
        help="start from portable C, a vector unit, assembly and a chip's timing, or an accelerator",
    )


def main(arguments: argparse.Namespace) -> None:
    from nncore.driver import hooks
    from nncore.driver.target_names import families
    from nncore.output.scaffold import render
    from nncore.output.writing import write_folders

    name = arguments.name
    folder = Path(f"nncore-target-{name}")
    if not re.fullmatch(r"[A-Za-z0-9]+([-_.][A-Za-z0-9]+)*", name) or len(name) > 64:
        raise UsageError(f"{name!r} cannot name a package; use up to 64 letters, digits and hyphens, as in acme-dsp")
    if name.lower() in (*hooks.RESERVED, *hooks.registry().targets, *families()):
        raise UsageError(f"the name {name!r} is taken; choose another")
    if folder.exists() or folder.is_symlink():
        raise UsageError(f"{folder} is there already")
    module, needs = re.sub("[-.]", "_", name.lower()), json.dumps(["nncore-deploy", *_NEEDS[arguments.kind]])
    values = {"name": name, "module": module, "api": hooks.API_VERSION, "dependencies": needs}
    files = render("plugin", **values)
    if arguments.kind != "plain":
        files |= render(f"plugin-{arguments.kind}", **values)
    write_folders({folder: files})
    print(f'Wrote {folder}. Next:\n  pip install -e "./{folder}[test]"\n  pytest {folder}')

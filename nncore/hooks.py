"""Finds plugins through the entry-point group `nncore`, and targets by name. A faulty plugin spoils no other."""

from __future__ import annotations

import difflib
import re
import tomllib
from dataclasses import dataclass, field
from functools import cache
from importlib import metadata, resources
from typing import TYPE_CHECKING, Any

import pluggy

from nncore.errors import UsageError

if TYPE_CHECKING:
    from nncore.target import Target

API_VERSION = 1
"""A plugin may state the version that it was written for, as `NNCORE_API = 1`."""

hookspec = pluggy.HookspecMarker("nncore")


class Hooks:
    """Hooks only register: each returns records, and changes nothing."""

    @hookspec
    def nncore_targets(self) -> list[Target]:
        """The targets that this plugin brings."""
        raise NotImplementedError


@dataclass
class Registry:
    targets: dict[str, Target] = field(default_factory=dict)
    providers: dict[str, str] = field(default_factory=dict)
    """The distribution that brought each target."""
    faults: list[str] = field(default_factory=list)

    def add(self, provider: str, entry: metadata.EntryPoint) -> None:
        try:
            targets = _targets_of(entry.load())
        except (Exception, SystemExit) as error:
            kind = "" if isinstance(error, UsageError) else f"{type(error).__name__}: "
            self.faults.append(f"the plugin {provider} is not loaded: {kind}{error}")
            return
        for target in targets:
            owner = "nncore" if target.name in ("native", "golden") else self.providers.get(target.name)
            if owner:
                self.faults.append(f"the target {target.name!r} of {provider} is not loaded: {owner} has that name")
            else:
                self.targets[target.name], self.providers[target.name] = target, provider


def _targets_of(plugin: Any) -> list[Target]:
    from nncore.target import Target

    if (wanted := getattr(plugin, "NNCORE_API", API_VERSION)) != API_VERSION:
        raise UsageError(f"it wants version {wanted} of the plugin API, and this nncore has version {API_VERSION}")
    manager = pluggy.PluginManager("nncore")
    manager.add_hookspecs(Hooks)
    manager.register(plugin)
    known = [name for name in vars(Hooks) if name.startswith("nncore_")]
    marked = [caller.name for caller in manager.get_hookcallers(plugin) or ()]
    for name in [*marked, *(name for name in dir(plugin) if name.startswith("nncore_"))]:
        if name not in known and callable(getattr(plugin, name)):
            raise UsageError(f"there is no hook {name!r}{suggestion(name, known)}")
        if name in known and name not in marked:
            raise UsageError(f"its {name} lacks @api.hookimpl")
    if not marked:
        raise UsageError(f"it has none of the hooks {', '.join(known)}")
    targets = [target for listed in manager.hook.nncore_targets() for target in listed]
    if not all(isinstance(target, Target) for target in targets):
        raise UsageError("its nncore_targets must return a list of api.Target")
    return targets


def entry_points() -> list[tuple[str, metadata.EntryPoint]]:
    """Each plugin with its distribution, not yet imported. nncore's own come first, so they win a clash of names."""
    found = [(entry.dist.name if entry.dist else entry.name, entry) for entry in metadata.entry_points(group="nncore")]
    own = {f"nncore-target-{family}" for family in _known()["families"]}
    found.sort(key=lambda pair: (pair[0] not in own, pair[0], pair[1].name))
    return [("nncore-deploy", metadata.EntryPoint("generic", "nncore.generic", "nncore")), *found]


@cache
def registry() -> Registry:
    loaded = Registry()
    for provider, entry in entry_points():
        loaded.add(provider, entry)
    return loaded


def native_target() -> Target:
    """The fastest installed target that this CPU runs."""
    from nncore.runtime.host import runs_here

    runnable = [target for target in registry().targets.values() if runs_here(target.toolchain)]
    return max(runnable, key=lambda target: target.toolchain.rank)


def find_target(name: str | Target) -> Target:
    """Takes a target, its name, `native`, or the name of a board or chip."""
    if not isinstance(name, str):
        return name
    if name == "native":
        return native_target()
    installed = registry()
    known = {target: family for family, targets in _known()["families"].items() for target in targets}
    boards = {board: target for target, names in _known()["boards"].items() for board in names}
    spelt = {_plain(target): target for target in [*known, *installed.targets]}
    starts = [board for board in boards if _plain(name).startswith(_plain(board))]
    meant = name if name in installed.targets else spelt.get(_plain(name))
    meant = meant or (boards[max(starts, key=len)] if starts else name)
    if meant in installed.targets:
        return installed.targets[meant]
    if meant in known:
        message = (
            f"the target {meant!r} is not installed; it comes with nncore-target-{known[meant]}: "
            f"in nncore's source folder, run `pip install ./plugins/{known[meant]}`"
        )
    else:
        hint = suggestion(name.lower(), ["native", *spelt.values(), *boards])
        message = f"unknown target {name!r}{hint} (installed: {', '.join(installed.targets)})"
    raise UsageError("; ".join([message, *installed.faults]))


def boards_of(target: str) -> list[str]:
    return list(_known()["boards"].get(target, ()))


def suggestion(word: str, choices: list[str]) -> str:
    return "".join(f"; did you mean {close!r}?" for close in difflib.get_close_matches(word, choices, 1))


def _plain(name: str) -> str:
    return re.sub(r"[-_. ]", "", name.lower())


@cache
def _known() -> dict[str, dict[str, list[str]]]:
    return tomllib.loads(resources.files("nncore").joinpath("known_targets.toml").read_text("utf-8"))

"""Finds plugins through the entry-point group `nncore`, and targets by name. A faulty plugin spoils no other."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pluggy

from nncore.driver.target_names import best_match, families, misspelling, plain
from nncore.errors import UsageError, naming, suggestion

if TYPE_CHECKING:
    from nncore.formats.onnx.registry import OperatorSet
    from nncore.formats.options import Format
    from nncore.target import Chip, Target

API_VERSION = 1
"""A plugin may state the version that it was written for, as `NNCORE_API = 1`."""

RESERVED = ("native", "golden")

hookspec = pluggy.HookspecMarker("nncore")


class Hooks:
    """Hooks only register: each returns records, and changes nothing."""

    @hookspec
    def nncore_targets(self) -> list[Target]:
        """The targets that this plugin brings."""
        raise NotImplementedError

    @hookspec
    def nncore_chips(self) -> list[Chip]:
        """Chips and boards, each of which names the target of its core. That may come from another plugin."""
        raise NotImplementedError

    @hookspec
    def nncore_operators(self) -> list[OperatorSet]:
        """Importers for ONNX operators, such as those of a custom domain."""
        raise NotImplementedError

    @hookspec
    def nncore_formats(self) -> list[Format]:
        """Readers for other kinds of model file."""
        raise NotImplementedError


@dataclass
class Registry:
    targets: dict[str, Target] = field(default_factory=dict)
    providers: dict[str, str] = field(default_factory=dict)
    """The distribution that brought each target."""
    faults: list[str] = field(default_factory=list)
    managers: list[tuple[str, pluggy.PluginManager]] = field(default_factory=list)
    on_chips: dict[Chip, Target] = field(default_factory=dict)

    @cached_property
    def chips(self) -> dict[str, Chip]:
        """Of two with one name, the first counts."""
        chips: dict[str, Chip] = {}
        for chip in self._gather("nncore_chips", "Chip"):
            chips.setdefault(chip.name, chip)
        return chips

    def target_on(self, chip: Chip) -> Target:
        """The same object each time, so that two names of one chip are one target."""
        if chip not in self.on_chips:
            core = _find_named(chip.core)
            if not core.chip.typical:
                raise UsageError(f"{chip.core!r} is a chip, not a core; name it as `base`")
            self.on_chips[chip] = core.on(replace(chip, core=core.name))
        return self.on_chips[chip]

    @cached_property
    def operators(self) -> list[OperatorSet]:
        return self._gather("nncore_operators", "OperatorSet")

    @cached_property
    def formats(self) -> list[Format]:
        return self._gather("nncore_formats", "Format")

    def _gather(self, hook: str, record: str) -> list[Any]:
        """Only on demand, for importers bring large libraries with them."""
        found = []
        for provider, manager in self.managers:
            with self._blaming(provider):
                found += _call(manager, hook, record)
        return found

    @contextlib.contextmanager
    def _blaming(self, provider: str) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            kind = "" if isinstance(error, UsageError) else f"{type(error).__name__}: "
            self.faults.append(f"the plugin {provider} is not loaded: {kind}{error}")

    def add(self, provider: str, entry: metadata.EntryPoint) -> None:
        targets = []
        with self._blaming(provider):
            manager = _register(entry.load())
            targets = _call(manager, "nncore_targets", "Target")
            self.managers.append((provider, manager))
        for target in targets:
            owner = "nncore" if target.name in RESERVED else self.providers.get(target.name)
            if owner:
                self.faults.append(f"the target {target.name!r} of {provider} is not loaded: {owner} has that name")
            else:
                self.targets[target.name], self.providers[target.name] = target, provider


def _register(plugin: Any) -> pluggy.PluginManager:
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
    return manager


def _call(manager: pluggy.PluginManager, hook: str, record: str) -> list[Any]:
    from nncore import api

    results = getattr(manager.hook, hook)()
    for listed in results:
        if not isinstance(listed, list | tuple) or not all(isinstance(each, getattr(api, record)) for each in listed):
            raise UsageError(f"its {hook} must return a list of api.{record}")
    return [each for listed in results for each in listed]


def entry_points() -> list[tuple[str, metadata.EntryPoint]]:
    """Each plugin with its distribution, not yet imported. nncore's own come first, so they win a clash of names."""
    found = [(entry.dist.name if entry.dist else entry.name, entry) for entry in metadata.entry_points(group="nncore")]
    own = {f"nncore-target-{family}" for family in families()}
    found.sort(key=lambda pair: (pair[0] not in own, pair[0], pair[1].name))
    return [("nncore-deploy", metadata.EntryPoint("generic", "nncore.driver.generic", "nncore")), *found]


@cache
def registry() -> Registry:
    loaded = Registry()
    for provider, entry in entry_points():
        loaded.add(provider, entry)
    return loaded


def native_target() -> Target:
    """The fastest installed target that this CPU runs."""
    from nncore.toolchain.host import runs_here

    runnable = [target for target in registry().targets.values() if runs_here(target.toolchain)]
    return max(runnable, key=lambda target: target.toolchain.rank)


def find_target(name: str | os.PathLike[str] | Target) -> Target:
    """Takes a target, its name, `native`, the name of a board or chip, or the path of a board's TOML file."""
    from nncore.target import Target
    from nncore.target.chip_file import read_board

    if isinstance(name, Target):
        return name
    if not isinstance(name, str | os.PathLike):
        raise UsageError(f"a target is one name, one board's file or one api.Target, not {name!r}")
    if isinstance(name, str) and not name.lower().endswith(".toml"):
        return _find_named(name)
    chip = read_board(Path(name), _base_chip)
    with naming(name):
        return registry().target_on(chip)


def _base_chip(name: str) -> Chip:
    from nncore.target import Chip

    target = _find_named(name)
    return Chip(name, target.name) if target.chip.typical else target.chip


def _find_named(name: str) -> Target:
    from nncore.target import Chip

    if name == "native":
        return native_target()
    installed = registry()
    if name in installed.targets:
        return installed.targets[name]
    known = {target: family for family, targets in families().items() for target in targets}
    spelt = {plain(each): each for each in [*known, *installed.chips, *installed.targets]}
    meant = spelt.get(plain(name))
    if meant is None:
        meant = best_match(name, installed.chips) or name
        if meant == "generic":  # as a chip, so that this computer's figures are not taken for its own
            return installed.target_on(Chip(re.sub(r"[^\w+]+", "-", name.strip().lower()), meant))
    if meant in installed.targets:
        return installed.targets[meant]
    if meant in installed.chips:
        return installed.target_on(installed.chips[meant])
    if meant in known:
        message = (
            f"the target {meant!r} is not installed; it comes with nncore-target-{known[meant]}: "
            f"in nncore's source folder, run `pip install ./plugins/{known[meant]}`"
        )
    else:
        hint = misspelling(name, installed.chips) or suggestion(name.lower(), ["native", *known, *installed.targets])
        message = (
            f"unknown target {name!r}{hint} (installed: {', '.join(installed.targets)}); "
            "for a chip that `nncore targets --boards` does not list, name its core or give a board.toml"
        )
    raise UsageError("; ".join([message, *installed.faults]))

"""The names that users have for a target: its family, its boards, and their other spellings."""

from __future__ import annotations

import re
import tomllib
from collections import Counter
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache
from importlib import resources
from typing import TYPE_CHECKING

from nncore.errors import suggestion

if TYPE_CHECKING:
    from nncore.target import Chip


def families() -> dict[str, list[str]]:
    """The targets of each of nncore's own plugins, installed or not."""
    return _known()["families"]


def boards_of(target: str, chips: Mapping[str, Chip]) -> list[str]:
    return [pattern for pattern, meant in _patterns(chips) if meant == target]


def best_match(name: str, chips: Mapping[str, Chip]) -> str | None:
    """By the pattern that fixes the most characters."""
    fitting = [(pattern, meant) for pattern, meant in _patterns(chips) if fnmatchcase(plain(name), plain(pattern))]
    best = max(fitting, key=lambda pair: len(re.sub(r"\[.*?]", "?", plain(pair[0])).replace("*", "")), default=None)
    return best and best[1]


def misspelling(name: str, chips: Mapping[str, Chip]) -> str:
    """Only a character too few, too many or out of place. With another in its place, it is another chip."""
    typed = Counter(plain(name))
    boards = [*chips, *(pattern.rstrip("*") for pattern, _ in _patterns(chips))]
    spellings = {board: Counter(plain(board)) for board in boards if not re.search(r"[\[?*]", board)}
    near = [board for board, right in spellings.items() if ((typed - right) + (right - typed)).total() <= 1]
    return suggestion(name.lower(), near)


def plain(name: str) -> str:
    """Without case and separators. A pattern's sets stay whole."""
    return re.sub(r"(\[.*?])|[-_. ]", r"\1", name.lower())


def _patterns(chips: Mapping[str, Chip]) -> list[tuple[str, str]]:
    """Each with the chip or the target that it means. Chips come first, for they say more."""
    of_chips = [(pattern, chip.name) for chip in chips.values() for pattern in chip.matches]
    return [*of_chips, *((pattern, target) for target, patterns in _known()["boards"].items() for pattern in patterns)]


@cache
def _known() -> dict[str, dict[str, list[str]]]:
    return tomllib.loads(resources.files(__package__).joinpath("known_targets.toml").read_text("utf-8"))

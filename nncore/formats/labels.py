"""The names of a classifier's classes: from a file, from the model, or from the folders of its data."""

from __future__ import annotations

import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from nncore.errors import UsageError, naming
from nncore.ir import Array, Graph, Port, Type
from nncore.ir.types import is_float
from nncore.limits import MOST_LABEL_BYTES, read_text
from nncore.user.options import PathLike
from nncore.user.ports import output_ports

Outputs: TypeAlias = Sequence[tuple[Port, Type]]
Classes: TypeAlias = Sequence[str | int | None]
"""For each sample: its folder's name, or what its table says."""

_HEADINGS = re.compile(r"(class|label)?[ _]?(class(es)?|labels?|names?)", re.IGNORECASE)
_NUMBERED = re.compile(r"(\d{1,9})[\s,;:]+(.+)")


def read_labels(given: PathLike | Sequence[str]) -> tuple[str, ...]:
    """One name a line. A spreadsheet's quotes and empty cells go, and so do numbers that only count the lines."""
    if not isinstance(given, str | os.PathLike):
        return tuple(map(str, given))
    with naming(given):
        lines = re.split(r"[\r\n]+", read_text(given, MOST_LABEL_BYTES))
        names = list(filter(None, (line.strip().rstrip(",;\t ") for line in lines)))
        if unreadable := [name for name in names if "\N{REPLACEMENT CHARACTER}" in name]:
            raise UsageError(f"the name {unreadable[0]!r} is not in UTF-8; save the file so")
        if not names:
            raise UsageError("it holds no names")
    numbered = list(filter(None, map(_NUMBERED.fullmatch, names)))
    if len(numbered) >= max(len(names) - 1, 2) and [int(each[1]) for each in numbered] == list(range(len(numbered))):
        names = [each[2] for each in numbered] if _NUMBERED.fullmatch(names[-1]) else names
    return tuple(name[1:-1].replace('""', '"') if re.fullmatch('".*"', name) else name for name in names)


def is_index(port: Port, declared: Type) -> bool:
    return port.scale is None and not is_float(declared.dtype) and declared.size == 1


def _class_count(port: Port, declared: Type) -> int | None:
    """An output's scores lie along its last axis that is longer than 1. A lone score is for two classes."""
    if port.labels or is_index(port, declared):
        return len(port.labels) or None
    return int(next((size for size in declared.shape[::-1] if size != 1), 2))


def outputs_of(graph: Graph) -> Outputs:
    return list(zip(output_ports(graph), (value.type for value in graph.outputs), strict=False))


def labelled(outputs: Outputs, given: PathLike | Sequence[str] | None, found: Classes) -> list[Port]:
    """The outputs, with the names that the user gives on those that have a score for each, or else are an index.

    If neither the user nor the model has names, the classes `found` in the data serve, if there is one for each score.
    PyTorch and Keras both number a data set's folders in the order of their names.
    """
    ports, counts = [port for port, _ in outputs], [_class_count(*output) for output in outputs]
    if given is None:
        distinct: set[Any] = set(found)
        if any(port.labels for port in ports) or len(distinct) != counts[0] or len(set(map(type, distinct))) > 1:
            return ports
        return [replace(ports[0], labels=tuple(map(str, sorted(distinct)))), *ports[1:]]
    names = read_labels(given)
    if len(names) not in counts and len(names) - 1 in counts and _HEADINGS.fullmatch(names[0]):
        names = names[1:]
    if any(counts) and len(names) not in counts:
        told = " and ".join(f"{port.name!r} is {declared}" for port, declared in outputs)
        raise UsageError(f"--labels has {len(names)} names, but the output {told}")
    chosen = [count == len(names) or not any(counts) for count in counts]
    return [replace(port, labels=names) if is_chosen else port for port, is_chosen in zip(ports, chosen, strict=True)]


def _composed(name: object) -> str:
    """macOS gives a folder's accents apart from their letters."""
    return unicodedata.normalize("NFC", str(name))


def class_numbers(outputs: Outputs, given: PathLike | Sequence[str] | None, found: Classes) -> Array | None:
    """Each sample's class, from its name or its number. None unless every sample has one."""
    if not found or None in found:
        return None
    names = next((port.labels for port in labelled(outputs, given, found) if port.labels), ())
    numbers, spelt = {_composed(name): number for number, name in enumerate(names)}, list(map(_composed, found))
    unknown = sorted(set(spelt) - set(numbers))
    if not unknown:
        return np.array([numbers[name] for name in spelt])
    count = len(names) or _class_count(*outputs[0]) or 2**31
    if all(name.isdecimal() and len(name) < 20 and int(name) < count for name in spelt):
        return np.array(spelt, int)
    if given is not None:
        raise UsageError(f"the data has the class {unknown[0]!r}, which --labels does not name")
    return None

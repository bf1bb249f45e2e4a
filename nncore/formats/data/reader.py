"""What the readers of images, sound and tables share."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from nncore.errors import UsageError
from nncore.ir import Array, Port, Type
from nncore.user.options import DataOptions

_STANDARD_ERROR, _STANDARD_ERROR_LOCK = 2, threading.Lock()


@dataclass(frozen=True)
class FileSample:
    arrays: list[Array]
    """One for each input, of its type."""
    title: str = ""
    """Which it is. A reader gives only the place within the file."""
    label: str | int | None = None
    """Its class's name or number."""


class SampleReader:
    """Turns files of one kind into samples for some inputs, whose dimensions may be open."""

    suffixes: ClassVar[tuple[str, ...]]

    def __init__(self, ports: Sequence[Port], types: Sequence[Type], options: DataOptions) -> None:
        self.ports, self.types, self.options = ports, types, options
        self.notes: dict[str, str] = {}
        """One for each topic."""
        for port, each in zip(ports, types, strict=True):
            if each.dims is None:
                raise UsageError(f"the input {port.name!r} has no known shape; give --shape INPUT=AxBxC")

    def only_input(self, content: str) -> tuple[Port, Type]:
        if len(self.ports) != 1:
            names = ", ".join(repr(port.name) for port in self.ports) or "none"
            raise UsageError(f"{content} fills one input, but the model has {names}; save them all in an .npz file")
        return self.ports[0], self.types[0]

    def read(self, path: Path) -> Iterator[FileSample]:
        raise NotImplementedError

    def finish(self) -> list[str]:
        """The notes, once every file has been read."""
        return list(self.notes.values())


@contextlib.contextmanager
def decoder_silenced(path: Path, *suffixes: str) -> Iterator[None]:
    """libtiff and libmpg123 print their complaints themselves, and their Python modules have no switch for that."""
    with contextlib.ExitStack() as stack:
        if path.suffix.lower() in suffixes:
            stack.enter_context(_STANDARD_ERROR_LOCK)
            with contextlib.suppress(OSError), Path(os.devnull).open("wb") as nowhere:  # a process may have none
                stack.callback(os.close, kept := os.dup(_STANDARD_ERROR))
                stack.callback(os.dup2, kept, _STANDARD_ERROR)
                os.dup2(nowhere.fileno(), _STANDARD_ERROR)
        yield

"""Writes results whole or not at all, and never touches a file that nncore did not write."""

from __future__ import annotations

import contextlib
import hashlib
import json
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from nncore.errors import UsageError

REPORT = "report.json"


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


@contextlib.contextmanager
def _writing(place: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write {place}: {error.strerror}") from None


def _nearest_folder(path: Path) -> Path:
    existing = next(place for place in (path, *path.absolute().parents) if place.exists())
    if not existing.is_dir():
        raise UsageError(f"cannot write into {existing}, which is not a folder")
    return existing


def write_file(path: Path, content: bytes) -> None:
    if path.exists() and not path.is_file():
        raise UsageError(f"cannot write {path}, which is not a plain file")
    path = path.resolve() if path.is_symlink() else path
    with _writing(path), tempfile.TemporaryDirectory(prefix=".nncore-", dir=_nearest_folder(path.parent)) as stage:
        Path(stage, "new").write_bytes(content)
        path.parent.mkdir(parents=True, exist_ok=True)
        Path(stage, "new").replace(path)


def check_folder(folder: Path) -> None:
    """Fails early on what would stop `write_folders` after all the work."""
    with _writing(folder):
        _nearest_folder(folder)
        if (folder / REPORT).exists() and not _written_before(folder):
            raise _in_the_way(folder / REPORT)


def write_folders(contents: Mapping[Path, Mapping[str, bytes]]) -> None:
    """Gives each folder its files, and removes those of an earlier deployment that they do not replace."""
    new = {folder / name: content for folder, files in contents.items() for name, content in files.items()}
    first = next(iter(contents))
    with _writing(first):
        old = [path for folder in contents for path in _written_before(folder)]
        for path, content in list(new.items()):
            if path.is_file() and path.read_bytes() == content:
                del new[path]  # so that make has nothing to do
                old = [each for each in old if each != path]
            elif (path.exists() or path.is_symlink()) and path not in old:
                raise _in_the_way(path)
            _nearest_folder(path.parent)
        with tempfile.TemporaryDirectory(prefix=".nncore-", dir=_nearest_folder(first)) as stage:
            moves = [(path, Path(stage, f"old{number}")) for number, path in enumerate(old)]
            for number, (path, content) in enumerate(new.items()):
                Path(stage, f"new{number}").write_bytes(content)
                moves.append((Path(stage, f"new{number}"), path))
            _move_all(moves)
        for path in old:
            for parent in path.parents:
                if parent in contents or not parent.is_dir() or any(parent.iterdir()):
                    break
                parent.rmdir()


def _move_all(moves: list[tuple[Path, Path]]) -> None:
    with contextlib.ExitStack() as undo:
        for source, destination in moves:
            for parent in reversed(destination.parents):
                if not parent.exists():
                    parent.mkdir()
                    undo.callback(parent.rmdir)
            source.replace(destination)
            undo.callback(destination.replace, source)
        undo.pop_all()


def _written_before(folder: Path) -> list[Path]:
    """The files that an earlier report lists, and that nobody has changed since."""
    try:
        report = json.loads((folder / REPORT).read_bytes())
        listed = {folder / name: value for name, value in report["files"].items()}
        if report["generator"] != "nncore":
            return []
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return []
    inside = (path for path in listed if path.resolve().is_relative_to(folder.resolve()) and path.is_file())
    return [folder / REPORT, *(path for path in inside if digest(path.read_bytes()) == listed[path])]


def _in_the_way(path: Path) -> UsageError:
    return UsageError(
        f"{path} is in the way: nncore did not write it, or it was changed since; move it, or use another -o"
    )

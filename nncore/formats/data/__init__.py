"""Samples as they lie on disk: images, sound and CSV, as one file or a folder whose sub-folders are classes."""

from __future__ import annotations

import contextlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from nncore.errors import UsageError, naming
from nncore.formats.data.images import ImageReader
from nncore.formats.data.reader import FileSample, SampleReader
from nncore.formats.data.sounds import SoundReader
from nncore.formats.data.tables import TableReader
from nncore.ir import Array, Graph
from nncore.limits import check_file, unreadable
from nncore.user.options import DataOptions
from nncore.user.ports import input_ports
from nncore.user.progress import tracked

_READERS: Sequence[type[SampleReader]] = ImageReader, SoundReader, TableReader
"""A folder is read by the first that finds a file in it, since a table beside images only describes them."""
_SPLITS = "train", "training", "test", "testing", "val", "valid", "validation"
"""Folders that hold a data set's parts, and are no classes."""
_LITTER = "__MACOSX", "Thumbs.db", "desktop.ini"


@dataclass
class DataFiles:
    """The files of one kind that the user named."""

    root: Path
    paths: Sequence[Path]
    kind: type[SampleReader]
    notes: list[str] = field(default_factory=list)
    """What was left out; after `samples`, also what was converted or assumed."""

    def samples(self, graph: Graph, options: DataOptions) -> Iterator[FileSample]:
        """In the order of their paths. The graph's dimensions may be open."""
        with naming(self.root):
            reader = self.kind(input_ports(graph), [x.type for x in graph.inputs], options)
        shapes = None
        for path in tracked(self.paths, len(self.paths), "Reading the data"):
            parts = path.relative_to(self.root).parts or (path.name,)
            folder = next((name for name in parts[:-1] if name.lower() not in _SPLITS), None)
            with naming(path):
                for sample in reader.read(check_file(path)):
                    shapes = shapes or _shapes(sample)
                    if _shapes(sample) != shapes:
                        told = f"it gives {_shapes(sample)}, but the first file gives {shapes}"
                        raise UsageError(f"{told}; choose one shape with --shape INPUT=AxBxC")
                    title = "/".join(parts) + sample.title
                    yield FileSample(sample.arrays, title, folder if sample.label is None else sample.label)
        with naming(self.root):
            self.notes += reader.finish()

    def stacked(self, graph: Graph, options: DataOptions) -> tuple[list[Array], list[str | int | None]]:
        """An array of all samples for each input, and their classes. The arrays lie in temporary files."""
        classes, first = [], None
        with contextlib.ExitStack() as stack:
            files = [stack.enter_context(tempfile.TemporaryFile(prefix="nncore-")) for _ in graph.inputs]
            for sample in self.samples(graph, options):
                first = first or sample.arrays
                classes.append(sample.label)
                for file, array in zip(files, sample.arrays, strict=True):
                    file.write(array.tobytes())
            pairs = zip(files, first or (), strict=True)
            return [np.memmap(file, x.dtype, "r", shape=(len(classes), *x.shape)) for file, x in pairs], classes


def _shapes(sample: FileSample) -> str:
    return " and ".join(str(list(array.shape)) for array in sample.arrays)


def find_files(root: Path) -> DataFiles | None:
    """None for a file of another kind, and for a folder of arrays."""
    if not os.path.isdir(root):  # noqa: PTH112  (never raises)
        return next((DataFiles(root, [root], kind) for kind in _READERS if root.suffix.lower() in kind.suffixes), None)
    with naming(root):
        found = _files_under(root)
        if any(path.parent == root and path.suffix.lower() in (".npy", ".npz") for path in found):
            return None
        for kind in _READERS:
            if paths := [path for path in found if path.suffix.lower() in kind.suffixes]:
                others = [path for path in found if path.suffix.lower() not in kind.suffixes]
                notes = [f"files of other kinds are left out: {len(others)}, such as {path}" for path in others[:1]]
                return DataFiles(root, paths, kind, notes)
        raise UsageError("the folder holds no image, WAV, CSV, .npz or .npy file")


def _files_under(root: Path) -> list[Path]:
    """Links to folders are followed, each folder once."""

    def refuse(error: OSError) -> None:
        raise unreadable(error).within(error.filename)

    found, seen = [], set()
    for folder, folders, files in os.walk(root, onerror=refuse, followlinks=True):
        real = Path(folder).resolve()
        folders[:] = [] if real in seen else sorted(filter(_is_data, folders))
        found += [] if real in seen else [Path(folder, name) for name in sorted(filter(_is_data, files))]
        seen.add(real)
    return found


def _is_data(name: str) -> bool:
    return not name.startswith((".", "~$")) and name not in _LITTER

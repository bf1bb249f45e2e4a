"""Reads calibration data a batch at a time, so that its size does not matter."""

from __future__ import annotations

import contextlib
import os
import shutil
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from nncore.errors import UsageError, naming
from nncore.formats.samples import by_position, input_names, loading
from nncore.ir import Array, Graph, Type
from nncore.ir.types import is_float
from nncore.limits import check_file
from nncore.user.arrays import convert, fits
from nncore.user.options import Data
from nncore.user.scratch import scratch_folder

LABEL_KEYS = "y", "labels", "label"
_BATCH_BYTES = 2**24
_Column = Callable[[], Array]
"""Maps an array into memory. The pages that were read are let go of together with the result."""


@dataclass(frozen=True)
class _Part:
    """One file."""

    place: Data
    columns: Sequence[_Column]
    labels: Array | None


class DataSet:
    """Samples for a graph's inputs, and perhaps a class for each."""

    def __init__(self, data: Data, names: Sequence[str], scratch: Path) -> None:
        self._names, self._scratch = names, scratch
        places: Sequence[Data] = [data]
        if isinstance(data, str | os.PathLike) and Path(data).is_dir():
            files = (path for path in Path(data).iterdir() if not path.name.startswith("."))
            places = sorted(path for path in files if path.suffix.lower() in (".npy", ".npz"))
            if not places:
                raise UsageError(f"{data}: the folder holds no .npz or .npy file")
        self._parts = [self._part(place, index) for index, place in enumerate(places)]

    def _part(self, place: Data, index: int) -> _Part:
        with naming(place):
            given = self._mapped(Path(place), index) if isinstance(place, str | os.PathLike) else _in_memory(place)
            key = next((key for key in LABEL_KEYS if key in given and key not in self._names), None)
            labels = np.array(given.pop(key)()) if key and len(given) > len(self._names) else None
            return _Part(place, by_position(given, self._names, "input"), labels)

    def _mapped(self, path: Path, index: int) -> dict[Any, _Column]:
        files: dict[Any, Path] = {0: path}
        with loading():
            check_file(path)
            if zipfile.is_zipfile(path):
                with zipfile.ZipFile(path) as archive:
                    files = {}
                    for member in archive.namelist():
                        copy = files[member.removesuffix(".npy")] = self._scratch / f"{index}-{len(files)}.npy"
                        with archive.open(member) as source, copy.open("wb") as target:
                            shutil.copyfileobj(source, target)
            columns: dict[Any, _Column] = {key: partial(np.load, file, "r") for key, file in files.items()}
            for column in columns.values():
                column()
        return columns

    def first(self, graph: Graph) -> list[Array]:
        """The first sample, for a graph whose dimensions may be open."""
        types = [x.type for x in graph.inputs]
        return self._batch(self._parts[0], types, [0])[0]

    def fitted(self, graph: Graph) -> CalibrationSamples:
        """Checks every file's shapes against a graph that has none open."""
        types = [x.type for x in graph.inputs]
        counts = [self._count(part, types) for part in self._parts]
        starts = np.cumsum([0, *counts])
        size = max(_BATCH_BYTES // max(sum(each.nbytes for each in types), 1), 1)

        def read(indices: Array) -> Iterator[list[Array]]:
            for part, start, stop in zip(self._parts, starts, starts[1:], strict=False):
                own = indices[slice(*np.searchsorted(indices, [start, stop]))] - start
                for first in range(0, len(own), size):
                    yield from self._batch(part, types, own[first : first + size])

        labels = [
            _classes(part, count) for part, count in zip(self._parts, counts, strict=True) if part.labels is not None
        ]
        if labels and len(labels) < len(self._parts):
            raise UsageError("some of the calibration files have labels, and some have none")
        return CalibrationSamples(int(starts[-1]), read, np.concatenate(labels) if labels else None)

    def _arranged(self, part: _Part, types: Sequence[Type]) -> list[Array]:
        """Each column with an axis of samples in front. One that has a single sample serves for all."""
        named = zip(part.columns, self._names, types, strict=True)
        arrays = [_with_samples(column(), name, each) for column, name, each in named]
        counts = {len(array) for array in arrays}
        if 0 in counts:
            raise UsageError("it holds no samples")
        if len(counts - {1}) > 1:
            told = " and ".join(f"{len(array)} for {name!r}" for name, array in zip(self._names, arrays, strict=True))
            raise UsageError(f"the inputs have different numbers of samples: {told}")
        return [np.broadcast_to(array, (max(counts), *array.shape[1:])) for array in arrays]

    def _count(self, part: _Part, types: Sequence[Type]) -> int:
        with naming(part.place):
            return len(self._arranged(part, types)[0])

    def _batch(self, part: _Part, types: Sequence[Type], indices: Any) -> list[list[Array]]:
        columns = []
        with naming(part.place):
            for array, name, each in zip(self._arranged(part, types), self._names, types, strict=True):
                columns.append(batch := convert(array[indices], each.dtype, f"the input {name!r}", may_round=True))
                if is_float(each.dtype) and not (finite := np.isfinite(batch).reshape(len(batch), -1).all(1)).all():
                    raise UsageError(f"sample {indices[finite.argmin()]} of the input {name!r} holds NaN or infinity")
        return [[column[index, ...] for column in columns] for index in range(len(indices))]


@dataclass(frozen=True)
class CalibrationSamples:
    count: int
    read: Callable[[Array], Iterator[list[Array]]]
    """The samples at some rising indices."""
    labels: Array | None


@contextlib.contextmanager
def open_data(data: Data, graph: Graph) -> Iterator[DataSet]:
    with scratch_folder() as scratch:
        yield DataSet(data, input_names(graph), scratch)


def _in_memory(data: Any) -> dict[Any, _Column]:
    keyed = {0: data} if isinstance(data, np.ndarray) else data if isinstance(data, Mapping) else dict(enumerate(data))
    return {key: partial(np.asarray, np.asarray(array)) for key, array in keyed.items()}


def _with_samples(array: Array, name: str, wanted: Type) -> Array:
    dims = wanted.shape
    if fits(array.shape, dims):
        return array[None]
    if array.ndim and fits(array.shape[1:], dims):
        return array
    batch = dims[0] if dims else None
    if isinstance(batch, int) and array.ndim and fits(array.shape[1:], dims[1:]) and len(array) >= batch > 0:
        return array[: len(array) // batch * batch].reshape(-1, batch, *array.shape[1:])
    if batch == 1 and fits(array.shape, dims[1:]):
        return array[None, None]
    tail = array.shape[max(array.ndim - len(dims) + 1, 0) :]
    moved = len(dims) > 2 and any(fits(tail[turn:] + tail[:turn], dims[1:]) for turn in (1, -1))
    cause = "its axes are in another order, so transpose it" if moved else "many samples go on one more axis in front"
    raise UsageError(f"the input {name!r} is {wanted}, but its data has the shape {list(array.shape)}; {cause}")


def _classes(part: _Part, count: int) -> Array:
    """`[samples, rows]`. Labels are class numbers, or one-hot rows."""
    labels = part.labels
    assert labels is not None
    with naming(part.place):
        if labels.dtype.kind not in "biuf" or not np.array_equal(labels, np.rint(labels.astype(float))):
            raise UsageError("the labels must be class numbers")
        if labels.ndim > 1 and labels.shape[-1] > 1 and labels.max() == 1 and np.all(labels.sum(-1) == 1):
            labels = labels.argmax(-1)
        if labels.size % count:
            raise UsageError(f"there are {count} samples, but {labels.size} labels")
    return labels.reshape(count, -1).astype(int)

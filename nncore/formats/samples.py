"""Reads and writes the arrays that a user gives for a model's inputs and outputs."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from nncore.errors import Error, UsageError, naming
from nncore.ir import Array, Graph
from nncore.ir.types import F32, F64
from nncore.limits import MOST_DATA_BYTES, check_bytes, check_file, unreadable
from nncore.user.arrays import convert, count_samples, fits, in_order
from nncore.user.options import Data, DataOptions
from nncore.user.ports import input_ports, output_ports

if TYPE_CHECKING:
    from nncore.formats.data import DataFiles


@dataclass(frozen=True)
class Samples:
    each: list[list[Array]]
    """For each sample, an array for each input."""
    listed: bool = True
    """The user gave a sample axis, so results get one."""
    titles: Sequence[str] = ()
    classes: Sequence[str | int | None] = ()
    notes: Sequence[str] = ()
    """These three are for images, sound and tables: where each sample lies, its class, and what was converted."""


def input_names(graph: Graph) -> list[str]:
    return [port.name for port in input_ports(graph)]


def output_names(graph: Graph) -> list[str]:
    return [port.name for port in output_ports(graph)]


def data_files(data: Data | None) -> DataFiles | None:
    """The images, sounds or tables that `data` names, if it does."""
    if not isinstance(data, str | os.PathLike) or Path(data).suffix.lower() in (".npy", ".npz"):
        return None
    from nncore.formats.data import find_files

    return find_files(Path(data))


def given_arrays(data: Data | None) -> dict[Any, Array]:
    """By name or position, for a model whose inputs are not yet known."""
    return {} if data is None or data_files(data) else {key: np.asarray(x) for key, x in _keyed(data).items()}


def read_samples(data: Data, graph: Graph, options: DataOptions | None = None) -> Samples:
    """The graph's dimensions may be open."""
    if files := data_files(data):
        return _from_files(files, graph, options or DataOptions())
    names, dims = input_names(graph), [x.type.dims for x in graph.inputs]
    with naming(data):
        arrays = [
            _with_sample_axis(convert(given, x.dtype, f"the input {name!r}", may_round=True), x.type.dims)
            for given, name, x in zip(_arrays(data, names, "input"), names, graph.inputs, strict=True)
        ]
        count = count_samples(arrays, names, dims)
        if count == 0:
            raise UsageError("it holds no samples")
    each = [
        [array if fits(array.shape, wanted) else array[index, ...] for array, wanted in zip(arrays, dims, strict=True)]
        for index in range(count or 1)
    ]
    return Samples(each, count is not None)


def _from_files(files: DataFiles, graph: Graph, options: DataOptions) -> Samples:
    found, size = [], 0
    for sample in files.samples(graph, options):
        found.append(sample)
        size += sum(array.nbytes for array in sample.arrays)
        check_bytes(f"{files.root}: decoded, it", size, MOST_DATA_BYTES)
    titles, classes = [each.title for each in found], [each.label for each in found]
    return Samples([each.arrays for each in found], True, titles, classes, files.notes)


def _with_sample_axis(array: Array, dims: Sequence[Any] | None) -> Array:
    """A data set is often saved along the batch axis, though the model's batch is fixed at 1."""
    stacked = dims and dims[0] == 1 and array.ndim and len(array) != 1 and fits(array.shape[1:], dims[1:])
    return array[:, None] if stacked else array


def read_answers(data: Data, graph: Graph, samples: Samples) -> list[list[Array | None]]:
    """For each sample, the user's answer for each output that has one. Shapes are checked against results, later."""
    names, count = output_names(graph), len(samples.each)
    columns: list[Sequence[Array | None]] = []
    with naming(data):
        for given, name, x in zip(_arrays(data, names, "output", every=False), names, graph.outputs, strict=False):
            if given is None:
                columns.append([None] * count)
                continue
            # Exporters turn some float32 results into float64. An answer is only as precise as its own type.
            dtype = F32 if x.dtype == F64 and getattr(given, "dtype", None) == F32 else x.dtype
            array = convert(given, dtype, f"the answer for {name!r}", may_round=True)
            if samples.listed and array.shape[:1] != (count,) and count > 1:
                raise UsageError(f"there are {count} samples, but the answer for {name!r} is {list(array.shape)}")
            columns.append([array[index, ...] for index in range(count)] if count > 1 else [array])
    return [list(row) for row in zip(*columns, strict=True)]


def as_npz(arrays: Mapping[str, Array]) -> bytes:
    """`numpy.savez` takes names as keywords, so it could not save an output called `file`."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array.view(f"V{array.itemsize}") if array.dtype.isbuiltin == 2 else array)
    return content.getvalue()


def _arrays(data: Data, names: Sequence[str], side: str, every: bool = True) -> list[Any]:
    return by_position(_keyed(data), names, side, every)


def _keyed(data: Data) -> dict[Any, Any]:
    given = _load(data) if isinstance(data, str | os.PathLike) else data
    if hasattr(given, "shape"):
        given = [given]
    keyed = given.items() if isinstance(given, Mapping) else enumerate(given)
    return {key: x.detach().cpu().numpy() if hasattr(x, "detach") else x for key, x in keyed}  # PyTorch's tensors


def by_position(keyed: Mapping[Any, Any], names: Sequence[str], side: str, every: bool = True) -> list[Any]:
    if len(keyed) == len(names) == 1:
        return list(keyed.values())
    return in_order(keyed, names, side, every)


def _load(path: str | os.PathLike[str]) -> Mapping[str, Array] | Array:
    with loading(), check_file(path, MOST_DATA_BYTES).open("rb") as file:
        loaded = np.load(file, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        check_bytes("unpacked, it", sum(member.file_size for member in loaded.zip.infolist()), MOST_DATA_BYTES)
        return dict(loaded)


@contextlib.contextmanager
def loading() -> Iterator[None]:
    """Words the ways in which reading an array file fails."""
    try:
        yield
    except Error:
        raise
    except FileNotFoundError:
        raise UsageError("there is no such file") from None
    except Exception as error:  # zipfile, its codecs and numpy's parser of headers each have their own
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise unreadable(error) from None
        raise UsageError("it is not a whole .npz or .npy file of plain arrays; write it with numpy.savez") from None

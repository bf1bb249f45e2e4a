"""Samples from a table: one in each row, or one in each run of rows if the input is a sequence of such rows."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from nncore.errors import UsageError
from nncore.formats.data.csv_file import CsvTable, read_csv
from nncore.formats.data.reader import FileSample, SampleReader
from nncore.ir import Array, Dim, Port, Type
from nncore.ir.types import limits
from nncore.transform.images import stored
from nncore.user.arrays import convert

_CLASS_HEADINGS = "label", "labels", "class", "target", "y"
_SPARE_HEADINGS = "", "unnamed: 0", "id", "index", "time", "timestamp"
"""They count rows. Either kind is taken for what its heading says only while there are too many columns."""


class TableReader(SampleReader):
    suffixes = ".csv", ".tsv"

    def read(self, path: Path) -> Iterator[FileSample]:
        table = read_csv(path)
        names, shapes = [port.name for port in self.ports], [_without_open_batch(each) for each in self.types]
        sizes = [math.prod(shape) for shape in shapes]
        step = next((size for size in shapes[0][::-1] if size != 1), 1) if len(shapes) == 1 else sum(sizes)
        columns, labels = self._columns(table, [sum(sizes), step])
        if len(columns) == len(names) > 1 and set(names) <= set(table.headings):
            columns = [table.headings.index(name) for name in names]
        numbers, span = table.numbers[:, columns], 1
        if len(columns) != sum(sizes):
            shapes = [self._sequence_shape(shapes, *numbers.shape)]
            sizes = [math.prod(shapes[0])]
            span = int(sizes[0]) // len(columns)
        parts = np.split(numbers.reshape(-1, int(sum(sizes))), np.cumsum(list(map(int, sizes)))[:-1], axis=1)
        arrays = [self._typed(*each) for each in zip(parts, self.ports, self.types, strict=True)]
        for index, row in enumerate(range(0, len(numbers), span)):
            sample = [array[index].reshape(shape) for array, shape in zip(arrays, shapes, strict=True)]
            classes = set(labels[row : row + span]) - {""}
            title = f", line {table.lines[row]}" * (len(numbers) > span)
            yield FileSample(sample, title, classes.pop() if len(classes) == 1 else None)

    def _columns(self, table: CsvTable, counts: Sequence[Dim]) -> tuple[list[int], Sequence[str | int]]:
        """The columns of numbers that are inputs, and each row's class if the table has them."""
        columns, headings = list(range(table.numbers.shape[1])), [heading.lower() for heading in table.headings]
        headed = [listed for heading, listed in table.words if heading.lower() in _CLASS_HEADINGS]
        others = [listed for heading, listed in table.words if not heading or heading.lower() not in _SPARE_HEADINGS]
        labels: Sequence[str | int] = headed[0] if headed else others[0] if len(others) == 1 else []
        for heading in (*_SPARE_HEADINGS, *_CLASS_HEADINGS):
            # A `y` beside an `x` is a coordinate.
            if len(columns) not in counts and heading in headings and not (heading == "y" and "x" in headings):
                columns.remove(column := headings.index(heading))
                if heading in _CLASS_HEADINGS and not headed:
                    labels = [int(number) if number.is_integer() else "" for number in table.numbers[:, column]]
        if garbled := next((name for name in labels if "\N{REPLACEMENT CHARACTER}" in str(name)), None):
            raise UsageError(f"the class {garbled!r} is not in UTF-8; save the file so")
        return columns, labels

    def _sequence_shape(self, shapes: Sequence[Sequence[Dim]], rows: int, columns: int) -> list[Dim]:
        """The input's shape, if each row is one step of it. An open length is the file's."""
        shape = list(shapes[0])
        told = " and ".join(f"{port.name!r} is {each}" for port, each in zip(self.ports, self.types, strict=True))
        axes = [axis for axis, size in enumerate(shape) if size != 1]
        if len(shapes) == 1 and axes:
            time, *others = axes
            if not others and not isinstance(shape[time], int) and columns > 1:
                shape[time] = columns
                return shape
            if math.prod(shape[axis] for axis in others) == columns:
                shape[time] = shape[time] if isinstance(shape[time], int) else rows
                if rows % shape[time]:
                    raise UsageError(f"it has {rows} rows, but the input {told}, so each sample takes {shape[time]}")
                return shape
        hint = "a column of classes needs the heading `label`, and one of times `time`"
        raise UsageError(f"it has {columns} columns of numbers, but the input {told}; {hint}")

    def _typed(self, numbers: Array, port: Port, declared: Type) -> Array:
        """Numbers that a quantised input could hold are what it holds, as in an .npz file. Others are real values."""
        if port.scale is not None:
            low, high = limits(declared.dtype)
            are_real = bool(np.any((numbers != np.rint(numbers)) | (numbers < low) | (numbers > high)))
            meaning = "real values, and are quantised" if are_real else f"what it holds, as {declared.dtype}"
            note = f"the numbers for the input {port.name!r} are taken as {meaning}"
            if self.notes.setdefault(port.name, note) != note:
                raise UsageError(f"of the files for {port.name!r}, only some are plainly real values; join them")
            if are_real and np.isfinite(numbers).all():
                return stored(numbers, port, declared)
        return convert(numbers, declared.dtype, f"the input {port.name!r}", may_round=True)


def _without_open_batch(declared: Type) -> list[Dim]:
    dims = list(declared.shape)
    return [1, *dims[1:]] if len(dims) > 1 and not isinstance(dims[0], int) else dims

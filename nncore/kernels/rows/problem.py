"""Maps, reductions and gathers as one record: a nest of loops, what it reads, and its sweeps over each row."""

from __future__ import annotations

import functools
import itertools
import math
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from nncore.ir import Array, DType, Node, Value
from nncore.ir.types import I8, I16, I32, U8, U16, is_integer, limits, row_major_strides
from nncore.kernels.choice import BYTE_PRICE
from nncore.kernels.index import dense_strides
from nncore.kernels.overlap import row_major_margin
from nncore.kernels.rows.groups import constant_positions
from nncore.ops import Gather, Map, Pool, Reduce, Scalar, View, constant_of
from nncore.ops.scalar import apply, argument
from nncore.target import Context, Layer
from nncore.transform.algebra import effort
from nncore.transform.intervals import Interval

KEPT = "kept"
_LEAST_KEPT_EFFORT, _TABLE_EFFORT = 10, 6


@dataclass(frozen=True)
class Strided:
    """A tensor, as the loops walk it. The `offsets` are arguments that are added to each element's place."""

    name: str
    strides: tuple[int, ...]
    offsets: tuple[Scalar, ...] = ()


@dataclass(frozen=True)
class RowSweep:
    """One pass over a row. It combines each `term` into the argument `total` by `how`, or else stores it in `out`."""

    term: Scalar
    how: str = ""
    total: Scalar | None = None
    keeps: dict[Scalar, Scalar] = field(default_factory=dict)
    """Arguments that it first computes, and leaves in scratch for later sweeps."""


class RowProblem:
    """The last `row_rank` of the loops in `sizes` walk one row. Without any, there is a single sweep, over all."""

    def __init__(self, layer: Layer, context: Context) -> None:
        self.layer = layer
        reduction = next((node for node in layer.nodes if isinstance(node.op, Reduce)), None)
        self._shape = (reduction.inputs[0] if reduction else layer.output).type.fixed
        self._axes = reduction.op.axes if reduction else ()
        self.tensors: dict[Scalar, Strided] = {}
        self.facts: dict[Scalar, Interval] = {}
        self.constants: dict[str, Array] = {}
        self.sweeps: list[RowSweep] = []
        self._count, self._context = 0, context
        self._elements: dict[Value, Scalar] = {}
        self._kept: dict[Scalar, Scalar] = {}
        self._reused = self._in_several_sweeps()
        for node in layer.nodes:
            self._elements[node.output] = self._computed(node)
        result = self._elements[layer.output]
        self._sweep(result if reduction else self._tabulated(result))
        self.out = Strided("out", dense_strides(layer.output.type.fixed))
        self._join_axes()

    @property
    def row_size(self) -> int:
        return math.prod(self.sizes[len(self.sizes) - self.row_rank :])

    def margins(self, disorder: int) -> dict[int, int]:
        """For code that writes at most so many results out of order. Only between types that C lets alias."""
        layer, out = self.layer, self.layer.output.type
        if isinstance(layer.op, Pool):
            return {0: row_major_margin(layer)} if not disorder and layer.inputs[0].dtype == out.dtype else {}
        gathered = {tensor.name for tensor in self.tensors.values() if tensor.offsets}
        return {
            slot: max(out.nbytes - x.type.nbytes, 0) + disorder * out.dtype.itemsize
            for slot, x in enumerate(layer.inputs)
            if self.in_order and not isinstance(layer.op, View) and x.type.size == math.prod(self.sizes)
            if f"in{layer.inputs.index(x)}" not in gathered
            if x.dtype == out.dtype or 1 in (x.dtype.itemsize, out.dtype.itemsize)
        }

    def _argument(self, dtype: DType, tensor: Strided | None = None) -> Scalar:
        self._count += 1
        part = argument(self._count, dtype)
        self.tensors |= {part: tensor} if tensor else {}
        return part

    def _element(self, x: Value) -> Scalar:
        if x not in self._elements:
            part = self._argument(x.dtype, Strided(f"in{self.layer.inputs.index(x)}", dense_strides(x.type.fixed)))
            array = constant_of(x)
            ends = self._context.ranges(x) if array is None else (array, array)
            if ends and (is_integer(x.dtype) or (x.dtype.kind == "f" and np.isfinite(ends[0]).all())):
                self.facts[part] = Interval.of(np.min(ends[0]), np.max(ends[1]))
            self._elements[x] = part
        return self._elements[x]

    def _computed(self, node: Node) -> Scalar:
        if isinstance(node.op, Gather):
            return self._gathered(node)
        if isinstance(node.op, View):
            strides, picks = row_major_strides(node.inputs[0].type.fixed), node.op.picks
            start = sum(pick.start * strides[pick.source] for pick in picks)
            steps = tuple(pick.step * strides[pick.source] * (pick.size > 1) for pick in picks)
            return self._argument(node.output.dtype, Strided(f"in0 + {start}" if start else "in0", steps))
        if isinstance(node.op, Pool):
            return self._pooled(node)
        if isinstance(node.op, Map):
            element = node.op.expression.substitute([self._element(x) for x in node.inputs])
            if node not in self._reused or sum(map(effort, node.op.expression.walk())) < _LEAST_KEPT_EFFORT:
                return element
            row = [size if axis in self._axes else 1 for axis, size in enumerate(self._shape)]
            kept = self._argument(element.dtype, Strided(f"{KEPT}{self._count}", dense_strides(row)))
            self._kept[kept] = element
            return kept
        dtype = node.output.dtype
        total = self._argument(I32 if dtype in (I8, U8, I16, U16) else dtype)
        self._sweep(self._element(node.inputs[0]).cast(dtype).cast(total.dtype), node.op.how, total)
        return total.cast(dtype)

    def _pooled(self, node: Node) -> Scalar:
        """A small window without padding is a map of its taps."""
        x, windows, dtype = node.inputs[0], node.op.windows, node.output.dtype
        axes = list(zip(windows, row_major_strides(x.type.fixed), node.output.type.fixed, strict=True))
        steps = tuple(window.stride * stride * (count > 1) for window, stride, count in axes)
        offsets = itertools.product(*(range(0, w.reach * stride, w.dilation * stride) for w, stride, _ in axes))
        taps = [self._argument(x.dtype, Strided(f"in0 + {sum(each)}", steps)).cast(dtype) for each in offsets]
        wide = [tap.cast(I32) if dtype in (I8, U8, I16, U16) else tap for tap in taps]
        return functools.reduce(functools.partial(apply, node.op.how), wide).cast(dtype)

    def _sweep(self, term: Scalar, how: str = "", total: Scalar | None = None) -> None:
        needed = set(term.arguments)
        for kept in reversed(self._kept):
            needed |= self._kept[kept].arguments if kept in needed else set()
        keeps = {kept: self._kept.pop(kept) for kept in list(self._kept) if kept in needed}
        self.sweeps.append(RowSweep(term, how, total, keeps))

    def _tabulated(self, result: Scalar) -> Scalar:
        """A long function of one byte and of constants for each channel is a table for each channel."""
        arrays = {self._elements.get(x): constant_of(x) for x in self.layer.inputs}
        varying = [part for part in result.arguments if arrays.get(part) is None]
        known = {part: array for part, array in arrays.items() if part in result.arguments and array is not None}
        if len(varying) != 1 or varying[0].dtype not in (I8, U8) or not known:
            return result
        shape = np.broadcast_shapes(*(array.shape for array in known.values()))
        saving = math.prod(self._shape) * (sum(map(effort, result.walk())) - _TABLE_EFFORT)
        if saving <= 256 * math.prod(shape) * result.dtype.itemsize * BYTE_PRICE[self._context.goal]:
            return result
        operands = {part.detail: array[..., None] for part, array in known.items() if part}
        operands[varying[0].detail] = np.arange(256, dtype=U8).view(varying[0].dtype)
        table = result.evaluate(*(operands.get(number, np.empty(0)) for number in range(self._count + 1)))
        self.constants["starts"] = 256 * np.arange(math.prod(shape), dtype=I32)
        start = self._argument(I32, Strided("starts", dense_strides(shape)))
        self.facts[start] = Interval.of(0, table.size - 256)
        return (varying[0].bitcast(U8).cast(I32) + start).lookup(np.ascontiguousarray(table).ravel())

    def _in_several_sweeps(self) -> set[Node]:
        """The maps of whole rows that more than one sweep needs."""
        nodes, counts = self.layer.nodes, Counter[Node]()
        for end in {nodes[-1], *(node for node in nodes if isinstance(node.op, Reduce))}:
            needed = {end}
            for node in reversed(nodes):
                if node in needed and (node is end or not isinstance(node.op, Reduce)):
                    needed |= {x.producer for x in node.inputs if x.producer}
            counts.update(needed)
        return {node for node in nodes if counts[node] > 1 and node.output.type.fixed == self._shape}

    def _gathered(self, node: Node) -> Scalar:
        source, positions, axis = self._element(node.inputs[0]), constant_positions(node), node.op.axis
        assert positions is not None
        tensor, name = self.tensors[source], f"offsets{len(self.constants)}"
        offsets = positions * tensor.strides[axis]
        offsets = offsets.astype(next(each for each in (U8, U16, I32) if offsets.max() <= limits(each)[1]))
        known = next((key for key, array in self.constants.items() if np.array_equal(array, offsets)), name)
        table = Strided(known, dense_strides(offsets.shape))
        self.constants.setdefault(known, offsets)
        offset = next((key for key, each in self.tensors.items() if each == table), None)
        offset = offset or self._argument(offsets.dtype, table)
        strides = tuple(stride * (each != axis) for each, stride in enumerate(tensor.strides))
        part = self._argument(source.dtype, Strided(tensor.name, strides, (*tensor.offsets, offset)))
        self.facts |= {part: self.facts[source]} if source in self.facts else {}
        return part

    def _join_axes(self) -> None:
        """Reduced axes go last. Neighbours become one loop where every tensor walks them as one."""
        order = sorted((axis for axis, size in enumerate(self._shape) if size > 1), key=self._axes.__contains__)
        walks = [tensor.strides for tensor in (self.out, *self.tensors.values())]
        loops: dict[int, int] = {}
        for before, axis in zip([-1, *order], order, strict=False):
            size = self._shape[axis]
            alike = before >= 0 and (before in self._axes) == (axis in self._axes)
            loops[axis] = size * (loops.pop(before) if alike and all(x[before] == x[axis] * size for x in walks) else 1)
        self.sizes, self.in_order = tuple(loops.values()), order == sorted(order)
        self.row_rank = sum(axis in self._axes for axis in loops)

        def joined(tensor: Strided) -> Strided:
            return replace(tensor, strides=tuple(tensor.strides[axis] for axis in loops))

        self.out, self.tensors = joined(self.out), {part: joined(tensor) for part, tensor in self.tensors.items()}

"""Gathers and scatters."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nncore.errors import ModelError
from nncore.formats.onnx.arguments import choose
from nncore.formats.onnx.registry import operator
from nncore.formats.shared import nd_indexing
from nncore.formats.shared.axes import along, positions_along, reverse_prefixes
from nncore.ir import Value
from nncore.ir.types import I64, arithmetic_type, is_float
from nncore.ops import Builder, Pick
from nncore.ops.builder import axis_of
from nncore.ops.reductions import How

_MOST_RUNS = 8
_REDUCTIONS: dict[str, How | None] = {"none": None, "add": "add", "mul": "mul", "max": "max", "min": "min"}


@operator("Gather")
def gather(b: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    known = b.known(indices)
    if known is None or known.dtype == object:
        return b.take(x, indices, axis)
    if known.ndim == 2 and known.size and known.min() >= 0:
        # An exported `unfold` has a few long runs, each of which is a view.
        across = int(known.shape[1] < known.shape[0])
        runs = known.T if across else known
        if len(runs) <= _MOST_RUNS < runs.shape[1] and not np.diff(runs, 2).any():
            return b.stack([b.take(x, b.constant(run), axis) for run in runs], axis_of(axis, x.rank) + across)
    return b.take(x, b.constant(known), axis)


@operator("GatherElements")
def gather_elements(b: Builder, x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = axis_of(axis, x.rank)
    sizes = enumerate(zip(x.shape, indices.shape, strict=True))
    return b.gather(b.view(x, [Pick(each, old if each == axis else new) for each, (old, new) in sizes]), indices, axis)


@operator("GatherND")
def gather_nd(b: Builder, x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return nd_indexing.gather_nd(b, x, indices, batch_dims)


def _reduced(b: Builder, scatter: Callable[..., Value], x: Value, updates: Value, reduction: str) -> Value:
    if reduction != "mean":
        return scatter(x, updates, choose("reduction", reduction, _REDUCTIONS))
    wide = arithmetic_type(x.dtype) if is_float(x.dtype) else I64
    totals = scatter(b.cast(x, wide), b.cast(updates, wide), "add")
    counts = scatter(b.full(x.shape, 1, wide), b.full(updates.shape, 1, wide), "add")
    return b.cast(b.apply("div" if is_float(wide) else "floor_div", totals, counts), x.dtype)


@operator("Scatter", "ScatterElements")
def scatter_elements(
    b: Builder, x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none"
) -> Value:
    axis = axis_of(axis, x.rank)

    def scatter(x: Value, updates: Value, how: How | None) -> Value:
        """The updates may cover only a corner of the other axes."""
        for other, (size, covered) in enumerate(zip(x.shape, updates.shape, strict=True)):
            if other != axis and isinstance(size - covered, int) and size != covered:
                corner, rest = b.split(x, other, [covered, size - covered])
                return b.concat([scatter(corner, updates, how), rest], other)
        return b.scatter(x, indices, updates, axis, how)

    return _reduced(b, scatter, x, updates, reduction)


@operator("ScatterND")
def scatter_nd(b: Builder, x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    return _reduced(
        b, lambda x, updates, how: nd_indexing.scatter_nd(b, x, indices, updates, how), x, updates, reduction
    )


@operator("TensorScatter")
def tensor_scatter(
    b: Builder, cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    places = positions_along(b, update.shape[axis], axis, cache.rank, I64)
    if starts is not None:
        places = b.apply("add", places, along(b, starts, 0, cache.rank))
    if choose("mode", mode, {"linear": False, "circular": True}):
        places = b.apply("mod", places, b.sizes([cache.shape[axis]]))
    return b.scatter(cache, places, update, axis)


@operator("ReverseSequence")
def reverse_sequence(b: Builder, x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    if {batch_axis, time_axis} != {0, 1}:
        raise ModelError("the batch and time axes must be 0 and 1, in either order")
    return reverse_prefixes(b, x, lengths, batch_axis, time_axis)

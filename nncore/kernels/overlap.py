"""How far an output may reach into the input that it is made from."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from nncore.ir import Array, Type
from nncore.ir.access import WHOLE
from nncore.ops import Op
from nncore.target import Layer


def _needed_from(layer: Layer) -> Array:
    """For each output pixel (all of the last axis): the lowest byte of operand 0 that it or a later one reads."""
    return _lowest_reads(layer.op, layer.node.input_types, layer.output.type.fixed)


@lru_cache(maxsize=16)
def _lowest_reads(op: Op, operands: tuple[Type, ...], shape: tuple[int, ...]) -> Array:
    access, operand = op.access(*operands), operands[0]
    assert access is not None
    positions = np.indices(shape[:-1], sparse=True)
    counters = {
        each: position // int(step) % int(each.size)
        for index, position in zip(access.write.index, positions, strict=False)
        for each, step in index.terms
    }
    lowest = np.zeros(shape[:-1], np.int64)
    for index, size in zip(access.reads[0].index, operand.fixed, strict=True):
        element: int | Array = 0
        if index is not WHOLE:
            element = int(index.offset)
            for each, step in index.terms:
                element = element + (
                    counters[each] * int(step) if each in counters else min(0, int(step * (each.size - 1)))
                )
        lowest = lowest * size + np.clip(element, 0, size - 1)
    return np.minimum.accumulate(lowest.ravel()[::-1] * operand.dtype.itemsize)[::-1]


def row_major_margin(layer: Layer, pixels: int = 1) -> int:
    """For a kernel that finishes its output in row-major order, up to `pixels` at a time and those in any order."""
    needed_from = _needed_from(layer)
    count = len(needed_from)
    written = np.minimum(np.arange(count) + pixels, count)
    return max(0, int((written * (layer.output.type.nbytes // count) - needed_from).max()))


def margin_in_steps(layer: Layer, images: int, written: Array, read: Array) -> int:
    """For a kernel that has written up to `written[i]` pixels of an image when it reads for those from `read[i]` on."""
    needed_from = _needed_from(layer)
    earlier = np.arange(images)[:, None] * (len(needed_from) // images)
    pixel_bytes = layer.output.type.nbytes // len(needed_from)
    return max(0, int(((earlier + written) * pixel_bytes - needed_from[earlier + read]).max()))


def in_place_margins(layer: Layer, slots: Sequence[int], disorder: int = 0) -> dict[int, int]:
    """Among operands that are read element by element, those that the output may replace.

    The output may start anywhere from its margin on down, so the margin covers the `disorder`: the longest run of
    results that the kernel does not write in order.
    """
    result = layer.output.type
    return {
        slot: disorder * result.dtype.itemsize
        for slot in slots
        if layer.inputs[slot].type.size == result.size and layer.inputs[slot].dtype.itemsize == result.dtype.itemsize
    }

"""Pools over volumes, and the other operators that slide a window."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from nncore.errors import Unsupported
from nncore.formats.tflite.node import TfliteNode, TfliteTensor, flex_operator, require
from nncore.ir import Dim, Value
from nncore.ops import Builder, Pick, Window
from nncore.ops.reductions import neutral

_SPARE_TAPS, _OPEN_SIZE = 64, 4096
"""A window of twice its axis sees all of it from every place. An open axis counts as the second of these."""


def _windows(node: TfliteNode, x: TfliteTensor, sizes: Sequence[Dim]) -> list[Window]:
    """One for every axis, as the attributes are, so that any order of the axes serves."""
    options = node.custom
    dilations = options.get("rates", [1] * x.rank)
    require(len(sizes) == x.rank, f"a window of {list(sizes)} does not fit {x.value.type}")
    for taps, size in zip(sizes, x.shape, strict=True):
        if isinstance(taps, int) and taps > (most := 2 * (size if isinstance(size, int) else _OPEN_SIZE) + _SPARE_TAPS):
            raise Unsupported(f"its window has {taps:,} taps on an axis of {size}, and the limit is {most:,}")
    windows = [Window(*each) for each in zip(sizes, options["strides"], dilations, strict=True)]
    if options["padding"] not in ("SAME", "VALID"):
        raise Unsupported(f"its padding is {options['padding']!r}; pad in a layer of its own")
    if options["padding"] == "VALID":
        return windows
    return [each if each == Window() else each.same(size) for each, size in zip(windows, x.shape, strict=True)]


def _taps(b: Builder, x: Value, windows: Sequence[Window], fill: float) -> list[Value]:
    """What each tap sees at every position, in row-major order."""
    counts = [window.positions(size) for window, size in zip(windows, x.shape, strict=True)]
    padded = b.pad(x, [(window.before, window.after) for window in windows], fill)
    picks = [
        [Pick(axis, counts[axis], tap * window.dilation, window.stride) for tap in range(int(window.size))]
        for axis, window in enumerate(windows)
    ]
    return [b.view(padded, each) for each in itertools.product(*picks)]


@flex_operator("MaxPool", "MaxPool3D")
def max_pool(node: TfliteNode, x: TfliteTensor) -> Value:
    return node.b.pool("max", x.value, _windows(node, x, node.custom["ksize"]))


@flex_operator("AvgPool", "AvgPool3D", types="float")
def average_pool(node: TfliteNode, x: TfliteTensor) -> Value:
    """Padding does not count."""
    b, windows = node.b, _windows(node, x, node.custom["ksize"])
    padded = [window.before != 0 or window.after != 0 for window in windows]
    sizes = [size if pads else window.reach for size, window, pads in zip(x.shape, windows, padded, strict=True)]
    counts = b.pool("add", b.full(sizes, 1, x.dtype), windows)
    return b.apply("div", b.pool("add", x.value, windows), counts)


@flex_operator("ExtractImagePatches")
def patches(node: TfliteNode, x: TfliteTensor) -> Value:
    return node.b.concat(_taps(node.b, x.value, _windows(node, x, node.custom["ksizes"]), 0), -1)


@flex_operator("Dilation2D", types="float")
def dilation(node: TfliteNode, x: TfliteTensor, element: TfliteTensor) -> Value:
    """Morphology's dilation: the greatest sum of a tap and its entry in the structuring element."""
    b, windows = node.b, _windows(node, x, [1, *element.shape[:2], 1])
    seen = b.stack(_taps(b, x.value, windows, neutral("max", x.dtype)), -2)
    return b.reduce("max", b.apply("add", seen, b.reshape(element.value, seen.shape[-2:])), [-2], keep=False)

"""Makes a model take a camera's bytes in place of its image input.

An integer input is one pass over the bytes away. A float image would take four times their room, so its first
convolution runs on a band of rows at a time, and converts only those.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from nncore.errors import UsageError
from nncore.ir import Array, Graph, Node, Origin, Port, Type, Value
from nncore.ir.types import I32, U8, U16, arithmetic_type, is_float
from nncore.ops import Builder, Conv, Map, Scalar, constant_of
from nncore.ops.scalar import select
from nncore.transform.images import ImageLayout, values_of_bytes
from nncore.transform.stages import optimize
from nncore.user.ports import input_ports

_ORIGIN = Origin("pixels", "camera")
_MOST_BAND_ROWS = 8
_LUMA = 19595, 38470, 7471
"""ITU-R BT.601's weights of red, green and blue, in 65536ths."""
_SHIFTS_565, _WIDTHS_565 = np.array([11, 5, 0], U16), np.array([5, 6, 5], U16)

Conversion: TypeAlias = Callable[[Builder, Value], Value]
"""From some rows of a camera's frame to those rows of a tensor `[1, rows, width, channels]`."""


@dataclass(frozen=True)
class Camera:
    """A frame is `[1, height, width, bytes]`, or `[1, height, width]` of packed 16-bit words."""

    channels: int
    is_packed: bool = False
    is_swapped: bool = False
    """Each word has its high byte first."""

    def frame(self, height: int, width: int) -> Type:
        return Type.of(U16, [1, height, width]) if self.is_packed else Type.of(U8, [1, height, width, self.channels])

    def encode(self, pixels: Array) -> Array:
        """What the camera would give for bytes `[height, width, channels]`."""
        if not self.is_packed:
            return pixels
        words = ((pixels >> (8 - _WIDTHS_565)) << _SHIFTS_565).sum(-1, U16)
        return words.byteswap() if self.is_swapped else words

    def decode(self, b: Builder, frame: Value) -> Value:
        """A short field's top bits repeat below it, so that white is 255."""

        def channel(word: Scalar, shift: Scalar, width: Scalar) -> Scalar:
            word = (word << 8) | (word >> 8) if self.is_swapped else word
            top = ((word >> shift) << (8 - width)) & 255
            return (top | (top >> width)).cast(U8)

        return b.map(channel, b.unsqueeze(frame, -1), _SHIFTS_565, _WIDTHS_565) if self.is_packed else frame


CAMERAS = {"rgb888": Camera(3), "rgb565": Camera(3, True), "rgb565be": Camera(3, True, True), "gray": Camera(1)}


def take_pixels(graph: Graph, pixels: str, mean: Sequence[float] = (), std: Sequence[float] = ()) -> Graph:
    """A copy of a graph with nothing open. The model's image is `(byte / 255 - mean) / std`."""
    ports = list(input_ports(graph))
    position, layout = _image_input(graph, ports)
    camera, image = CAMERAS[pixels], graph.inputs[position].type
    conversion = partial(_conversion, camera, layout.channels, ports[position], image, mean, std)
    inner = _with_channels_last(graph, position, layout)
    inner = optimize(inner) if is_float(image.dtype) else inner

    b = Builder(origin=_ORIGIN)
    frame_type = camera.frame(int(layout.height), int(layout.width))
    inputs = [b.graph.add_input(frame_type if x.index == position else x.type, x.name) for x in graph.inputs]
    frame = inputs[position]
    whole = inputs[position] = conversion(divides=True)(b, frame)
    b.finish(*b.graph.inline(inner, inputs))
    if is_float(image.dtype):
        _convolve_in_bands(whole, frame, conversion(divides=False))
        b.graph.remove_unused()
    ports[position] = Port(ports[position].name, pixels=pixels)
    b.graph.interface = replace(graph.interface, inputs=tuple(ports), reload=None)
    return b.graph


def _image_input(graph: Graph, ports: Sequence[Port]) -> tuple[int, ImageLayout]:
    found, errors = [], []
    for x, port in zip(graph.inputs, ports, strict=True):
        try:
            found.append((x.index, ImageLayout.of(port, x.type)))
        except UsageError as error:
            errors.append(str(error))
    if len(found) != 1:
        cause = "; ".join(errors) if errors and not found else f"the model has {len(found)}"
        raise UsageError(f"--pixels needs one input that is an image, but {cause}")
    return found[0]


def _with_channels_last(graph: Graph, position: int, layout: ImageLayout) -> Graph:
    b, old = Builder(origin=_ORIGIN), graph.inputs[position]
    new = Type.of(old.dtype, [1, layout.height, layout.width, layout.channels])
    inputs = [b.graph.add_input(new if x is old else x.type, x.name) for x in graph.inputs]
    image = b.move_axis(inputs[position], 3, 1) if layout.channels_first else inputs[position]
    inputs[position] = b.reshape(image, old.shape)
    return b.finish(*b.graph.inline(graph, inputs))


def _conversion(
    camera: Camera, channels: int, port: Port, image: Type, mean: Sequence[float], std: Sequence[float], divides: bool
) -> Conversion:
    """Unless it `divides`, a float may differ in its last place. That could move a value that is then quantised."""
    values, wide = values_of_bytes(port, image, channels, mean, std), arithmetic_type(image.dtype)
    values = values[:1] if np.all(values == values[0]) else values

    def luma(*colours: Scalar) -> Scalar:
        red, green, blue = (colour.cast(I32) * weight for colour, weight in zip(colours, _LUMA, strict=True))
        return ((red + green + blue + 2**15) >> 16).cast(U8)

    def convert(b: Builder, frame: Value) -> Value:
        x = camera.decode(b, frame)
        if camera.channels > channels:
            x = b.map(luma, *b.split(x, -1, [1, 1, 1]))
        if is_float(image.dtype) and divides:
            line = np.array(mean or [0], wide), np.array(std or [1], wide)
            x = b.map(lambda byte, mean, std: ((byte.cast(wide) / 255 - mean) / std).cast(image.dtype), x, *line)
        elif is_float(image.dtype):
            slopes, offsets = 1 / (255 * np.array(std or [1])), -np.array(mean or [0]) / np.array(std or [1])
            line = slopes.astype(wide), offsets.astype(wide)
            x = b.map(lambda byte, slope, offset: (byte.cast(wide) * slope + offset).cast(image.dtype), x, *line)
        elif np.all(np.diff(values.astype(int)) == 1):
            x = b.map(lambda byte, start: (byte.cast(I32) + start).cast(image.dtype), x, values[:, 0].astype(I32))
        else:
            starts = np.arange(len(values), dtype=I32) * 256
            x = b.map(lambda byte, start: (byte.cast(I32) + start).lookup(values.ravel()), x, starts)
        return b.broadcast(x, [*x.shape[:-1], channels])

    return convert


def _is_by_channel(node: Node, x: Value) -> bool:
    """Whether it maps `x` with constants that are the same for every pixel."""
    if not isinstance(node.op, Map) or node.output.shape != x.shape:
        return False
    others = [each for each in node.inputs if each is not x]
    return all(constant_of(each) is not None and each.type.size == each.shape[-1] for each in others)


def _replayed(b: Builder, node: Node, old: Value, new: Value) -> Value:
    origin, b.origin = b.origin, node.origin
    result = b.add(node.op, *(new if each is old else each for each in node.inputs))
    b.origin = origin
    return result


def _convolve_in_bands(image: Value, frame: Value, convert: Conversion) -> None:
    """Replaces each convolution that reads `image`, or what the model's own normalisation makes of it."""
    for node, slot in image.uses:
        if isinstance(node.op, Conv) and slot == 0 and constant_of(node.inputs[1]) is not None:
            _band(node, frame, convert)
        elif node is not image.graph.sink and _is_by_channel(node, image):

            def further(b: Builder, rows: Value, node: Node = node) -> Value:
                return _replayed(b, node, image, convert(b, rows))

            _convolve_in_bands(node.output, frame, further)


def _band(conv: Node, frame: Value, convert: Conversion) -> None:
    down, across = conv.op.windows
    height, new_height = int(frame.shape[1]), int(conv.output.shape[1])
    most = min(_MOST_BAND_ROWS, max(new_height // _MOST_BAND_ROWS, 1))
    rows = max(count for count in range(1, most + 1) if new_height % count == 0)
    if rows == new_height:
        return
    epilogue = conv.output.sole_user
    last = epilogue if epilogue and _is_by_channel(epilogue, conv.output) else conv
    starts = np.arange(0, new_height, rows, dtype=I32) * down.stride - down.before
    op = replace(conv.op, windows=(down._replace(before=0, after=0), across))

    def one_band(b: Builder, start: Value) -> list[Value]:
        places = b.apply("add", start, b.iota((rows - 1) * down.stride + down.reach, I32))
        x = convert(b, b.take(frame, b.map(lambda place: place.clamp(0, height - 1), places), 1))
        if down.before or down.after:
            inside = b.map(lambda place: (place >= 0) & (place < height), b.unsqueeze(places, 1, 2))
            x = b.map(lambda inside, x: select(inside, x, conv.op.x_zero), inside, x)
        total = b.add(op, x, conv.inputs[1])
        return [total if last is conv else _replayed(b, last, conv.output, total)]

    b = Builder(conv.graph, before=last, origin=conv.origin)
    (bands,) = b.repeat(one_band, len(starts), [], [b.constant(starts)])
    last.output.replace_uses(b.reshape(bands, last.output.shape))

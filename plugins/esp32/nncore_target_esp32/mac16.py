"""Convolutions and matrix products on MAC16, which multiplies, adds and loads in one cycle.

It has one accumulator, and takes 16-bit operands from memory. So a block's inputs are widened into scratch, and then
each channel's weights in turn, which costs little beside the products of all the block's pixels. A lone pixel is
multiplied *directly*, by weights that are widened in registers.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from nncore import api
from nncore_target_esp32.timing import ACCHI, ACCLO
from nncore_target_esp32.xtensa import Lx6

_I8, _U8, _I16, _I32 = map(np.dtype, ("int8", "uint8", "int16", "int32"))
_STEP = 4
"""The elements of a word of bytes. Widened, they come in the order `_ORDER`."""
_ORDER = [0, 2, 1, 3]
_LOW_BYTES, _SIGNS = 0x00FF00FF, 0x80008000
_MOST_GAIN = 7
"""The weights are widened with the epilogue's gain, and may need 9 bits before it."""
_LEAST_PIXELS, _LEAST_DEPTH, _LEAST_COLUMNS = 4, 16, 8
"""With fewer, the register kernels are faster."""
_PREFETCH = 2
"""Words of each operand that are loaded before they are needed."""


@dataclass(frozen=True)
class _Shape:
    steps: int
    columns: int
    stride: int
    """Elements from one pixel's results to the next's."""
    pixels: int
    together: int
    """The pixels that share one pass of the epilogue."""
    least_weight: int
    epilogue: api.RegisterEpilogue


class Mac16Dense(api.Microkernel):
    gathers, narrowest = True, 1

    def __init__(self, writer: api.Writer, layer: api.Layer, context: api.Context) -> None:
        self.writer, self.flash = writer, context.target.chip.flash
        self.problem = problem = api.Contraction.of_integers(layer, context)
        self.inputs = inputs = api.Inputs.of(problem, "band" if problem.geometry.padded else "in place")
        pixels, run = problem.geometry.pixels, inputs.reads.run
        self.direct = pixels < _LEAST_PIXELS
        if problem.depth < _LEAST_DEPTH or run < _STEP or (problem.columns < _LEAST_COLUMNS and not self.direct):
            raise api.Unfit("too few products share each input or weight to repay widening them")
        low, high = problem.matrix.min(initial=0), problem.matrix.max(initial=0)
        self.least_weight = -128 if self.direct else int(low)
        if problem.w.has_nibbles or not self.least_weight <= low <= high <= self.least_weight + 255:
            raise api.Unfit("the weights are not bytes")
        self.fitted = api.epilogue_for(layer, problem, Lx6, 8 if self.direct else _MOST_GAIN)
        if self.fitted.epilogue.is_plain:
            raise api.Unfit("it does not end in a requantisation")
        self.starts = [*range(0, run - _STEP, _STEP), run - _STEP]
        """Of a run's steps. The last may overlap the one before."""
        shapes = [self._shape(block) for block in ([1] if self.direct else range(_LEAST_PIXELS, min(pixels, 48) + 1))]
        self.shape = api.cheapest(shapes, lambda shape: self._cost(shape, context))
        band = inputs.band_for(self.shape.pixels, 1024)
        self.blocking = api.Blocking(inputs, problem.columns, problem.columns, self.shape.pixels, band, last="overlaps")
        self.variant = ("direct" if self.direct else f"{self.shape.pixels} pixels") + f", {self.fitted.epilogue.name}"

    def _shape(self, pixels: int) -> _Shape:
        problem, steps = self.problem, self.inputs.reads.runs * len(self.starts)
        together = next(count for count in (4, 3, 2, 1) if pixels % count == 0)
        return _Shape(
            steps, problem.columns, problem.outputs, pixels, together, self.least_weight, self.fitted.epilogue
        )

    def _cost(self, shape: _Shape, context: api.Context) -> float:
        problem, depth = self.problem, _STEP * shape.steps
        cores = context.target.cores if shape.pixels < problem.geometry.pixels else 1
        blocks = problem.geometry.images * -(-problem.geometry.pixels // (shape.pixels * cores)) * cores
        cycles = problem.outputs * (3 * depth + 30 + shape.pixels * (depth + 11 + 12 / shape.together))
        waits = context.target.chip.flash.read_waits(problem.outputs * (depth + 12), blocks)
        return (blocks * cycles + waits) * api.scratch_factor(2 * depth * (shape.pixels + 1), context)

    def panel_cycles(self) -> float:
        function, width = _multiply_directly if self.direct else _multiply, self.blocking.width
        return function(replace(self.shape, columns=width)).cycles + self.flash.read_waits(width * self.problem.depth)

    def start(self) -> None:
        problem, shape, writer, fitted = self.problem, self.shape, self.writer, self.fitted
        reads, depth = self.inputs.reads, _STEP * shape.steps
        in_run = np.add.outer(self.starts, np.arange(_STEP))
        in_run[-1, : -reads.run % _STEP] = -1
        by_step = np.where(in_run < 0, -1, in_run + reads.run * np.arange(reads.runs)[:, None, None]).reshape(-1, _STEP)
        gathered = by_step if problem.x.dtype == _I16 else by_step[:, _ORDER]
        places = np.roll(gathered, 0 if self.direct else 1)[:, _ORDER].ravel()
        bias, rows = fitted.numbers(problem, problem.x.zero + 128 * (problem.x.dtype == _I8))
        packing = api.Packing(_U8, 1, depth, head_words=1, tail_words=rows.shape[1])
        offset = 0 if self.direct else -shape.least_weight
        packed = packing.pack(
            problem.matrix.astype(_I32) + offset, problem.groups, places, [bias[:, None]], [rows], offset
        )
        self.panels = api.Panels(writer, packing, packed, problem.columns, "in place")
        self.wide_inputs = writer.scratch("wide_inputs", _I16, depth * shape.pixels + 2 * _PREFETCH)
        if not self.direct:
            self.wide_weights = writer.scratch("wide_weights", _I16, depth + 2 * _PREFETCH)

    def gather(self, block: api.PixelBlock) -> None:
        inputs, depth = self.inputs, _STEP * self.shape.steps
        evenly = len(inputs.pixel_axes) == 1
        pixels = (self.shape.pixels, inputs.pixel_step) if evenly else (1, 0)
        function = _gather(inputs.dtype, (pixels, *inputs.reads.taps), inputs.reads.run)
        with self.writer.loop("i", 0, self.shape.pixels // pixels[0]) as index:
            self.writer.call(function.helper, self.wide_inputs + index * depth, block.window(block.start + index))

    def multiply(self, block: api.PixelBlock, column: api.Int, count: int) -> None:
        problem, epilogue = self.problem, self.fitted.epilogue
        out = api.Pointer("out", epilogue.dtype) + (
            block.row * problem.outputs + block.group * problem.columns + column
        )
        weights, shape = self.panels.at(block.group, column, count), replace(self.shape, columns=count)
        if self.direct:
            self.writer.call(_multiply_directly(shape).helper, self.wide_inputs, weights, out)
        else:
            self.writer.call(_multiply(shape).helper, self.wide_inputs, weights, self.wide_weights, out)


def generate(layer: api.Layer, context: api.Context) -> api.Code:
    writer = api.Writer(context.target.isa)
    return api.drive(writer, layer, context, Mac16Dense(writer, layer, context))


def _widen(
    asm: Lx6,
    source: str,
    target: str,
    words: int,
    mask: str,
    gain: int,
    before: str = "",
    after: Sequence[tuple[api.Operation, str]] = (),
) -> None:
    """Words of bytes become halves that are shifted left by `gain`. The sign flips `before`, if that is a register."""
    for turns, count in (words // 2, 2), (words % 2, 1):
        for _ in asm.times(turns, held=False):
            with asm.borrow(2 * count) as halves:
                asm.load_words((source, halves[::2]))
                for even, odd in zip(halves[::2], halves[1::2], strict=True):
                    if before:
                        asm.compute("xor", even, even, before)
                    asm.compute("shr", odd, even, 8 - gain)
                    asm.compute("shl", even, even, gain)
                    for half in even, odd:
                        for operation, operand in ("and", mask), *after:
                            asm.compute(operation, half, half, operand)
                        asm.store(half, target, 0, _I32)
                        asm.advance(target, 4)


@cache
def _gather(dtype: api.DType, loops: tuple[tuple[int, int], ...], run: int) -> api.Function:
    """Bytes become unsigned."""
    asm = Lx6(2)
    target, source = asm.given
    mask, signs = asm.take(2)
    if dtype != _I16:
        asm.move(mask, _LOW_BYTES)
    if dtype == _I8:
        asm.move(signs, 0x80808080)

    def steps(count: int) -> None:
        if dtype != _I16:
            _widen(asm, source, target, count, mask, 0, signs * (dtype == _I8))
            return
        for _ in asm.times(count, held=False):
            with asm.borrow(2) as words:
                asm.load_words((source, words))
                for word in words:
                    asm.store(word, target, 0, _I32)
                    asm.advance(target, 4)

    def nest(level: int) -> None:
        if level == len(loops):
            steps(run // _STEP)
            asm.advance(source, -(-run % _STEP) * dtype.itemsize)
            steps(run % _STEP > 0)
            asm.advance(source, -run * dtype.itemsize)
            return
        count, stride = loops[level]
        for _ in asm.times(count, held=level < 4):
            nest(level + 1)
            asm.advance(source, stride * dtype.itemsize)
        asm.advance(source, -count * stride * dtype.itemsize)

    nest(0)
    return asm.function("widen", f"Runs of {run} {dtype} inputs, to 16 bits.", ["int16_t *wide", "const void *inputs"])


@cache
def _multiply(shape: _Shape) -> api.Function:
    asm = Lx6(4)
    x, stream, w, out = asm.given
    epilogue, (bias,) = shape.epilogue, asm.take(1)
    step_bytes, result_bytes = 2 * _STEP, epilogue.dtype.itemsize
    for _ in asm.times(shape.columns, held=False):
        asm.load_words((stream, [bias]))
        _widen_weights(asm, shape, stream, w)
        for pointer, registers in (x, ("m0", "m1")), (w, ("m2", "m3")):
            asm.settle(pointer, 4)  # `ldinc` steps before it loads
            for register in registers:
                asm.write("ldinc", register, pointer)
        for _ in asm.times(shape.pixels // shape.together, held=False):
            with asm.borrow(shape.together) as sums:
                for total in sums:
                    asm.write("wsr", bias, ACCLO)
                    _dot(asm, x, w, shape.steps)
                    asm.compute("sub", w, w, step_bytes * shape.steps)
                    asm.write("rsr", total, ACCLO)
                epilogue.emit(asm, [sums], stream, out, shape.stride)
            asm.advance(stream, -4 * epilogue.row_words)
            asm.advance(out, shape.together * shape.stride * result_bytes)
        asm.advance(stream, 4 * epilogue.row_words)
        asm.advance(out, (1 - shape.pixels * shape.stride) * result_bytes)
        asm.advance(x, -4 * _PREFETCH - step_bytes * shape.steps * shape.pixels)
        asm.advance(w, -4 * _PREFETCH)
    comment = f"{shape.pixels} by {_STEP * shape.steps} inputs times {shape.columns} channels, to {epilogue.dtype}."
    parameters = ["const int16_t *inputs", "const void *weights", "int16_t *wide_weights", "void *out"]
    return asm.function("mac16", comment, parameters)


@cache
def _multiply_directly(shape: _Shape) -> api.Function:
    """Masking leaves each weight 256 times as large."""
    asm = Lx6(3)
    x, stream, out = asm.given
    epilogue, (mask, zero, total) = shape.epilogue, asm.take(3)
    asm.move(mask, _LOW_BYTES << 8)
    asm.move(zero, 0)
    for _ in asm.times(shape.columns):
        asm.settle(x, 4)
        for register in "m0", "m1":
            asm.write("ldinc", register, x)
        for part in ACCLO, ACCHI:
            asm.write("wsr", zero, part)
        asm.load_words((stream, [total]))
        for turns, count in (shape.steps // 4, 4), (1, shape.steps % 4):
            for _ in asm.times(turns, held=False):
                with asm.borrow(count) as words:
                    asm.load_words((stream, words))
                    for odd in words:
                        with asm.borrow(1) as (even,):
                            asm.compute("shl", even, odd, 8)
                            for inputs, weights in ("m0", even), ("m1", odd):
                                asm.compute("and", weights, weights, mask)
                                asm.write("mula.da.ll", inputs, weights)
                                asm.write("mula.da.hh.ldinc", inputs, x, inputs, weights)
        with asm.borrow(2) as (low, high):
            asm.write("rsr", low, ACCLO)
            if epilogue.gain < 8:
                asm.write("rsr", high, ACCHI)
                asm.write("ssai", 8 - epilogue.gain)
                asm.write("src", low, high, low)
            asm.compute("add", total, total, low)
        epilogue.emit(asm, [[total]], stream, out, shape.stride)
        asm.advance(out, epilogue.dtype.itemsize)
        asm.advance(x, -4 * _PREFETCH - 2 * _STEP * shape.steps)
    comment = f"{_STEP * shape.steps} inputs times {shape.columns} channels, to {epilogue.dtype}."
    return asm.function("mac16", comment, ["const int16_t *inputs", "const void *weights", "void *out"])


def _widen_weights(asm: Lx6, shape: _Shape, stream: str, w: str) -> None:
    """With their first words once more at the end, since the loads run on into the next pixel's turn."""
    gain = shape.epilogue.gain
    with asm.borrow(3) as (mask, least, signs):
        asm.move(mask, _LOW_BYTES << gain)
        asm.move(least, (2**15 + (shape.least_weight << gain)) * 0x10001)
        asm.move(signs, _SIGNS)
        _widen(asm, stream, w, shape.steps, mask, gain, after=[("add", least), ("xor", signs)])
    size = 2 * _STEP * shape.steps
    with asm.borrow(_PREFETCH) as words:
        for index, word in enumerate(words):
            asm.load(word, w, 4 * index - size, _I32)
        for index, word in enumerate(words):
            asm.store(word, w, 4 * index, _I32)
    asm.advance(w, -size)


def _dot(asm: Lx6, x: str, w: str, steps: int) -> None:
    """The weights lie one half later than their inputs, so that every load has three cycles before its use."""
    for _ in asm.times(steps, held=False):
        for inputs, weights, following in ("m0", "m2", "m3"), ("m1", "m3", "m2"):
            asm.write("mula.dd.lh.ldinc", weights, w, inputs, weights)
            asm.write("mula.dd.hl.ldinc", inputs, x, inputs, following)

"""Chooses the dot product for a layer, and the encoding of its operands."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from nncore.ir import Array, DType
from nncore.ir.types import F32, I8, I16, U8, limits
from nncore.kernels.choice import Unfit
from nncore.kernels.contraction import Factor
from nncore.kernels.packing import Packing
from nncore.kernels.spans import Span, within
from nncore.kernels.writer import Pointer, Vector, Writer, count_of
from nncore.target.isa import Instruction
from nncore.target.words import Lane


@dataclass(frozen=True)
class Encoding:
    """How a factor reaches the dot product: stored as `dtype` with `offset` added, then loaded as `lane`."""

    lane: str
    dtype: DType
    offset: int = 0
    subtracted: int = 0
    """After each load."""
    nibbles: bool = False
    """Each byte holds two weights of 4 bits, one from each of two neighbouring vectors."""

    def stored(self, w: Factor, gain: Array | None = None) -> Array:
        """`[outputs, depth]`: constant weights, ready to be packed."""
        assert w.array is not None
        if self.dtype == w.dtype and not self.offset and gain is None:
            return w.array
        weights = w.centred.astype(self.dtype, copy=False)
        return weights if gain is None else weights * gain.astype(self.dtype)[:, None]

    def load_nibble(self, writer: Writer, source: Pointer, upper: bool) -> Vector:
        value = writer.load(source, "i32" if self.lane == "f32" else self.lane)
        spare = count_of(4 if upper else 8 * Lane.of(value.type).dtype.itemsize - 4)
        value = writer.word("shr", value if upper else writer.word("shl", value, spare), spare)
        return writer.word("to_float", value) if self.lane == "f32" else value

    def load(self, writer: Writer, source: Pointer, how: str = "load", count: int | None = None) -> Vector:
        value = writer.load(source, self.lane, count, how)
        return writer.word("sub", value, writer.splat(self.subtracted, self.lane)) if self.subtracted else value

    def load_several(self, writer: Writer, source: Pointer, count: int) -> list[Vector]:
        """One vector, or two of `i16` that share a register."""
        if count == 1:
            return [self.load(writer, source)]
        both = replace(self, lane="i16x2").load(writer, source)
        return [writer.word(half, both) for half in ("first_half", "second_half")]


@dataclass(frozen=True)
class DotProduct:
    dot: Instruction
    x: Encoding
    w: Encoding
    pairs_rows: bool = False
    """There is a matrix instruction, which takes two rows at a time."""

    @property
    def lane(self) -> str:
        return self.dot.operands[0]

    @property
    def depth(self) -> int:
        """The products that each lane adds at a time."""
        return Lane.of(self.w.lane).members

    def packing(self, lanes: int, vectors: int, depth: int) -> Packing:
        piece, steps = Lane.of(self.w.lane).piece, depth // self.depth
        return Packing(self.w.dtype, vectors * lanes, steps, self.depth, lanes, piece, self.w.nibbles)

    def __str__(self) -> str:
        stored = "int4" if self.w.nibbles else self.w.dtype.name
        return f"{self.x.lane} by {self.w.lane}" + f" from {stored}" * (stored != Lane.of(self.w.lane).dtype.name)


def _nibble_encoding(writer: Writer, lane: str, w: Factor) -> Encoding | None:
    whole = "i32" if lane == "f32" else lane
    if not w.has_nibbles or not within(w.centred_span, (-8, 7)):
        return None
    shifts = all(writer.isa.find(name, whole, "int") for name in ("shl", "shr"))
    signed = Lane.of(whole).dtype.kind == "i"
    return Encoding(lane, I8, -w.zero, nibbles=True) if shifts and signed and writer.can_load(I8, whole) else None


def products(writer: Writer, x: Factor, w: Factor, accumulator: DType, small_weights: bool) -> Iterator[DotProduct]:
    """Every exact way to multiply, fastest first. `small_weights` puts their size before the cost of widening them."""
    if accumulator != F32 and (accumulator.kind != "i" or accumulator.itemsize < 4 or None in (x.span, w.span)):
        raise Unfit(f"there is no dot product into {accumulator}")
    lane = "f32" if accumulator == F32 else "i32"
    dots = [word for word in writer.isa.named("dot") if word.operands[0] == lane]
    for dot in sorted(
        dots, key=lambda dot: (-Lane.of(dot.operands[2]).members, Lane.of(dot.operands[2]).dtype.itemsize)
    ):
        left = _left_encoding(writer, dot.operands[1], x, folds_zero=w.array is not None and lane == "i32")
        right = _nibble_encoding(writer, dot.operands[2], w) or weight_encoding(
            writer, dot.operands[2], w, small_weights
        )
        if dot.pair_limit:
            left = _unsaturated_encoding(writer, dot, x, w)
        if left and right and not (w.array is None and Lane.of(right.lane).planar):  # slow to pack at run time
            pairs_rows = writer.isa.find("dot_low", lane, left.lane, left.lane, right.lane) is not None
            yield DotProduct(dot, left, right, pairs_rows)


def plain_float_product(writer: Writer) -> DotProduct:
    """One step of the depth at a time, for operands that a kernel lays out as it runs."""
    floats = Factor(F32, 0, None)
    return next(each for each in products(writer, floats, floats, F32, False) if each.depth == 1)


def _holds(dtype: DType, span: Span | None, offset: int) -> bool:
    if dtype == F32:
        return True
    return span is not None and within((span[0] + offset, span[1] + offset), limits(dtype))


def _unsaturated_encoding(writer: Writer, dot: Instruction, x: Factor, w: Factor) -> Encoding | None:
    """The inputs, counted from their least value, if no two neighbouring products can then pass the dot's limit."""
    lane = dot.operands[1]
    dtype = Lane.of(lane).dtype
    if w.array is None or x.span is None or not writer.can_load(dtype, lane, "broadcast"):
        return None
    low, high = min(x.span[0], x.zero), max(x.span[1], x.zero)
    fits = _holds(dtype, (low, high), -low) and (high - low) * _largest_pair(w.centred) <= (dot.pair_limit or 0)
    return Encoding(lane, dtype, -low) if fits else None


def _largest_pair(weights: Array) -> int:
    """The largest size of a weight, or of the sum of two that are neighbours along the depth."""
    return int(max(np.abs(weights).max(), np.abs(weights[:, 1:] + weights[:, :-1]).max(initial=0)))


def _left_encoding(writer: Writer, lane: str, x: Factor, folds_zero: bool) -> Encoding | None:
    """With `folds_zero`, the zero point may stay in, since the sums can start from its correction."""
    dtype = Lane.of(lane).dtype
    span = x.span and (min(x.span[0], x.zero), max(x.span[1], x.zero))
    if writer.can_load(x.dtype, lane, "broadcast") and _holds(dtype, span, 0) and _holds(x.dtype, span or (0, 0), 0):
        if folds_zero or not x.zero:
            return Encoding(lane, x.dtype)
        if lane in ("i32", "f32"):
            return Encoding(lane, x.dtype, subtracted=x.zero)
    if writer.can_load(dtype, lane, "broadcast"):
        for offset in (0, 128, -128, -x.zero) if folds_zero else (-x.zero,):
            if _holds(dtype, span, offset):
                return Encoding(lane, dtype, offset)
    return None


def weight_encoding(writer: Writer, lane: str, w: Factor, small: bool) -> Encoding | None:
    dtype = Lane.of(lane).dtype
    if not _holds(dtype, w.span, -w.zero):
        return None
    plain = lane in ("i32", "f32")
    as_it_is = Encoding(lane, w.dtype, subtracted=w.zero) if plain and writer.can_load(w.dtype, lane) else None
    widened = Encoding(lane, dtype, -w.zero) if writer.can_load(dtype, lane) else None
    if w.array is None:
        return as_it_is or widened
    if small:
        for narrow in (I8, U8, I16):
            if narrow.itemsize > w.dtype.itemsize and as_it_is:
                break
            if _holds(narrow, w.span, -w.zero) and writer.can_load(narrow, lane):
                return Encoding(lane, narrow, -w.zero)
        return as_it_is or widened
    return widened

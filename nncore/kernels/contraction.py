"""A convolution or a matrix product as one record: a pixel's `depth` inputs, times each channel's weights."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from nncore.ir import Array, DType
from nncore.ir.types import F32, F64, I8, I16, I32, I64, U8, bits, is_float, limits
from nncore.kernels.choice import Unfit
from nncore.kernels.index import Int, dense_strides, offset_of
from nncore.kernels.spans import INT32, Span, span_of, within
from nncore.kernels.window import Axis, Geometry
from nncore.kernels.writer import Pointer
from nncore.ops import Conv, constant_of
from nncore.target import Context, Layer


@dataclass(frozen=True, eq=False)
class Factor:
    """One side of a sum of products, as the layer has it."""

    dtype: DType
    zero: int
    span: Span | None
    """None for floats."""
    array: Array | None = None
    """`[outputs, depth]`, for constant weights."""

    @cached_property
    def centred(self) -> Array:
        """The constant less its zero point, in a type that holds it."""
        assert self.array is not None
        if is_float(self.dtype):
            return self.array.astype(F32, copy=False)
        return self.array.astype(I16 if self.dtype.itemsize == 1 and abs(self.zero) < 2**14 else I64) - self.zero

    @property
    def centred_span(self) -> Span:
        assert self.span is not None
        return self.span[0] - self.zero, self.span[1] - self.zero

    @property
    def has_nibbles(self) -> bool:
        """It is a constant of at most 4 bits. Whoever makes one wants it small, so it stays so in flash."""
        if self.array is None or self.span is None or bits(self.dtype) > 4:
            return False
        return max(self.span[1], self.zero) - min(self.span[0], self.zero) < 16


@dataclass(frozen=True, eq=False)
class Contraction:
    geometry: Geometry
    groups: int
    columns: int
    """Output channels in each group."""
    x: Factor
    w: Factor
    accumulator: DType
    column_stride: int
    depth_stride: int
    """The strides of the layer's own weights."""
    batch: tuple[int, ...] = ()
    """If each image has its own weights: the axes that count the images, and each operand's strides on them."""
    x_batch: tuple[int, ...] = ()
    w_batch: tuple[int, ...] = ()

    @staticmethod
    def of(layer: Layer, context: Context) -> Contraction:
        op, (x, w) = layer.op, layer.node.inputs
        x_shape, w_shape, array = x.type.fixed, w.type.fixed, constant_of(w)
        inputs = Factor(x.dtype, op.x_zero, span_of(x, context))
        w_span = span_of(w, context) if array is None or is_float(w.dtype) else _span_of_array(array)
        if isinstance(op, Conv):
            axes = list(map(Axis.of, x_shape[1:-1], op.windows))
            geometry = Geometry.of(x_shape[0], axes, x_shape[-1])
            weights = Factor(w.dtype, op.w_zero, w_span, None if array is None else array.reshape(len(array), -1))
            columns, depth = w_shape[0] // op.groups, math.prod(w_shape[1:])
            return Contraction(geometry, op.groups, columns, inputs, weights, op.accumulator, depth, 1)
        columns = w_shape[-1]
        if math.prod(w_shape[:-2]) == 1:
            geometry = Geometry.of(math.prod(x_shape[:-1]), [], x_shape[-1])
            weights = Factor(w.dtype, op.w_zero, w_span, None if array is None else array.reshape(-1, columns).T)
            return Contraction(geometry, 1, columns, inputs, weights, op.accumulator, 1, columns)
        sizes = layer.node.output.type.fixed[:-2]
        geometry = Geometry(math.prod(sizes), (Axis.of(x_shape[-2]),), x_shape[-1])
        batch = sizes, dense_strides(x_shape)[:-2], dense_strides(w_shape)[:-2]
        return Contraction(
            geometry, 1, columns, inputs, Factor(w.dtype, op.w_zero, w_span), op.accumulator, 1, columns, *batch
        )

    @staticmethod
    def of_integers(layer: Layer, context: Context, most_bits: int = 8) -> Contraction:
        """With inputs of 8 or 16 bits, weights of at most `most_bits`, and sums that an int32 gives."""
        problem = Contraction.of(layer, context)
        x, w = problem.x, problem.w
        if x.dtype not in (I8, U8, I16) or problem.accumulator not in (I32, I64):
            raise Unfit(f"{x.dtype} summed in {problem.accumulator} is not 8 or 16 bits summed in 32 or 64")
        if w.span is None or bits(w.dtype) > most_bits:
            raise Unfit(f"the weights are not integers of at most {most_bits} bits")
        if problem.geometry.padded and not within((x.zero, x.zero), limits(x.dtype)):
            raise Unfit(f"the padding {x.zero} is no value of {x.dtype}")
        if problem.accumulator == I64 and not within(problem.sum_span(), INT32):
            raise Unfit("the sums may not fit 32 bits")
        return problem

    @property
    def extents(self) -> Hashable:
        """All that its loops and its inputs' way depend on."""
        inputs = self.x.dtype, self.x.zero, self.batch, self.x_batch
        return self.geometry, self.groups, self.columns, inputs, self.w.array is None

    def without_weights(self) -> Contraction:
        """With zeros for constant weights, so that a search over loops neither sees nor keeps them."""
        w = self.w
        zeros = None if w.array is None else np.broadcast_to(np.zeros((), w.array.dtype), w.array.shape)
        return replace(self, w=replace(w, array=zeros))

    @property
    def channels(self) -> int:
        """Input channels in each group."""
        return self.geometry.channels // self.groups

    @property
    def depth(self) -> int:
        return self.geometry.taps * self.channels

    @property
    def outputs(self) -> int:
        return self.groups * self.columns

    @property
    def rows(self) -> int:
        """The pixels of all images."""
        return self.geometry.images * self.geometry.pixels

    @property
    def work(self) -> int:
        return self.rows * self.outputs * self.depth

    @property
    def matrix(self) -> Array:
        """`[outputs, depth]`: the constant weights, less their zero point."""
        if self.w.array is None:
            raise Unfit("the weights are not constant")
        return self.w.centred

    def weights_of(self, image: Int) -> Pointer:
        """The layer's own, where they lie."""
        return Pointer("in1", self.w.dtype) + offset_of(image, self.batch, self.w_batch)

    def require_depthwise(self, most_multiplier: float = 1) -> None:
        if self.groups == 1 or self.channels > 1 or self.columns > most_multiplier or self.w.array is None:
            raise Unfit("it is not depthwise, with constant weights")

    @cached_property
    def weight_sizes(self) -> Array:
        """The sum of the sizes of each channel's constant weights."""
        return np.abs(self.matrix).sum(1, dtype=F64)

    def sum_bounds(self, bias: Array | int = 0) -> tuple[Array, Array]:
        """For each channel, as floats: the bounds of any sum of some of the integer products, plus the bias."""
        low, high = min(self.x.centred_span[0], 0), max(self.x.centred_span[1], 0)
        if self.w.array is None:
            corners = np.multiply.outer([low, high], self.w.centred_span).astype(F64) * self.depth
            return np.full(self.outputs, corners.min()) + bias, np.full(self.outputs, corners.max()) + bias
        total = self.matrix.sum(1, dtype=F64)
        above, below = (total + self.weight_sizes) / 2, (total - self.weight_sizes) / 2
        return above * low + below * high + bias, above * high + below * low + bias

    def sum_span(self, bias: Array | int = 0) -> Span:
        least, most = self.sum_bounds(bias)
        return math.floor(least.min()), math.ceil(most.max())

    def most_gain(self, largest: int) -> Array:
        """By how much each channel's weights can be multiplied, if none may exceed `largest`."""
        return largest // np.maximum(np.abs(self.matrix).max(1).astype(I64), 1)

    def zero_correction(self, zero: int) -> Array:
        """What cancels a zero point that stays in the inputs."""
        return -zero * self.matrix.sum(1, dtype=I64) if zero else np.zeros(self.outputs, I64)


def _span_of_array(array: Array) -> Span:
    values = array if array.dtype.kind in "iu" else array.astype(I16)
    return int(values.min()), int(values.max())

"""Kernels that only move data, in runs as long as the layout allows."""

from __future__ import annotations

import math
from collections.abc import Sequence

from nncore.ir import Dim, Type
from nncore.ir.access import Access, Index, loop
from nncore.ir.dims import bounds, product
from nncore.ir.types import row_major_strides
from nncore.kernels.c_text import block
from nncore.kernels.loops import Nest, flat_index, step_of
from nncore.kernels.plain import checked_index
from nncore.kernels.scalar_c import ScalarPrinter
from nncore.kernels.sizes import size_text
from nncore.ops import Check, Concat, Gather, Pad, Reshape, Scatter, Sizes, View
from nncore.ops.base import is_open
from nncore.ops.scalar import apply, argument
from nncore.target import Code, Context, Declined, Kernel, Layer

_SHORTEST_RUN = 16
"""Bytes below which a call to memcpy costs more than a loop. Compilers inline one of 8."""


def copy_lines(index: list[Index], source: str, read: Index, write: Index, itemsize: int) -> list[str]:
    """Copies one element for each iteration of the loops in `index`."""
    nest = Nest([each for part in index for each, _ in part.terms], [read, write])
    loops = list(nest.sizes)
    run = nest.sizes[loops[-1]] * itemsize if loops else 0
    if (bounds(run)[1] < _SHORTEST_RUN and run != 8) or step_of(read, loops[-1]) != 1 or step_of(write, loops[-1]) != 1:
        return nest.around(loops, [f"out[{nest.text(write)}] = {source}[{nest.text(read)}];"])
    del nest.names[loops.pop()]
    to, start = f"&out[{nest.text(write)}]", f"&{source}[{nest.text(read)}]"
    return nest.around(loops, [f"memcpy({to}, {start}, {size_text(run)});"])


def embed(source: str, x: Type, corner: Sequence[Dim], result: Type) -> list[str]:
    index = [loop(size) for size in x.shape]
    write = flat_index([at + start for at, start in zip(index, corner, strict=True)], result)
    return copy_lines(index, source, flat_index(index, x), write, x.dtype.itemsize) if x.size else []


def _view(layer: Layer, context: Context) -> Code | Declined:
    x = layer.inputs[0].type
    access: Access = layer.op.access(x)
    read, write = flat_index(access.reads[0].index, x), flat_index(access.write.index, layer.output.type)
    body = "\n".join(copy_lines(list(access.write.index), "in0", read, write, x.dtype.itemsize))
    return Code(body) if "memcpy" in body or is_open(layer.node) else Declined("the runs are short")


def _reshape(layer: Layer, context: Context) -> Code:
    return Code(f"memcpy(out, in0, {_bytes(layer.output.type)});")


def _bytes(x: Type) -> str:
    return size_text(x.size * x.dtype.itemsize)


def _sizes(layer: Layer, context: Context) -> Code:
    if is_open(layer.node):
        return Code("\n".join(f"out[{place}] = {size_text(dim)};" for place, dim in enumerate(layer.op.dims)))
    return Code(f"memcpy(out, sizes, {layer.output.type.nbytes});", {"sizes": layer.op.reference()})


def _pad(layer: Layer, context: Context) -> Code:
    op, result, printer = layer.op, layer.output.type, ScalarPrinter()
    if len(set(op.fill.detail)) == 1:
        fill = f"memset(out, {op.fill.detail[0]}, {_bytes(result)});"
    else:
        value = printer.constant(op.fill.value, result.dtype)
        fill = f"for (int32_t i = 0; i < {size_text(result.size)}; i++) out[i] = {value};"
    lines = embed("in0", layer.inputs[0].type, [before for before, _ in op.widths], result)
    return Code("\n".join([fill, *lines]), helpers=printer.helpers)


def _concat(layer: Layer, context: Context) -> Code:
    axis, result = layer.op.axis, layer.output.type
    lines, corner = [], list[Dim]([0] * result.rank)
    for slot, x in enumerate(layer.inputs):
        copy = embed(f"in{slot}", x.type, corner, result)
        if (
            copy and result.is_fixed and math.prod(result.fixed[:axis]) == 1
        ):  # the planner may have put this operand in its place
            copy = [block(f"if (in{slot} != out + {corner[axis] * row_major_strides(result.fixed)[axis]})", copy)]
        lines += copy
        corner[axis] += x.shape[axis]
    return Code("\n".join(lines))


def _gather_rows(layer: Layer, context: Context) -> Code | Declined:
    (x, indices), axis, printer = layer.node.input_types, layer.op.axis, ScalarPrinter()
    row = row_major_strides(x.shape)[axis]
    if bounds(row)[1] * x.dtype.itemsize < _SHORTEST_RUN or product(indices.shape[axis + 1 :]) != 1:
        return Declined("the indices do not pick long rows")
    access: Access = layer.op.access(x, indices)
    places = [flat_index(read.index, each) for read, each in zip(access.reads, (x, indices), strict=True)]
    places.append(flat_index(access.write.index, layer.output.type))
    nest = Nest(access.loops[: axis + 1], places)
    source, index, write = map(nest.text, places)
    lines = checked_index(printer, f"in1[{index}]", indices, x.shape[axis])
    nbytes = size_text(row * x.dtype.itemsize)
    lines.append(f"memcpy(&out[{write}], &in0[{source} + at * {size_text(row)}], {nbytes});")
    return Code("\n".join(nest.around(nest.sizes, lines)), helpers=printer.helpers, fails=True)


def _scatter(layer: Layer, context: Context) -> Code:
    (x, indices, updates), op, printer = layer.node.input_types, layer.op, ScalarPrinter()
    index = [loop(size) for size in updates.shape]
    places = [
        flat_index([None if axis == op.axis else at for axis, at in enumerate(index)], x),
        flat_index([at * int(size != 1) for at, size in zip(index, indices.shape, strict=True)], indices),
        flat_index(index, updates),
    ]
    nest = Nest([at.terms[0][0] for at in index], places)
    write, position, read = map(nest.text, places)
    element = f"out[{write} + at * {size_text(row_major_strides(x.shape)[op.axis])}]"
    new = apply(op.how, argument(0, x.dtype), argument(1, x.dtype)) if op.how else argument(1, x.dtype)
    lines = checked_index(printer, f"in1[{position}]", indices, x.shape[op.axis])
    lines += printer.assignment(element, new, [element, f"in2[{read}]"])
    body = [f"if (out != in0) memmove(out, in0, {_bytes(x)});", *nest.around(nest.sizes, lines)]
    return Code("\n".join(body), helpers=printer.helpers, margins={0: 0}, fails=True)


def _check(layer: Layer, context: Context) -> Code:
    return Code("if (!in0[0]) return NN_ERROR_CHECK;", fails=True)


KERNELS = (
    Kernel("copy", (View,), _view),
    Kernel("copy", (Reshape,), _reshape),
    Kernel("copy", (Sizes,), _sizes),
    Kernel("copy", (Pad,), _pad),
    Kernel("copy", (Concat,), _concat),
    Kernel("copy", (Gather,), _gather_rows),
    Kernel("scatter", (Scatter,), _scatter),
    Kernel("check", (Check,), _check),
)

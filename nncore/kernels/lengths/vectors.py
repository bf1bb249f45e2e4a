"""Products, reductions and transposes whose innermost axis may be a length, as in attention."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from nncore.ir import Dim, Shape, Type
from nncore.ir.access import ZERO
from nncore.ir.dims import bounds, product
from nncore.ir.types import F32
from nncore.kernels.c_text import block
from nncore.kernels.choice import Unfit
from nncore.kernels.contraction import Factor
from nncore.kernels.copies import copy_lines
from nncore.kernels.index import Int, bracketed, named, smaller
from nncore.kernels.loops import Nest, flat_index, step_of
from nncore.kernels.sizes import size_of, size_text
from nncore.kernels.vector.dot import products
from nncore.kernels.vector.tile import VectorTile, add_products, start_sums
from nncore.kernels.writer import Pointer, Writer, count_of, shares
from nncore.ops import MatMul, Reduce, View
from nncore.ops.reductions import neutral
from nncore.ops.scalar import apply, argument
from nncore.target import Code, Context, Layer
from nncore.target.isa import SCALAR, widths_of

_ROWS = 4
_CHAINS = 4
"""Totals that are under way at once, which hides the latency of each."""


def multiply(layer: Layer, stored: Sequence[Shape], context: Context) -> Code:
    """Both operands are read where they lie. The widest vectors that the columns fill are used."""
    op, types = layer.op, layer.node.input_types
    if not isinstance(op, MatMul) or len(layer.nodes) > 1 or layer.constant(1) is not None:
        raise Unfit("it is no lone product of two tensors that vary")
    if {op.accumulator, *(x.dtype for x in types)} != {F32} or op.x_zero or op.w_zero:
        raise Unfit("it is not in float32")
    access, (rows, depth), columns = op.access(*types), types[0].shape[-2:], types[1].shape[-1]
    tensors = [*(Type(F32, shape) for shape in stored), layer.output.type]
    indices = [*(read.index for read in access.reads), access.write.index]
    starts = [flat_index([*index[:-2], ZERO, ZERO], x) for index, x in zip(indices, tensors, strict=True)]
    batch = access.loops[: types[0].rank - 2]
    nest = Nest(batch, starts)
    splits = shares(context, bounds(access.iterations)[1]) and nest.share(batch)
    heads = "const float *x = in0", "const float *w = in1", "float *y = out"
    lines = [f"{head} + {nest.text(start)};" for head, start in zip(heads, starts, strict=True)]
    codes, (fewest, most) = [], bounds(columns)
    for isa in *(each for each in widths_of(context.target.isa) if 1 < each.lanes <= most), SCALAR:
        codes.append(_product_in(Writer(isa), rows, depth, columns, stored[1][-1], context.goal == "flash"))
        test = f"if ({size_text(columns)} >= {isa.lanes})" * (isa.lanes > max(fewest, 1))
        lines.append(block(f"{'else ' * (len(codes) > 1)}{test}".strip(), codes[-1].body))
        if not test:
            break
    helpers = [helper for code in codes for helper in code.helpers]
    return Code("\n".join(nest.around(batch, lines)), helpers=helpers, splits=splits)


def _times(index: Int, size: Dim) -> Int:
    return index * size if isinstance(size, int) else named(f"{bracketed(index)} * {size_text(size)}")


def _product_in(writer: Writer, rows: Dim, depth: Dim, columns: Dim, stride: Dim, small: bool) -> Code:
    """The last vector of columns starts early, so that it is whole."""
    factor, lanes, end = Factor(F32, 0, None), writer.lanes, size_of(columns)
    dot = next((each for each in products(writer, factor, factor, F32, False) if each.depth == 1), None)
    if dot is None:
        raise Unfit(f"{writer.isa.name} has no product of floats")
    x, w, y = (Pointer(name, F32) for name in "xwy")
    height = _ROWS if writer.isa.registers >= 16 else 2
    widest = max(min((writer.isa.registers - 2) // (height + 1), 4, bounds(columns)[1] // lanes), 1)
    column = writer.counter("column", 0)
    for vectors in dict.fromkeys([1 if small else widest, 1]):
        width = vectors * lanes
        with writer.block(f"for (; {column + (width if vectors > 1 else 1)} <= {end}; {column} += {width})"):
            first = writer.integer("start", smaller(column, end - width)) if vectors == 1 < lanes else column
            row = writer.counter("row", 0)
            for count in dict.fromkeys([height if bounds(rows)[1] >= height and not small else 1, 1]):
                with writer.block(f"for (; {row + count} <= {size_text(rows)}; {row} += {count})"):
                    sums = start_sums(writer, [writer.splat(0, "f32")] * vectors, count)
                    with writer.loop("k", 0, size_of(depth)) as k:
                        left = [x + _times(row + each, depth) + k for each in range(count)]
                        right = [w + _times(k, stride) + first + each * lanes for each in range(vectors)]
                        add_products(writer, dot, VectorTile(count, vectors, True), sums, left, right)
                    for each, totals in enumerate(sums):
                        writer.store(y + _times(row + each, columns) + first, totals)
    return writer.code()


def reduce_rows(layer: Layer, stored: Sequence[Shape], context: Context) -> Code:
    """The lanes are combined in halves, and the elements that are left over one by one."""
    op, isa = layer.op, context.target.isa
    if not isinstance(op, Reduce) or len(layer.nodes) > 1 or (layer.inputs[0].dtype, op.dtype) != (F32, F32):
        raise Unfit("it is no lone reduction of float32")
    shape, totals = layer.inputs[0].shape, layer.output.shape
    first = next((axis for axis, size in enumerate(shape) if size != totals[axis]), 0)
    length = product(shape[first:])
    if product(totals[first:]) != 1 or isinstance(length, int):
        raise Unfit("its rows are not open, or do not lie along the last axes")
    writer, end, lanes = Writer(isa), size_of(length), isa.lanes

    def combine(total: Pointer, term: Pointer) -> None:
        both = apply(op.how, argument(0, F32), argument(1, F32))
        writer.line(f"{total.element} = {writer.scalar(both, {0: total.element, 1: term.element})};")

    with writer.loop("row", 0, size_of(product(shape[:first]))) as row:
        x, total = writer.pointer("x", Pointer("in0", F32) + _times(row, length)), writer.array(F32, lanes)
        writer.store(total, [start := writer.splat(neutral(op.how, F32), "f32")])
        at = writer.counter("at", 0)
        if lanes > 1:
            with writer.block(f"if ({end} >= {lanes})"):
                chains = [writer.variable(start, "chain") for _ in range(1 if isa.in_order else _CHAINS)]
                for some in [chains, chains[:1]][isa.in_order :]:
                    with writer.block(f"for (; {at + len(some) * lanes} <= {end}; {at} += {len(some) * lanes})"):
                        for number, chain in enumerate(some):
                            writer.update(chain, op.how, writer.load(x + at + number * lanes, "f32"))
                for chain in chains[1:]:
                    writer.update(chains[0], op.how, chain)
                writer.store(total, chains[:1])
                for half in (lanes >> shift for shift in range(1, lanes.bit_length())):
                    with writer.loop("lane", 0, half) as lane:
                        combine(total + lane, total + lane + half)
        with writer.block(f"for (; {at} < {end}; {at}++)"):
            combine(total, x + at)
        writer.line(f"out[{row}] = {total.element};")
    return writer.code()


def transpose(layer: Layer, stored: Sequence[Shape], context: Context) -> Code:
    """In square blocks, of which the last start early. Axes that turn out shorter than that are copied plainly."""
    if not isinstance(layer.op, View):
        raise Unfit("it is no view")
    x, lanes = layer.inputs[0].type, context.target.isa.lanes
    access = layer.op.access(x)
    read, write = flat_index(access.reads[0].index, x), flat_index(access.write.index, layer.output.type)
    nest = Nest(access.loops, [read, write])
    outer = list(nest.sizes)
    inner = outer.pop() if outer else None
    across = next((loop for loop in outer if step_of(read, loop) == 1), None)
    if lanes == 1 or not inner or not across or min(bounds(nest.sizes[loop])[1] for loop in (across, inner)) < lanes:
        raise Unfit("it does not exchange two long axes")
    plainly = copy_lines(list(access.write.index), "in0", read, write, x.dtype.itemsize)
    writer, ends = Writer(context.target.isa), [size_of(nest.sizes[loop]) for loop in (across, inner)]
    with writer.loop("row", 0, ends[0], lanes) as row, writer.loop("column", 0, ends[1], lanes) as column:
        for loop, start, end in zip((across, inner), (row, column), ends, strict=True):
            writer.line(f"const int32_t {nest.names[loop]} = {smaller(start, end - lanes)};")
        to, source = (
            Pointer(name, x.dtype, named(f"({nest.text(at)})")) for name, at in (("out", write), ("in0", read))
        )
        strides = size_of(step_of(write, across)), size_of(step_of(read, inner))
        writer.word("transpose", to, count_of(strides[0]), source, count_of(strides[1]))
    code = writer.code()
    blocks = nest.around([loop for loop in outer if loop is not across], [code.body])
    body = f"{block(f'if ({ends[0]} >= {lanes} && {ends[1]} >= {lanes})', blocks)} {block('else', plainly)}"
    return replace(code, body=body)

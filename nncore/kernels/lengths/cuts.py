"""Which loops of a layer with open shapes are cut into tiles, and how long those are."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from nncore.ir import Expr, Graph, Node, Type, Value
from nncore.ir.access import WHOLE, Access, Index, Loop, Read, Write
from nncore.ir.access import loop as loop_of
from nncore.ir.dims import bounds, ceil_div, product, symbols
from nncore.kernels.choice import Unfit
from nncore.ops import Builder, Call, Constant, Conv, Fourier, Map, MatMul, Op, Pool, Reduce, Sort, Window, constant_of
from nncore.ops.composites import BLOCK_PRODUCT, block_product
from nncore.target import Context, Layer

_MOST_DOUBLED_BYTES = 128 * 1024
"""Of weights that may be packed for two sizes of tile."""
_PRIMES = 37, 61, 127, 251


class CutLoop(NamedTuple):
    """Tiles of each size in turn, as long as they fit. If the last size is not 1, its tile may reach past the end."""

    loop: Loop
    sizes: tuple[int, ...]

    @property
    def is_exact(self) -> bool:
        return self.sizes[-1] == 1


def has_shared_weights(layer: Layer) -> bool:
    """It is a matrix product whose rows are all the axes but the last."""
    if isinstance(layer.op, Call):
        return layer.op.name == BLOCK_PRODUCT
    if isinstance(layer.op, Conv):
        return all(window == Window() for window in layer.op.windows)
    return isinstance(layer.op, MatMul) and product(layer.inputs[1].shape[:-2]) == 1 and layer.inputs[1].type.is_fixed


def access_of(layer: Layer) -> Access:
    if not isinstance(layer.op, Call):
        return layer.op.access(*layer.node.input_types)
    if not has_shared_weights(layer):
        raise Unfit("it is a composite")
    *rows, columns = map(loop_of, layer.node.output.shape)
    weights = (Read([WHOLE] * x.rank) for x in layer.node.inputs[1:])
    return Access([Read([*rows, WHOLE]), *weights], Write([*rows, columns], layer.node.output.dtype))


def rebuilt(layer: Layer, op: Op, operands: Sequence[Type | Constant]) -> Layer:
    """In a graph of its own, whose inputs stand for all of the layer's."""
    graph = Graph()
    inputs = [graph.add_input(x.infer()[0] if isinstance(x, Constant) else x) for x in operands]
    values = [graph.add(x).output if isinstance(x, Constant) else inputs[slot] for slot, x in enumerate(operands)]
    slots, twins, nodes = iter(values), dict[Value, Value](), []
    for node in layer.nodes:
        taken = [twins.get(x) or next(slots) for x in node.inputs]
        if isinstance(node.op, Call):  # its body has the old shapes
            nodes.append(_block_product_on(graph, node, taken))
        else:
            nodes.append(graph.add_copy(node, taken, op=op if node is layer.node else None))
        twins[node.output] = nodes[-1].output
    graph.outputs = nodes[-1].outputs
    return Layer(tuple(nodes))


def _block_product_on(graph: Graph, node: Node, operands: Sequence[Value]) -> Node:
    w, scales, zeros = (x.op.array for x in operands[1:])
    b = Builder(graph, origin=node.origin)
    result = block_product(b, operands[0], w, scales, zeros, dict(node.op.attributes)["size"]).producer
    assert result
    return result


def with_merged_axes(layer: Layer) -> Layer:
    """An axis joins the next, and is left with size 1, if an open one follows and every tensor walks them as one."""
    is_product = has_shared_weights(layer)
    if not (is_product or isinstance(layer.op, Map | Reduce)):
        return layer
    walked = [slot for slot in range(len(layer.inputs)) if not (is_product and 0 < slot < len(layer.node.inputs))]
    shapes = {slot: list(layer.inputs[slot].shape) for slot in walked} | {-1: list(layer.output.shape)}
    whole = list(shapes[0 if isinstance(layer.op, Reduce) else -1])
    axes = [axis for axis, size in enumerate(whole[: -1 if is_product else None]) if size != 1]
    for outer, inner in itertools.pairwise(axes):
        alike = all((shape[outer] == 1) == (shape[inner] == 1) for shape in shapes.values())
        if alike and (is_product or symbols(whole[inner:])):
            for shape in shapes.values():
                shape[outer], shape[inner] = 1, shape[outer] * shape[inner]

    def operand(slot: int, x: Value) -> Type | Constant:
        shape, array = tuple(shapes.get(slot, x.shape)), constant_of(x)
        return Type(x.dtype, shape) if array is None else x.op if shape == x.shape else Constant(array.reshape(shape))

    return rebuilt(layer, layer.op, [operand(slot, x) for slot, x in enumerate(layer.inputs)])


def cuts_of(layer: Layer, access: Access, context: Context) -> list[CutLoop]:
    """Outermost first. What lies outside an open loop is taken one by one, which keeps tiles dense."""
    op = layer.op
    if not isinstance(op, Map | Reduce | MatMul | Conv | Pool | Fourier | Sort | Call):
        raise Unfit("it only moves data")
    pairs = (
        pair
        for read, x in zip(access.reads, layer.inputs, strict=False)
        for pair in zip(read.index, x.shape, strict=True)
    )
    if symbols([*(size for index, size in pairs if index is WHOLE), *(w.size for w in getattr(op, "windows", ()))]):
        raise Unfit("each result reads all of an open axis")
    indices: Sequence[Index | None] = access.reads[0].index if isinstance(op, Reduce) else access.write.index
    loops = [index.terms[0][0] if index and index.terms else Loop(1) for index in indices]
    last = max((axis for axis, loop in enumerate(loops) if isinstance(loop.size, Expr)), default=-1)
    windows = (Window(), *op.windows, Window()) if isinstance(op, Conv) else getattr(op, "windows", ())
    slid = [loops[axis] for axis, window in enumerate(windows) if window != Window()]
    kept = [
        *slid,
        *(loop for loop in loops if loop.kind == "reducing"),
        *[loops[getattr(op, "axis", 0)]] * isinstance(op, Sort),
    ]
    chosen = [
        loop for loop in loops[: last + 1] if loop.size != 1 and (isinstance(loop.size, Expr) or loop not in kept)
    ]
    if isinstance(op, MatMul) and not has_shared_weights(layer):
        return _of_product(loops, access.loops[-1], context)
    others = [loop for loop in access.loops if isinstance(loop.size, Expr) and loop not in chosen]
    if not chosen or others or (isinstance(op, Conv) and last == len(loops) - 1):
        raise Unfit("the open axes are not those of its rows")
    inner = math.prod(bounds(loop.size)[1] for loop in access.loops if loop not in chosen)
    if isinstance(op, Map | Reduce | Sort | Fourier) or (isinstance(op, Pool) and chosen[-1] not in slid):
        sizes = _ladder(chosen[-1], inner, context)
    elif slid and chosen[-1] not in slid and chosen[-1] is loops[0]:
        sizes = (1,)
    else:
        pixels = math.prod(bounds(loop.size)[1] for loop in loops[:-1] if loop not in chosen)
        sizes = _rows(layer, chosen[-1], pixels, inner, context)
    lines = 1 if context.target.chip.scarce_ram else 6
    return [
        *(CutLoop(loop, (min(lines, bounds(loop.size)[1]) if loop in slid else 1,)) for loop in chosen[:-1]),
        CutLoop(chosen[-1], sizes),
    ]


def _of_product(loops: Sequence[Loop], depth: Loop, context: Context) -> list[CutLoop]:
    unit = 1 if context.target.chip.scarce_ram else 4
    sizes = zip((*loops[-2:], depth), (4 * unit, 16 * unit, 16 * unit), strict=True)
    matrix = [
        CutLoop(loop, (min(size, max(bounds(loop.size)[1], 1)),)) for loop, size in sizes if isinstance(loop.size, Expr)
    ]
    return [*(CutLoop(loop, (1,)) for loop in loops[:-2] if loop.size != 1), *matrix]


def _ladder(loop: Loop, inner: int, context: Context) -> tuple[int, ...]:
    """For a layer without weights, which may have code for several sizes at little cost."""
    lanes = context.target.isa.lanes
    elements = (1,) if context.goal == "flash" else (16 * lanes, lanes, 4, 1) if lanes > 1 else (16, 1)
    sizes = {min(max(count // max(inner, 1), 1), max(bounds(loop.size)[1], 1)) for count in elements}
    return tuple(sorted(sizes, reverse=True))


def _rows(layer: Layer, loop: Loop, pixels: int, work: int, context: Context) -> tuple[int, ...]:
    """Enough to repay a call and a pass over the weights, but few beside the bound, as a short run pays for all.

    Each row has so many `pixels`, and so much `work`.
    """
    chip, most = context.target.chip, bounds(loop.size)[1]
    fewest, enough = (4, 20_000) if chip.scarce_ram else (48, 400_000)
    least = ceil_div(fewest, max(pixels, 1))
    units = min(ceil_div(enough, max(work, 1) * least), 8, max(most // (8 * least), 1))
    rows = max(min(least * units, ceil_div(most, 4)), 1)
    weights = sum(x.type.nbytes for x in layer.node.inputs if constant_of(x) is not None)
    has_two = not chip.scarce_flash and context.goal == "speed" and weights <= _MOST_DOUBLED_BYTES and rows >= 8
    return (rows, max(min(rows // 8, least // 4), least // 8, 1)) if has_two else (rows,)


def counted_cut(layer: Layer, loop: Loop) -> CutLoop:
    """For a kernel that takes a count of rows. No tile of its own divides a prime, so it always minds the last one.

    Weights in blocks lie alike for any number of rows, so a few rows can have a kernel of their own.
    """
    most = next((prime for prime in _PRIMES if prime >= bounds(loop.size)[1]), _PRIMES[-1])
    return CutLoop(loop, (most, 1) if isinstance(layer.op, Call) else (most,))


def tile_op(op: Op, access: Access, cuts: Sequence[CutLoop]) -> Op:
    """A window on an axis that is cut finds its padding in the tile."""
    if not isinstance(op, Conv | Pool):
        return op
    cut, written = {each.loop for each in cuts}, access.write.index[isinstance(op, Conv) :]
    pairs = zip(op.windows, written, strict=False)
    windows = tuple(w._replace(before=0, after=0) if index.terms[0][0] in cut else w for w, index in pairs)
    if symbols(dim for window in windows for dim in window):
        raise Unfit("the padding of a fixed axis varies")
    return replace(op, windows=windows)

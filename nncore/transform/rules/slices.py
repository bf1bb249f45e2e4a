"""Computes only the part of a result that is read."""

from __future__ import annotations

from nncore.ir import Node, Value
from nncore.ir.access import Box
from nncore.ops import Builder, Concat, Conv, Gather, Map, MatMul, Pad, Pool, Reduce, View, constant_of
from nncore.transform.layers import is_product
from nncore.transform.rewriter import Editor, Replacement, rule
from nncore.transform.rules.constants import is_static_map
from nncore.transform.rules.fusion import source_behind_moves
from nncore.transform.tiles import cut, sizes, tile_of, whole

TILED = Map, MatMul, Conv, Pool, Reduce, Gather, Pad, Concat


def compute_tile(b: Builder, node: Node, box: Box) -> Value | None:
    """A box of the node's result, from the boxes of its operands that its access map names."""
    cuts_groups = isinstance(node.op, Conv) and node.op.groups > 1 and box[-1] != whole(node.output)[-1]
    if cuts_groups or not (tile := tile_of(node, box)):
        return None
    read = [(x, part) for x, part in zip(node.inputs, tile.boxes, strict=True) if all(sizes(part))]
    if len(read) < (1 if isinstance(node.op, Concat) else len(node.inputs)):
        return None
    b.origin = node.origin
    return b.add(tile.op, *(cut(b, x, part) for x, part in read))


def _worth_cutting(node: Node, tile: Box) -> bool:
    """Slices of the operands must not cost more copying than the slice of the result does."""
    if isinstance(node.op, Concat):
        boxes = node.op.access(*node.input_types).boxes(node.input_types, tile)
        spans = [(*box[node.op.axis], x.shape[node.op.axis]) for box, x in zip(boxes, node.inputs, strict=True)]
        if sum(stop > 0 and start < size for start, stop, size in spans) == 1:
            return True
    if node.output.use_count > 1:
        return False
    kept = 1.0
    for (start, stop), size in zip(tile, node.output.type.fixed, strict=True):
        kept *= (stop - start) / size
    if isinstance(node.op, Map):
        # Below half, `hoist_map` leaves the slice above an epilogue.
        full = [x for x in node.inputs if x.shape == node.output.shape and constant_of(x) is None]
        if kept > 0.5 and any(is_product(source_behind_moves(x)) for x in full):
            return False
        return kept <= 0.5 or (len(full) == 1 and full[0].dtype.itemsize <= node.output.dtype.itemsize)
    return kept <= 0.5 or isinstance(node.op, Pad | Gather)


@rule(View)
def push_slice(b: Editor, node: Node) -> Replacement:
    (x,) = node.inputs
    if x.producer is None or type(x.op) not in TILED or x.type.size == node.output.type.size:
        return None
    tile = [(0, 0)] * x.rank
    for pick in node.op.picks:
        ends = int(pick.start), int(pick.start + (pick.size - 1) * pick.step)
        tile[pick.source] = min(ends), max(ends) + 1
    box = tuple(tile)
    if box == tuple((0, size) for size in x.shape):
        return None
    result = _through_layer(b, x.producer, box)
    if result is None and _worth_cutting(x.producer, box):
        result = compute_tile(b, x.producer, box)
    return result and b.view(result, [pick._replace(start=pick.start - box[pick.source][0]) for pick in node.op.picks])


def _through_layer(b: Editor, node: Node, tile: Box) -> Value | None:
    """A window that is cropped in space only needs other padding, as with a causal convolution that is trimmed."""
    if node.output.use_count > 1:
        return None
    if isinstance(node.op, Conv | Pool):
        whole = node.op.access(*node.input_types).boxes(node.input_types, tile)[0]
        covered = all(a <= 0 and z >= size for (a, z), size in zip(whole, node.inputs[0].type.fixed, strict=True))
        return compute_tile(b, node, tile) if covered else None
    totals = [x for x in node.inputs if is_product(x) and x.shape == node.output.shape] if type(node.op) is Map else []
    total = totals and totals[0].producer and _through_layer(b, totals[0].producer, tile)
    if not total:
        return None
    boxes = node.op.access(*node.input_types).boxes(node.input_types, tile)
    b.origin = node.origin
    return b.add(
        node.op, *(total if x is totals[0] else cut(b, x, box) for x, box in zip(node.inputs, boxes, strict=True))
    )


@rule(Gather)
def gather_before_widening(b: Editor, node: Node) -> Replacement:
    """A quantised embedding table stays small: only the rows that are looked up get dequantised."""
    table, indices = node.inputs
    if table.producer is None or not is_static_map(table.producer):
        return None
    rows = [x if x.shape[node.op.axis] == 1 else b.add(node.op, x, indices) for x in table.producer.inputs]
    return b.add(table.op, *rows) if table.shape[node.op.axis] != 1 else None

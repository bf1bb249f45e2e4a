"""Rewrites that only a graph with lengths needs."""

from __future__ import annotations

from dataclasses import replace

from nncore.ir import Graph, Node
from nncore.ir.types import I32, I64
from nncore.ops import Append, Concat, Gather, Map, MatMul, Pick, Reduce, Reshape, Sizes, View, constant_of
from nncore.ops.known import Knowledge
from nncore.ops.movement import matching_axes
from nncore.transform.journal import Journal
from nncore.transform.rewriter import Editor, Replacement, Rewriter, rule
from nncore.transform.rules.shared import repeats, varying_inputs
from nncore.transform.stages import TIDYING

_MOST_SIZES = 64


def with_known_sizes(graph: Graph) -> Graph:
    """A copy without arithmetic on shapes. A number that is picked from an open shape becomes a constant."""
    graph, knowledge = graph.copy(), Knowledge()
    sized = {node.output for node in graph if isinstance(node.op, Sizes)}

    @rule(View, Gather, Reshape, Concat, Map, Reduce)
    def work_out_sizes(b: Editor, node: Node) -> Replacement:
        y = node.output
        if sized.isdisjoint(node.inputs) or not y.type.is_fixed or y.type.size > _MOST_SIZES:
            return None
        sized.add(y)
        known = knowledge.of(y)
        if known is None or (known.dtype == object and y.dtype not in (I32, I64)):
            return None
        result = b.reshape(b.sizes(known.ravel(), y.dtype), y.shape) if known.dtype == object else b.constant(known)
        sized.add(result)
        return result

    Rewriter(graph, Journal()).sweep(work_out_sizes)
    return graph


def arrange_caches(graph: Graph) -> None:
    """Has each cache hold its rows as their reader wants them, so that no run goes over the old rows to change them."""
    if any(isinstance(node.op, Append) for node in graph):
        rewriter = Rewriter(graph, Journal())
        rewriter.sweep(share_repeated_heads)
        rewriter.settle([change_before_appending, *TIDYING])


@rule(MatMul)
def share_repeated_heads(b: Editor, node: Node) -> Replacement:
    """Where neighbouring heads of queries meet copies of one head of a cache, they are more rows of one product."""
    (x, source), steps = node.inputs, []
    while source.producer and _keeps_heads(source.producer):
        steps.append(source.producer)
        source = varying_inputs(source.producer)[0]
    repeated = source.producer.inputs[0] if source.producer and isinstance(source.op, Reshape) else source
    is_broadcast = isinstance(repeated.op, View) and repeats(repeated.op.picks)
    if source.rank != 4 or repeated.rank != 5 or not is_broadcast or x.shape[:2] != source.shape[:2]:
        return None
    assert repeated.producer
    once, (batch, heads, times, *matrix) = repeated.producer.inputs[0], repeated.shape
    picks = list(repeated.op.picks)
    if (
        source.shape != (batch, heads * times, *matrix)
        or picks[2].step
        or any(p.step == 0 for p in picks[:2] + picks[3:])
    ):
        return None
    y = b.reshape(b.view(once, [*picks[:2], picks[2]._replace(size=1, step=1), *picks[3:]]), [batch, heads, *matrix])
    for step in reversed(steps):
        is_map = isinstance(step.op, Map)
        y = (
            b.add(step.op, *(y if constant_of(each) is None else each for each in step.inputs))
            if is_map
            else b.move_axis(y, 3, 2)
        )
    return b.reshape(b.add(node.op, b.reshape(x, [batch, heads, times * x.shape[2], x.shape[3]]), y), node.output.shape)


def _keeps_heads(node: Node) -> bool:
    """It transposes each head, or maps it with single numbers."""
    if isinstance(node.op, View) and node.output.rank == 4:
        return node.op.picks == tuple(Pick(axis, node.inputs[0].shape[axis]) for axis in (0, 1, 3, 2))
    varying = set(varying_inputs(node))
    return isinstance(node.op, Map) and len(varying) == 1 and all(x.type.size == 1 for x in set(node.inputs) - varying)


@rule(Map, View, Reshape)
def change_before_appending(b: Editor, node: Node) -> Replacement:
    """What treats every row of a cache alike, and in every run, may as well be done to the new rows alone."""
    varying = varying_inputs(node)
    if len(set(varying)) != 1 or not isinstance(op := varying[0].op, Append) or varying[0].sole_user is not node:
        return None
    cache = varying[0]
    assert cache.producer is not None
    rows, length = cache.producer.inputs[0], cache.shape[op.axis]
    count = rows.shape[op.axis]
    if isinstance(node.op, Map):
        if node.output.shape != cache.shape or any(x.shape[op.axis] != 1 for x in node.inputs if x is not cache):
            return None
        axis, changed = op.axis, b.add(node.op, *(rows if x is cache else x for x in node.inputs))
    elif isinstance(node.op, View):
        axis, picks = node.op.order.index(op.axis), list(node.op.picks)
        if picks[axis] != Pick(op.axis, length):
            return None
        picks[axis] = Pick(op.axis, count)
        changed = b.view(rows, picks)
    else:
        places = [new for old, new in matching_axes(cache.shape, node.output.shape) if old == [op.axis]]
        if len(places) != 1 or len(places[0]) != 1:
            return None
        axis = places[0][0]
        changed = b.reshape(rows, [count if each == axis else size for each, size in enumerate(node.output.shape)])
    if not all(isinstance(size, int) for each, size in enumerate(changed.shape) if each != axis):
        return None
    return b.add(replace(op, axis=axis), changed)

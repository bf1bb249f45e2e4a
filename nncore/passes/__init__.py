"""Rewrites that keep a graph's results."""

from __future__ import annotations

import numpy as np

from nncore.ir import Graph, Node
from nncore.ops import Call, Constant, ReadState, constant_of
from nncore.passes import cost
from nncore.target import Context, Declined, Layer, Target
from nncore.target.kernel import Goal

__all__ = ["cost", "optimize", "prepare"]


def optimize(graph: Graph) -> Graph:
    return _fold(graph, None)


def prepare(graph: Graph, target: Target, goal: Goal = "speed") -> Graph:
    return _fold(graph, Context(target, goal))


def _claimed(node: Node, context: Context) -> bool:
    kernels = (kernel for kernel in context.target.kernels if Call in kernel.ops)
    return any(not isinstance(kernel.generate(Layer((node,)), context), Declined) for kernel in kernels)


def _fold(graph: Graph, context: Context | None) -> Graph:
    graph = graph.copy(change=lambda op: op.with_bodies(lambda body: _fold(body, context)) if op.bodies else op)
    for node in graph:
        op, arrays = node.op, [constant_of(value) for value in node.inputs]
        if isinstance(op, Call) and context and not _claimed(node, context):
            results = graph.inline(op.body, node.inputs, node)
        elif op.bodies or isinstance(op, Constant | ReadState) or len(node.outputs) != 1:
            continue
        elif node.output.type.is_fixed and all(array is not None for array in arrays):
            results = graph.add(Constant(np.asarray(op.reference(*arrays))), (), node.origin, node).outputs
        else:
            continue
        for old, new in zip(node.outputs, results, strict=True):
            old.replace_uses(new)
        graph.remove(node)
    graph.remove_unused()
    return graph

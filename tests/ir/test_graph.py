import gc
import shutil
import subprocess

import numpy as np
import pytest
from support.random_graphs import random_graph

from nncore.errors import ModelError
from nncore.ir import Origin, Type, symbol, to_dot, verify
from nncore.ir.verifier import BrokenGraph
from nncore.ops import Builder, ByOp, Map, Reshape, bind


def chain(length):
    b = Builder()
    values = [b.input("x", np.float32, [symbol("N"), 3])]
    for _ in range(length):
        values.append(b.apply("neg", values[-1]))
    return b, b.finish(values[-1]), values


def test_uses_keep_their_order_and_both_ends_of_an_edge():
    b, graph, (x, y) = chain(1)
    z = b.apply("add", x, x)
    assert x.uses == [(y.producer, 0), (z.producer, 0), (z.producer, 1)]
    z.producer.set_input(0, y)
    assert x.uses == [(y.producer, 0), (z.producer, 1)]
    assert y.uses == [(graph.sink, 0), (z.producer, 0)]
    assert (x.sole_user, y.sole_user) == (None, None)
    y.replace_uses(x)
    assert (graph.outputs, y.use_count) == ((x,), 0)
    graph.remove_unused()
    assert len(graph) == 0
    verify(graph)


def test_wrong_edits_are_refused():
    b, graph, (x, y, _) = chain(2)
    with pytest.raises(ValueError, match="still used"):
        graph.remove(y.producer)
    with pytest.raises(ValueError, match="cannot replace"):
        y.replace_uses(b.cast(x, np.int8))
    with pytest.raises(ValueError, match="not in this graph"):
        graph.add(y.op, chain(0)[2])


def test_the_verifier_finds_a_use_before_its_definition():
    _, graph, (_, y, z) = chain(2)
    y.producer.set_input(0, z)
    with pytest.raises(BrokenGraph, match="before it is defined"):
        verify(graph)


def test_nodes_may_be_replaced_while_they_are_iterated():
    _, graph, _ = chain(5)
    visited = 0
    for node in graph:
        visited += 1
        node.output.replace_uses(graph.add_copy(node, node.inputs, before=node).output)
        graph.remove(node)
    assert visited == len(graph) == 5
    verify(graph)


def test_a_copy_infers_its_types_from_its_new_inputs():
    _, graph, _ = chain(2)
    assert graph.copy([Type.of(np.float32, [7, 3])]).outputs[0].shape == (7, 3)
    assert graph.copy([Type.of(np.float32, None)]).outputs[0].type.dims is None
    assert bind(graph, {"N": 2}).outputs[0].shape == (2, 3)
    assert graph.outputs[0].shape == (symbol("N"), 3)


def test_an_inference_error_names_the_source_node():
    b = Builder(origin=Origin("head/flatten", "Reshape"))
    with pytest.raises(ModelError, match=r"node 'head/flatten' \(Reshape\): cannot reshape int8\[2,3\] to \[7\]"):
        b.reshape(b.input("x", np.int8, [2, 3]), [7])


def test_dispatch_by_op():
    table = ByOp()
    table.on(Map)(len)
    assert (table.get(chain(1)[2][1].op), table.get(Reshape(()))) == (len, None)


def test_a_long_chain_is_copied_and_freed_without_recursion():
    _, graph, values = chain(0)
    op = chain(1)[2][1].op
    for _ in range(100_000):
        values = graph.add(op, values).outputs
    assert len(graph.copy()) == 100_000
    del graph, values
    gc.collect()


def test_text_and_dot():
    name = 'a"b\\\n}; evil'
    b = Builder(origin=Origin(name, "Neg"))
    graph = b.finish(b.apply("neg", b.input(name, np.float32, [symbol("N")])))
    assert str(graph).splitlines()[::2] == ["graph(%0: float32[N]):", "  return %1"]
    assert "%1: float32[N] = map(neg($0)) %0" in str(graph)
    assert r'label="a\"b\\ }; evil"' in to_dot(graph)


@pytest.mark.skipif(not shutil.which("dot"), reason="Graphviz is not installed")
def test_graphviz_reads_the_dot_of_any_graph():
    text = "\n".join(to_dot(random_graph(seed, 12)) for seed in range(10))
    assert subprocess.run(["dot", "-Tplain"], input=text, text=True, capture_output=True, check=True).stderr == ""

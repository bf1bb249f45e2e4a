import numpy as np
from support.random_graphs import assert_same, random_graph, random_inputs

from nncore.golden import Golden
from nncore.transform.tiles import tile_of


def test_a_tile_equals_that_slice_of_the_whole():
    kinds = set()
    for seed in range(250):
        graph, rng = random_graph(seed, 12), np.random.default_rng(seed)
        inputs = random_inputs(graph, seed)
        arrays = dict(zip(graph.inputs, inputs, strict=True))
        Golden(graph).run(*inputs, observe=arrays.__setitem__)
        for node in graph:
            if len(node.outputs) != 1 or not node.output.type.size:
                continue
            box = tuple(
                tuple(sorted(map(int, rng.choice(size + 1, 2, replace=False)))) if rng.random() < 0.6 else (0, size)
                for size in node.output.shape
            )
            tile = tile_of(node, box)
            if tile:
                operands = [cut(arrays[x], part) for x, part in zip(node.inputs, tile.boxes, strict=True)]
                with np.errstate(all="ignore"):
                    assert_same([np.asarray(tile.op.reference(*operands))], [cut(arrays[node.output], box)])
                kinds.add(node.op.kind)
    assert kinds == {
        *("map", "conv", "matmul", "pool", "reduce", "cumulate", "sort"),
        *("view", "reshape", "pad", "concat", "gather", "scatter"),
    }


def cut(array, box):
    return np.asarray(array[tuple(slice(*span) for span in box)])

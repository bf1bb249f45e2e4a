"""What holds for every op, on seeded random graphs."""

import numpy as np
import pytest
from support.random_graphs import assert_same, random_graph, random_inputs

from nncore.golden import Golden
from nncore.ir import verify
from nncore.ir.types import F32, I8, I16, I32, I64
from nncore.ops import Builder, Call, Conv, Map, MatMul, Pad, Pool, Reduce, Sizes, constant_of
from nncore.target import COMPUTER, Signature, Target, TypeChecker
from nncore.transform import Journal, optimize, prepare
from nncore.transform.ranges import Ranges
from nncore.transform.rules.slices import TILED, compute_tile

MIXES = {
    "all": None,
    "movement": ["transpose"] * 3
    + ["reshape", "slice", "broadcast", "pad", "concat", "binary", "pool", "conv", "dense"],
    "layers": ["conv"] * 3 + ["dense", "unary", "pool", "binary", "conv_transpose", "cast", "pad", "slice"],
}
PRODUCTS = (Signature((I8, I8), I16), Signature((I8, I8), I32), Signature((I32, I32), I64), Signature((F32, F32), F32))
PICKY = Target(
    "picky",
    checkers=(
        TypeChecker((Conv, MatMul), PRODUCTS),
        TypeChecker((Pool, Reduce, Pad, Map), (Signature((I16,), I16), Signature((I32,), I32))),
    ),
    chip=COMPUTER,
)
SEEDS = [pytest.param(range(120), id="quick"), pytest.param(range(120, 2000), id="long", marks=pytest.mark.slow)]


def two_runs(graph, seed):
    golden = Golden(graph)
    return [y for run in range(2) for y in golden.run(*random_inputs(graph, seed + run))]


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("mix", MIXES)
def test_a_rewrite_keeps_the_result(mix, seeds):
    for seed in seeds:
        graph, journal, target = random_graph(seed, 10, MIXES[mix]), Journal(), [None, Target("plain"), PICKY][seed % 3]
        before = str(graph)
        result = prepare(graph, target, journal=journal) if target else optimize(graph, journal)
        verify(result)
        assert_same(two_runs(result, seed), two_runs(graph, seed))
        assert str(graph) == before
        assert journal.count < 50 * len(graph) + 50, f"the rules do not settle on seed {seed}"
        for node in result if target else ():
            assert not isinstance(node.op, Call | Sizes)


def test_every_patch_keeps_the_result():
    for seed in range(12):
        graph, journal = random_graph(seed), Journal()
        optimize(graph, journal)
        for count in range(journal.count):
            assert_same(two_runs(optimize(graph, Journal(stop_after=count)), seed), two_runs(graph, seed))


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("mix", ["all", "layers"])
def test_a_value_lies_within_its_range(mix, seeds):
    bounded = []

    def check(value, array):
        if bounds := ranges(value):
            bounded.append(value)
            assert (bounds[0] <= array).all() and (array <= bounds[1]).all(), f"seed {seed}, {value.producer}"
            assert np.broadcast_shapes(bounds[0].shape, array.shape) == array.shape

    for seed in seeds:
        graph = random_graph(seed, 10, MIXES[mix])
        ranges = Ranges()
        Golden(graph).run(*random_inputs(graph, seed), observe=check)
    assert sum(constant_of(value) is None for value in bounded) > len(seeds)


def test_a_tile_equals_that_slice_of_the_whole():
    covered = set()
    for seed in range(120):
        graph, rng, arrays = random_graph(seed), np.random.default_rng(seed), {}
        inputs = random_inputs(graph, seed)
        Golden(graph).run(*inputs, observe=arrays.__setitem__)
        arrays |= zip(graph.inputs, inputs, strict=True)
        for node in (node for node in graph if isinstance(node.op, TILED)):
            tile = tuple(tuple(sorted(rng.choice(size + 1, 2, replace=False).tolist())) for size in node.output.shape)
            b = Builder()
            twin = b.node(node.op, *(b.input(None, x.dtype, x.shape) for x in node.inputs))
            if part := compute_tile(b, twin, tile):
                want = arrays[node.output][tuple(slice(*span) for span in tile)]
                assert_same(Golden(b.finish(part)).run(*(arrays[x] for x in node.inputs)), [want])
                covered.add(type(node.op))
    assert covered == set(TILED)

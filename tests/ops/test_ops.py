"""The core ops against definitions that share nothing with them."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from support.random_graphs import random_graph, random_inputs

from nncore.errors import NeedsValue, OpenDimension
from nncore.golden import Golden
from nncore.ir import symbol
from nncore.ir.types import I8, I32
from nncore.ops import Builder, Rounding, Window, composites
from nncore.ops.requantize import finish, match_requantization, scale_float
from nncore.ops.scalar import argument
from nncore.ops.scalar_table import rescale


def test_every_reference_gives_the_type_that_its_access_map_infers():
    def check(value, array):
        assert (array.dtype, array.shape) == value.type, value.op

    for seed in range(150):
        graph = random_graph(seed, 12)
        Golden(graph).run(*random_inputs(graph, seed), observe=check)


def half_away(x):
    return int(math.copysign(math.floor(abs(x) + Fraction(1, 2)), x))


def half_up(x):
    return math.floor(x + Fraction(1, 2))


@pytest.mark.parametrize("rounding", Rounding)
def test_rescale_rounds_as_named(rounding):
    for x, multiplier, shift in itertools.product(
        [*range(-13, 14), -(2**31), 2**31 - 1], [2**30, 2**31 - 1], [0, 31, 32, 33, 62]
    ):
        exact, first = Fraction(x * multiplier, 2**shift), min(shift, 31)
        wanted = {
            Rounding.FLOOR: math.floor(exact),
            Rounding.HALF_UP: half_up(exact),
            Rounding.HALF_AWAY: half_away(exact) if shift else int(exact),
            Rounding.HALF_EVEN: round(exact),
            Rounding.TWICE: half_away(Fraction(half_up(Fraction(x * multiplier, 2**first)), 2 ** (shift - first)))
            if shift
            else int(exact),
        }[rounding]
        assert rescale(*map(np.asarray, (x, multiplier, shift)), rounding) == wanted


@pytest.mark.parametrize("seed", range(20))
def test_convolutions_equal_their_sums(seed):
    rng = np.random.default_rng(seed)
    size, stride, dilation, before, after, groups = (int(rng.integers(1, 4)) for _ in range(6))
    window = Window(size, stride, dilation, before - 1, after - 1)
    x, w = rng.integers(-128, 128, (2, 9, 2 * groups), I8), rng.integers(-128, 128, (3 * groups, size, 2), I8)
    b = Builder()
    operands = b.input("x", I8, x.shape), b.constant(w), [window], groups
    graph = b.finish(
        b.conv(*operands, x_zero=3, w_zero=-2), composites.conv_transpose(b, *operands, x_zero=3, w_zero=-2)
    )
    forward, backward = Golden(graph).run(x)
    wanted = np.zeros_like(forward), np.zeros_like(backward)
    for out, tap, depth, place in itertools.product(range(3 * groups), range(size), range(2), range(16)):
        other, weight, channel = (
            place * stride + tap * dilation - window.before,
            int(w[out, tap, depth]) + 2,
            out // 3 * 2 + depth,
        )
        for result, to, source in (wanted[0], place, other), (wanted[1], other, place):
            if 0 <= to < result.shape[1] and 0 <= source < 9:
                result[:, to, out] += (x[:, source, channel].astype(I32) - 3) * weight
    np.testing.assert_array_equal(forward, wanted[0])
    np.testing.assert_array_equal(backward, wanted[1])


def test_slices_equal_pythons():
    x, ends = np.arange(5), [None, -7, -2, 0, 3, 9]
    for start, stop, step in itertools.product(ends, ends, [-2, -1, 1, 3]):
        b = Builder()
        (got,) = Golden(b.finish(b.slice(b.input("x", x.dtype, x.shape), 0, start, stop, step))).run(x)
        assert got.tolist() == x[start:stop:step].tolist()


def test_shapes_flow_as_values():
    b, T = Builder(), symbol("T")
    shape = b.sizes(b.slice(b.input("x", np.float32, [T, 6]), 0, 4, None).shape)
    halved = b.map(lambda size: (size + 1) / 2, b.concat([shape, b.reduce("mul", shape, [0])], 0))
    assert b.dims(halved) == [(T - 3) // 2, 3, 3 * T - 12]
    with pytest.raises(OpenDimension, match="'T'"):
        b.array(halved)
    with pytest.raises(NeedsValue, match="the input 'count'"):
        b.dims(b.apply("add", halved, b.input("count", np.int64, [1])))


@pytest.mark.parametrize("floating", [False, True])
def test_a_requantisation_is_recognised_with_its_clamps(floating):
    total, bias = argument(2, I32), argument(0, I32)
    if floating:
        expression = scale_float(total + bias, 0.25, -3, I8, low=-3, high=50)
    else:
        expression = finish((total + bias).rescale(argument(1, I32), 35, Rounding.TWICE), -3, I8, -3, 50)
    rule = match_requantization(expression, total, [np.array([5, 6]), np.array([7, 8]), None], 2)
    assert (rule.bias.tolist(), rule.zero, rule.low, rule.high) == ([5, 6], -3, -3, 50)
    assert (rule.scale if floating else rule.multiplier).tolist() == ([0.25] * 2 if floating else [7, 8])
    assert match_requantization(expression, total, [None] * 3, 2) is None

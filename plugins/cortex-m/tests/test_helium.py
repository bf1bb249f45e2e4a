import sys
from typing import ClassVar

import numpy as np
import pytest
from support.cross_targets import Sweeps, check_random_layers, complaint_of, needs

from nncore import api, testing
from nncore.ir.types import I8
from nncore.ops.requantize import finish
from nncore.ops.scalar import tabulate

TARGET, GCC = "cortex-m55", "arm-none-eabi-gcc"
pytestmark = needs("qemu-system-arm")


class TestWithClang(Sweeps):
    target = TARGET


@needs(GCC)
class TestWithGcc(Sweeps):
    target = TARGET
    seed = 100
    options: ClassVar = {"cc": GCC}


def test_instructions_do_what_their_words_mean():
    testing.check_instructions(TARGET)


@pytest.mark.parametrize(("cc", "level"), [("zig", "-O2"), pytest.param(GCC, "-O0", marks=needs(GCC))])
def test_products_are_summed_in_assembly(cc, level):
    kinds = "conv", "pointwise", "depthwise", "matmul"
    kernels = check_random_layers(TARGET, seed=len(cc), count=4, kinds=kinds, cc=cc, level=level)
    assert "summed dense" in kernels and "summed depthwise" in kernels


def layer(b, shape, size, groups, then):
    rng, channels = np.random.default_rng(size), shape[-1]
    x, other = (b.input(None, np.int8, [1, *shape]) for _ in range(2))
    weights = b.constant(rng.integers(-128, 128, [channels, *[size] * (len(shape) - 1), channels // groups]), np.int8)
    total = b.conv(x, weights, [api.Window(size).same(length) for length in shape[:-1]], groups, 7)
    multipliers, shifts = (rng.integers(*ends, channels, np.int32) for ends in ((2**30, 2**31), (39, 42)))
    y = b.map(lambda t, m, s: finish(t.rescale(m, s, api.Rounding.TWICE), -3, I8), total, multipliers, shifts)
    return b.map(then, y, other)


@pytest.mark.parametrize(
    "then",
    [
        lambda y, other: finish(y.cast(np.int32) + other.cast(np.int32), 0, I8),
        lambda y, _: tabulate(y, lambda every: np.roll(every, 9) ^ 85),
    ],
    ids=["residual", "table"],
)
def test_maps_are_finished_with_their_sums_across_bands_and_odd_channels(then):
    b = api.Builder()
    shapes = ((7, 37, 19), 3, 19), ((100, 40), 9, 40), ((5, 18, 11), 3, 1), ((70, 6), 5, 1)
    report = testing.check(b.finish(*(layer(b, *each, then) for each in shapes)), TARGET)
    assert [each.kernel.split()[0] for each in report.layers] == ["summed"] * len(shapes)
    assert not any("in C" in each.variant for each in report.layers)


def test_a_cpu_without_helium_stops_the_build(tmp_path):
    clang = sys.executable, "-m", "ziglang", "cc", "-target", "thumb-freestanding-eabi", "-mcpu=cortex_m33"
    assert "-mcpu=cortex-m55" in complaint_of(clang, TARGET, tmp_path)

"""Any broadcast, reduction and gather gives the golden model's results, from one layer."""

import math
import shutil

import numpy as np
import pytest
from support.unoptimised import compare

from nncore.ir.types import F32, I8, I16, I32, U8
from nncore.ops import Builder, Window, composites
from nncore.ops.requantize import round_float
from nncore.testing import check

TARGETS = [
    "generic",
    "cortex-m4",
    *(pytest.param(name, marks=pytest.mark.slow) for name in ("cortex-m0plus", "rv32imc")),
]


class Maker:
    def __init__(self, seed):
        self.b, self.random, self.arrays = Builder(), np.random.default_rng(seed), []

    def shape(self):
        while math.prod(shape := self.random.choice([1, 2, 3, 5, 8, 19], 4).tolist()) > 1500:
            pass
        return shape

    def tensor(self, dtype, shape):
        self.arrays.append(self.random.uniform(-3, 3, shape) * (1 if dtype == F32 else 42))
        self.arrays[-1] = self.arrays[-1].astype(F32 if dtype == F32 else I32).astype(dtype)
        return self.b.input(None, dtype, shape)

    def broadcast(self, dtype, shape):
        return self.tensor(dtype, [size if self.random.random() < 0.5 else 1 for size in shape])

    def axes(self):
        return self.random.choice(4, self.random.integers(1, 4), replace=False).tolist()

    def map(self):
        shape, dtype = self.shape(), self.random.choice(np.array([I8, I16, I32], object))
        operands = self.tensor(I8, shape), self.broadcast(U8, shape), self.broadcast(I16, shape)
        return self.b.map(lambda x, y, z: ((x.cast(I32) + 3) * y.cast(I32) - z.cast(I32) * 5).cast(dtype), *operands)

    def integer_rows(self):
        b, shape, axes = self.b, self.shape(), self.axes()
        x, table = self.tensor(I8, shape), self.random.integers(0, 999, 256).astype(I32)
        peak = b.reduce(self.random.choice(["max", "min"]), x, axes)
        powers = b.map(lambda x, peak: (peak.cast(I32) - x.cast(I32)).lookup(table) / 3 + 1, x, peak)
        total = b.reduce("add", powers, axes, dtype=self.random.choice(np.array([I16, I32], object)))
        if self.random.random() < 0.3:
            return b.map(lambda total, peak: total.cast(I32) - peak.cast(I32), total, peak)
        share = lambda x, total, by: (x * by.cast(I32) / total.cast(I32)).cast(I8)  # noqa: E731
        return b.map(share, powers, total, self.broadcast(I8, shape))

    def gathers(self):
        b, x = self.b, self.tensor(I8, self.shape())
        first = second = x
        for axis in self.axes():
            indices = self.random.integers(-x.shape[axis], x.shape[axis], (2, self.random.integers(1, 10)))
            rows = indices.reshape(2, *(-1 if each == axis else 1 for each in range(4)))
            first, second = (b.gather(y, b.constant(row), axis) for y, row in zip((first, second), rows, strict=True))
        return b.map(lambda x, y, z: x * z - y, first, second, self.broadcast(I8, first.shape))

    def view(self):
        x = self.b.flip(self.tensor(I16, self.shape()), int(self.random.integers(4)))
        return self.b.transpose(x, self.random.permutation(4).tolist())


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("kind", [Maker.map, Maker.integer_rows, Maker.gathers, Maker.view])
def test_random_layers_equal_the_golden_model(target, kind):
    maker = Maker(0)
    results = [kind(maker) for _ in range(16)]
    program = compare(maker.b.finish(*results), maker.arrays, target)
    assert kind is Maker.view or len(program.schedule.steps) == len(results)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("goal", ["speed", "flash"])
def test_softmax_and_norms_need_no_tensor_in_between(target, goal):
    maker, results = Maker(1), []
    for _ in range(4):
        results.append(composites.softmax(maker.b, maker.tensor(F32, maker.shape()), maker.axes()[0]))
        results.append(composites.normalize(maker.b, maker.tensor(F32, maker.shape()), maker.axes(), 0.1))
    report = check(maker.b.finish(*results), target, optimize=goal)
    assert report.verified
    assert len(report.layers) <= len(results)


@pytest.mark.skipif(not shutil.which("qemu-system-arm"), reason="needs QEMU")
def test_rows_run_in_vectors_where_they_lie_in_one_piece():
    maker = Maker(0)
    results = [maker.gathers() for _ in range(16)]
    for length in 4, 7, 16, 37:
        x, floats = maker.tensor(I8, [3, length]), maker.tensor(F32, [2, 3, length])
        peak = maker.b.reduce("max", x, [1])
        total = maker.b.reduce("add", maker.b.map(lambda x, peak: peak.cast(I32) - x.cast(I32), x, peak), [1])
        results.append(maker.b.map(lambda x, total: (x.cast(I32) * 9 + total / 7).cast(I16), x, total))
        results.append(maker.b.apply("sub", floats, maker.b.reduce("min", floats, [1, 2])))
    steps = compare(maker.b.finish(*results), maker.arrays, "cortex-m55").schedule.steps
    assert len(steps) == len(results)
    assert [step.choice.code.variant for step in steps].count("in vectors") > 8


@pytest.mark.parametrize("target", TARGETS)
def test_a_long_function_of_a_byte_becomes_a_table_for_each_channel(target):
    maker, offsets = Maker(0), np.float32([0.5, -7.1, 20])
    y = maker.b.map(
        lambda x, c: round_float((x.cast(F32) * 0.37 + c) / 0.41, 3, I8), maker.tensor(I8, [400, 3]), offsets
    )
    program = compare(maker.b.finish(y), maker.arrays, target)
    assert 3 * 256 in [array.size for array in program.schedule.steps[0].choice.code.constants.values()]


@pytest.mark.parametrize("target", TARGETS)
def test_small_pools_are_maps_of_their_taps(target):
    maker, results = Maker(0), []
    for how, dtype, rows, columns in (
        ("max", F32, Window(2, 2), Window(2, 2)),
        ("add", F32, Window(), Window(3, 1, 2)),
        ("min", I16, Window(2, 1), Window(2, 3)),
        ("add", I16, Window(1, 2), Window(4, 2)),
    ):
        x = maker.b.map(lambda x: -x, maker.tensor(dtype, [2, 5, 9, maker.random.choice([1, 3, 11]).item()]))
        results.append(maker.b.pool(how, x, [Window(), rows, columns, Window()], dtype))
    program = compare(maker.b.finish(*results), maker.arrays, target)
    assert [step.choice.kernel for step in program.schedule.steps].count("small pool") == len(results)


@pytest.mark.parametrize("target", TARGETS)
def test_channel_sums_survive_the_greatest_bytes(target):
    maker, results = Maker(0), []
    for dtype, shape in (I8, [2, 23, 23, 8]), (U8, [1, 16, 16, 4]), (I8, [1, 1, 3, 12]), (U8, [1, 7, 37, 4]):
        x = maker.tensor(dtype, shape)
        maker.arrays[-1][..., :3] = np.array([127, -128, -1]).astype(dtype)
        windows = [Window(), Window(shape[1], 2), Window(shape[2]), Window()]
        results += [maker.b.reduce("add", x, [1, 2], dtype=I32), maker.b.pool("add", x, windows, I32)]
    program = compare(maker.b.finish(*results), maker.arrays, target)
    assert {step.choice.kernel for step in program.schedule.steps} == {"channel sums"}


def test_a_layer_that_reads_one_tensor_twice_lends_no_code_to_one_that_reads_two():
    maker = Maker(0)
    b, (x, y, z, other) = maker.b, (maker.tensor(F32, [4, 20]) for _ in range(4))
    pairs = (x, x), (y, z), (other, other)
    results = [b.apply("sub", first, b.reduce("max", second, [1])) for first, second in pairs]
    program = compare(b.finish(*results), maker.arrays, "generic")
    assert [step.choice.kernel for step in program.schedule.steps] == ["rows"] * 3

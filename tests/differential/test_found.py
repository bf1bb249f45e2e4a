"""Faults that random models have found, each in its smallest form."""

import shutil

import numpy as np
import pytest
from differential.trials import usable_targets
from support.onnx_models import parse, single_node
from support.tflite_models import Tensor, single, write

from nncore import testing
from nncore.errors import CannotStayOpen, ModelError
from nncore.formats import load
from nncore.ir.types import F32, I8
from nncore.ops import Builder, Rounding, Window
from nncore.ops.requantize import finish, scale_float
from nncore.ops.scalar import literal


def on(*targets):
    unusable = set(targets) - set(usable_targets())
    marked = [pytest.param(name, marks=pytest.mark.skipif(name in unusable, reason="cannot run")) for name in targets]
    return pytest.mark.parametrize("target", marked)


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def assert_verified(model, target, **options):
    assert testing.check(model.SerializeToString(), target, **options).verified


@on("aarch64")
@pytest.mark.parametrize(("channels", "taps", "outputs"), [(7, 2, 9), (33, 3, 32), (33, 5, 9)])
def test_no_float_beyond_a_window_is_multiplied_by_zero(target, channels, taps, outputs):
    assert_verified(single_node("Conv", [noise(1, channels, 10, 10), noise(outputs, channels, taps, taps)]), target)


@on("cortex-m55")
def test_conversions_next_to_a_power_of_two(target):
    text = """g (int8[35] x, float[35] f) => (float[35] y, int8[35] z) {
        y = DequantizeLinear(x, scale)
        scaled = Div(f, scale)
        z = Cast<to = 3>(scaled)
    }"""
    assert_verified(parse(text, scale=np.float32(1 / 16)), target)


@on("cortex-m55")
def test_a_nan_is_not_less_than_a_number(target):
    text = """g (float[40] x) => (float[40] a, float[40] b, float[40] c, bool[40] d) {
        a = Relu(x)
        b = Clip(x, low, high)
        c = Min(high, x)
        d = LessOrEqual(x, high)
    }"""
    x = np.where(np.arange(40) % 3, noise(40), np.nan)
    assert_verified(parse(text, low=np.float32(-1), high=np.float32(0.5)), target, inputs=[x])


@on("cortex-m55")
@pytest.mark.parametrize("level", ["-Os", "-O2"])
def test_a_nan_is_not_equal_to_itself(target, level):
    text = """g (float[3, 11] x, float[11] z) => (int32[3, 11] a, bool[3, 11] b, float[3, 11] c) {
        q = Div(x, z)
        a = Cast<to = 6>(q)
        b = IsNaN(x)
        c = Max(z, x)
    }"""
    x = np.where(np.arange(11) % 3, noise(3, 11), np.nan)
    assert_verified(parse(text), target, inputs=[x, noise(11)], cc=f"zig {level}")


@on("cortex-m55")
@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="needs arm-none-eabi-gcc")
def test_a_vector_is_stored_before_its_last_elements_are_read(target):
    assert_verified(single_node("ReduceSum", [noise(48, 8), np.array([1])]), target, cc="arm-none-eabi-gcc -O3")


@on("rv64gcv")
def test_sums_are_stored_before_they_are_read_with_a_stride(target):
    x, y = Tensor("int8", (1, 2, 4, 2), 0.1, -22), Tensor("int8", (1, 2, 2, 2), 0.1, -22)
    fields = {"filterHeight": 2, "filterWidth": 3, "strideH": 1, "strideW": 3}
    assert testing.check(write(single("AVERAGE_POOL_2D", [x], y, "Pool2D", **fields)), target).verified


@on("cortex-m0plus", "cortex-m3", "cortex-m4", "rv32imc")
@pytest.mark.parametrize(("low", "high"), [(0, 127), (0, 1), (-128, 0), (5, 9), (-9, -5)])
def test_weights_on_one_side_of_zero(target, low, high):
    rng, b = np.random.default_rng(0), Builder()
    weights, bias = rng.integers(low, high + 1, [27, 4], np.int8), rng.integers(-500, 500, 4, np.int32)
    weights[:2, 0] = low, high
    total = b.matmul(b.input("x", np.int8, [20, 27]), b.constant(weights), 3)
    y = b.map(lambda total, bias: scale_float(total + bias, literal(0.1 / (high - low), F32), 0, I8), total, bias)
    assert testing.check(b.finish(y), target).verified


@pytest.mark.parametrize("operator", ["Softmax", "GlobalAveragePool", "AveragePool", "CumSum"])
def test_a_long_sum_of_equal_floats_raises_no_false_alarm(operator):
    operands = [noise(1, 1, 15_000), *[np.array(2)] * (operator == "CumSum")]
    model = single_node(operator, operands, **{"kernel_shape": [14_999]} if operator == "AveragePool" else {})
    assert_verified(model, "generic", inputs=[np.stack([operands[0], operands[0] * 0 + 0.1])])


def test_truths_are_not_multiplied_and_a_table_is_not_empty():
    b = Builder()
    with pytest.raises(ModelError, match="needs numbers"):
        b.matmul(b.input("x", bool, [2, 2]), b.constant(noise(2, 2)))
    with pytest.raises(ModelError, match="no entries"):
        b.map(lambda index: index.lookup(noise(0)), b.input("index", np.int8, [2]))


@pytest.mark.parametrize("target", [name for name in usable_targets() if name in ("generic", "cortex-m55")])
def test_a_layer_may_end_in_two_tables(target):
    b, rng = Builder(), np.random.default_rng(0)
    first, second = rng.permutation(256).astype(np.uint8), rng.permutation(256).astype(np.uint8)
    total = b.matmul(b.input("x", np.int8, [1, 144]), b.constant(rng.integers(-9, 9, (144, 3), np.int8)))
    narrow = b.map(lambda total: total.rescale(2**30, 36, Rounding.TWICE).clamp(0, 127).cast(np.int8), total)
    graph = b.finish(b.map(lambda x: x.bitcast(np.uint8).lookup(first).lookup(second), narrow))
    assert testing.check(graph, target).verified


def test_gcc_keeps_a_layer_that_reads_several_tables_from_one_file():
    sizes = [None, np.float32([1, 2, 2, 1])]
    resize = load(single_node("Resize", [np.zeros((1, 32, 32, 8), np.float32), *sizes], mode="linear"))
    b = Builder()
    x = b.map(lambda x: x.cast(np.float32) * np.float32(0.02), b.input("x", np.int8, [1, 32, 32, 8]))
    graph = b.finish(*b.graph.inline(resize, [x]))
    assert testing.check(graph, "generic", binary_weights=True, cc="cc").verified


@pytest.mark.parametrize("width", [9, 13, 15])
def test_a_loop_is_not_unrolled_beyond_its_length(width):
    b = Builder()
    x = b.slice(b.input("x", I8, [2, 24, width + 1, 24]), 2, 0, width)
    assert testing.check(b.finish(b.transpose(x, [0, 3, 1, 2])), "generic").verified


@on("cortex-m0plus")
def test_words_are_loaded_through_a_pointer_that_stands_between_words(target):
    b, rng = Builder(), np.random.default_rng(0)
    weights = b.constant(rng.integers(-127, 128, (3, 5, 2, 1), np.int8))
    total = b.conv(b.input("x", I8, [1, 24, 15, 3]), weights, [Window(5, 3), Window(2, 2, 3)], 3, 40)
    multipliers = rng.integers(2**30, 2**31, 3, np.int32)
    y = b.map(lambda total, by: finish(total.rescale(by, 40, Rounding.TWICE), 127, I8, 127), total, multipliers)
    assert testing.check(b.finish(y), "rp2040", optimize="flash").verified


@pytest.mark.skipif(not shutil.which("arm-none-eabi-gcc"), reason="needs arm-none-eabi-gcc")
@on("cortex-m0plus")
def test_gcc_reloads_the_registers_that_a_small_frame_is_popped_into(target):
    text = """g (int64[N, 19] x) => (int64[N, 19] y) {
        flat = Reshape(x, all)
        first = Gather(flat, zero)
        negative = Less(first, zero)
        y = If<
            then_branch = t () => (int64[N, 19] sums) { sums = CumSum<exclusive = 1, reverse = 1>(x, one) },
            else_branch = e () => (int64[N, 19] same) { same = Identity(x) }
        >(negative)
    }"""
    model = parse(text, all=[-1], zero=0, one=1).SerializeToString()
    x = np.arange(-9, 48).reshape(3, 19)
    assert testing.check(model, target, dims={"N": "..7"}, inputs=[x], cc="arm-none-eabi-gcc -Os").verified


@on("xtensa-lx7-pie")
def test_the_copies_of_many_narrow_tiles_are_not_unrolled(target):
    model = single_node("Conv", [noise(2, 24, 10, 14), noise(17, 24, 5, 5)], pads=[2] * 4).SerializeToString()
    report = testing.check(model, target, memory={"l1": 10_000})
    assert report.verified
    assert report.flash_bytes < 2 * report.weight_bytes


@on("cortex-m55")
@pytest.mark.parametrize("exponent", [3, 6, 7, 10])
def test_plain_loops_convert_next_to_a_power_of_two(target, exponent):
    b = Builder()
    windows = [Window(), Window(), Window(3, before=1), Window(3, before=2, after=1)]
    pooled = b.pool("max", b.input("x", I8, [1, 4, 7, 10]), windows)
    assert testing.check(b.finish(b.map(lambda x: x.cast(F32) * 2.0**-exponent, pooled)), target).verified


@on("generic", "wasm-simd")
@pytest.mark.parametrize("goal", ["speed", "flash"])
def test_a_band_of_a_whole_tile_ends_at_the_count_of_rows(target, goal):
    text = """g (int8[1, 1, N] x) => (int8[1, 8, N] kept, int8[1, 32, N] y) {
        kept = QLinearConv(x, one, low, few, scale, zero, one, zero)
        y = QLinearConv(x, one, low, many, scale, zero, one, zero)
    }"""
    few, many = (np.random.default_rng(n).integers(-127, 128, (n, 1, 1), np.int8) for n in (8, 32))
    numbers = {"one": np.float32(1), "scale": np.float32(0.01), "low": np.int8(-128), "zero": np.int8(0)}
    model = parse(text, few=few, many=many, **numbers).SerializeToString()
    assert testing.check(model, target, dims={"N": "..62"}, optimize=goal).verified


def test_a_size_that_data_decides_in_a_loop_of_one_trip_is_refused():
    text = """g (float[1, N] x, bool c) => (float[N] y) {
        y, unused = Scan<num_scan_inputs = 1, body = b (float[1] s, float[N] row) => (float[N] next, float[M] out) {
            next = Max(s, row)
            out = If<
                then_branch = t () => (float[1] short) { short = Identity(s) },
                else_branch = e () => (float[N] long) { long = Mul(s, row) }
            >(c)
        }>(start, x)
    }"""
    model = parse(text, start=noise(1)).SerializeToString()
    with pytest.raises(CannotStayOpen):
        testing.check(model, "generic", dims={"N": "..1"})

"""The corners of the plugin's own microkernels. Each layer names words that its kernel and variant must contain."""

import numpy as np
import pytest
from nncore_target_esp32.vector import sums
from support.register_layers import INT4, Layers, far_offsets, left_over_pixels, same

from nncore import api, testing
from nncore.ops import Rounding, Window
from nncore.ops.requantize import finish


def product(layers, name, expected, shape, weights, x_type=np.int8, windows=(), groups=1, zeros=(0, 0), scale=None):
    """With these very weights. Without a scale, the sums are the result."""
    layers.start(name, expected)
    windows = list(windows) or [Window()] * (len(shape) - 2)
    total = layers.b.conv(layers.input(shape, x_type), layers.b.constant(weights), windows, groups, *zeros)
    if scale is not None:
        fraction, exponent = np.frexp(scale * layers.random.uniform(0.5, 1, len(weights)))
        numbers = np.int32(fraction * 2**31), np.int32(31 - exponent)
        total = layers.b.map(
            lambda x, m, s: finish(x.rescale(m, s, Rounding.TWICE), 3, np.dtype(x_type)), total, *numbers
        )
    layers.outputs.append(total)


def random_weights(layers, shape, dtype=np.int8):
    return layers.random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape).astype(dtype)


def full_lanes():
    """The made-up samples include all -128 and all 127, which take every sum to its bound."""
    layers = Layers()
    extreme = np.int8([127, -128, 126, -127] * 4)[:, None, None].repeat(100, 2)
    product(layers, "extreme", "7 chunks", [1, 3, 100], extreme)
    product(layers, "small", "16 lanes, plain", [1, 3, 100], extreme // 4)
    taps = extreme[:, :, :49].reshape(16, 7, 7, 1)
    product(layers, "many taps", "2 chunks", [1, 8, 8, 16], taps, windows=[same(7), same(7)], groups=16)
    return layers


def requantisations():
    layers, window = Layers(), [same(3), same(3)]
    layers.conv("ties", "float scale", [1, 6, 6, 5], 11, window, scale=np.float32(2.0 ** -np.arange(7, 18)))
    layers.conv("rectified", "vector line", [1, 5, 8], 22, [Window()], zero=-128)
    layers.conv("both signs", "vector line", [1, 40, 3], 16, [Window()], scale=np.linspace(0.004, 0.2, 16))
    scale, bias = [0.2, 1.3 * 2.0**-24, 1.7 * 2.0**-17, 0.003], [5, 2**23 * 3, -(2**20), 2**30]
    layers.conv("far apart", "vector line", [1, 7, 40], 4, [Window()], scale=scale, bias=bias)
    layers.conv(
        "magnifying", "vector line", [1, 9, 1], 10, [Window()], scale=[0.6, 1.5, 0.9, 0.1, 3] * 2, bias=[0] * 10
    )
    layers.conv("huge", "plain sums", [1, 9, 1], 10, [Window()], scale=[900.0, 0.1] * 5, bias=[0] * 10)
    return layers


def alignments():
    layers = Layers()
    for inputs, outputs in (1, 8), (2, 5), (3, 24), (4, 7), (8, 17), (24, 40), (33, 32):
        layers.conv(f"{inputs} to {outputs}", "vector", [2, 5, 4, inputs], outputs, [same(3, 2), Window(2)])
        layers.conv(f"{outputs} apart", "vector", [1, 4, 5, outputs], outputs, [same(3), same(3, 2)], groups=outputs)
    layers.conv("groups", "vector", [1, 6, 6], 30, [same(3)], groups=3)
    layers.conv("volume", "vector", [1, 4, 5, 4, 4], 8, [Window(2), same(3, 2), Window(2)])
    layers.conv("nibbles", "vector", [1, 6, 6, 7], 35, [same(3), same(3)], w_type=INT4)
    return layers


def other_types(expected="vector"):
    layers, window = Layers(), [same(3)]
    unsigned, signed = random_weights(layers, (20, 3, 21), np.uint8), random_weights(layers, (13, 3, 21))
    for pixels in 1, 9:
        kernel = expected if pixels > 1 or expected == "vector" else "dense"
        product(layers, f"uint8 {pixels}", kernel, [1, pixels, 21], unsigned, np.uint8, window, 1, (120, 90), 2e-4)
        product(layers, f"16x8 {pixels}", expected, [1, pixels, 21], signed, np.int16, window, scale=3e-3)
        product(layers, f"int8 {pixels}", expected, [1, pixels, 21], signed, np.int8, window, 1, (-9, 0), 3e-4)
    product(layers, "16x8 apart", "", [1, 9, 13], signed[:, :, :1], np.int16, window, 13, scale=1e-2)
    product(layers, "uint8 apart", "", [1, 9, 20], unsigned[:, :, :1], np.uint8, window, 20, (120, 200), 2e-3)
    return layers


def pools_and_additions():
    layers = Layers()
    b = layers.b
    for channels, dtype, window in (4, np.int8, Window(2, 2)), (19, np.uint8, same(3, 2)), (16, np.int16, same(5)):
        for how, wide, kernel in ("max", None, "vector maximum"), ("add", np.dtype("int32"), "vector product"):
            layers.start(f"{how} {channels}", kernel)
            x = layers.input([2, 7, 8, channels], dtype)
            layers.outputs.append(b.pool(how, x, [Window(), window, window, Window()], wide))
    for size, dtype, shift in (16, np.int8, 15), (45, np.uint8, 22), (7, np.int8, 9):
        layers.start(f"sum of {size}", "vector sum")

        def weighted(x, y, shift=shift, dtype=dtype):
            total = (x.cast(np.int32) - 3) * (5 << shift - 3) + (y.cast(np.int32) + 7) * (77 - (3 << shift - 2)) + 1234
            return finish(total >> shift, 9, np.dtype(dtype), low=4)

        layers.outputs.append(b.map(weighted, layers.input([3, size], dtype), layers.input([3, size])))
    return layers


def every_total():
    """One input and one weight, so that the samples meet most totals, and so most steps, of each channel."""
    layers = Layers(1)
    for most in 0.01, 0.3, 0.7, 6:
        for dtype in np.int8, np.int16:
            weights = layers.random.integers(-3, 4, (24, 1, 1)).astype(np.int8)
            scale = most * 2.0 ** -layers.random.uniform(0, 5, 24)
            epilogue = "vector line" if dtype is np.int8 or most < 0.5 else "plain sums"
            product(layers, f"{most} {dtype.__name__}", epilogue, [1, 300, 1], weights, dtype, scale=scale)
    return layers


@pytest.mark.parametrize(
    "corner", [every_total, full_lanes, requantisations, alignments, other_types, pools_and_additions]
)
def test_vector_kernels(corner):
    corner().check("esp32-s3")


def test_a_sum_that_is_too_long_for_its_lane_is_caught(monkeypatch):
    monkeypatch.setattr(sums, "_LANE_LIMIT", 2**20)
    with pytest.raises(api.Failure, match=r"'extreme'.* is the first layer that differs"):
        full_lanes().check("esp32-s3")


def test_mac16():
    layers = other_types("mac16")
    ties = np.float32(2.0 ** -np.arange(7, 15))
    layers.conv("ties", "pixels, guarded", [1, 7, 5, 6], 8, [same(3), same(3)], scale=ties)
    layers.conv("groups", "mac16", [2, 11, 34], 18, [Window(2, 2)], groups=2)
    layers.check("esp32")


@pytest.mark.parametrize("corner", [pytest.param(far_offsets, marks=pytest.mark.slow), left_over_pixels])
def test_register_kernels(corner):
    layers = corner()
    layers.expected = dict.fromkeys(layers.expected, "")
    layers.check("esp32")


@pytest.mark.parametrize(("target", "kind"), [("esp32", "depthwise"), ("esp32", "add"), ("esp32-s3", "add")])
def test_a_few_layers_equal_the_golden_model(target, kind):
    assert testing.check(testing.problem(kind, 0, "int8", 2), target).verified


@pytest.mark.parametrize(("target", "kind"), [("esp32", "conv"), ("esp32-s3", "fully_connected")])
def test_a_few_float_layers_equal_the_golden_model(target, kind):
    assert testing.check(testing.problem(kind, 0, "float32", 2), target).verified

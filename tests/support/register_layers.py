"""Layers that reach the corners of the kernels in `nncore.kernels.registers`, for any target that uses them."""

import ml_dtypes
import numpy as np

from nncore import testing
from nncore.ir import Interface, Origin, Port
from nncore.ir.types import I8
from nncore.ops import Builder, Rounding, Window
from nncore.ops.requantize import finish, round_float, scale_float

INT4 = np.dtype(ml_dtypes.int4)


class Layers:
    """Unconnected layers in one model. Each names words that its kernel and variant must contain."""

    def __init__(self, seed=0):
        self.b, self.random, self.outputs, self.expected = Builder(), np.random.default_rng(seed), [], {}
        self.inputs = 0

    def start(self, name, expected):
        self.b.origin, self.expected[name] = Origin(name, "test"), expected

    def input(self, shape, dtype=np.int8):
        self.inputs += 1
        return self.b.input(f"x{self.inputs}", dtype, shape)

    def conv(
        self, name, expected, shape, outputs, windows, groups=1, w_type=np.int8, scale=None, bias=None, zero=-3, **more
    ):
        """`more` may give the `weights`, their `most`, and the `x_type`."""
        self.start(name, expected)
        x, most = self.input(shape, more.get("x_type", np.int8)), more.get("most", 7 if w_type == INT4 else 127)
        size = outputs, *(window.size for window in windows), shape[-1] // groups
        drawn = self.random.integers(-most - (most == 7), most + 1, size)
        w = self.b.constant(np.broadcast_to(more.get("weights", drawn), size), w_type)
        total, spread = self.b.conv(x, w, windows, groups, x_zero=7), most * np.sqrt(np.prod(size[1:]))
        bias = self.random.normal(0, 10 * spread, outputs).astype(np.int32) if bias is None else np.int32(bias)
        if scale is not None and np.asarray(scale).dtype == np.float32:
            self.outputs.append(self.b.map(lambda x, c, s: scale_float(x + c, s, zero, I8), total, bias, scale))
            return
        fraction, exponent = np.frexp(self.random.uniform(0.5, 2, outputs) / spread if scale is None else scale)

        def requantize(x, c, multiplier, shift):
            return finish((x + c).rescale(multiplier, shift, Rounding.TWICE), zero, I8)

        self.outputs.append(self.b.map(requantize, total, bias, np.int32(fraction * 2**31), np.int32(31 - exponent)))

    def leave_room(self, nbytes):
        """Makes the arena so much larger, and scratch the cheaper."""
        self.b.origin = Origin("room", "test")
        self.outputs.append(self.b.apply("neg", self.input([nbytes])))

    def check(self, target, **options):
        graph = self.b.finish(*self.outputs)
        graph.interface = Interface(
            tuple(Port(f"x{n}") for n in range(self.inputs)), tuple(Port(f"y{n}") for n in range(len(self.outputs)))
        )
        report = testing.check(graph, target, **options)
        ran = {layer.name: f"{layer.kernel} {layer.variant}" for layer in report.layers}
        assert report.verified
        assert all(words in ran[name] for name, words in self.expected.items()), ran
        return report


def same(size, stride=1):
    return Window(size, int(stride), before=(size - 1) // 2, after=size // 2)


def requantisations():
    """Scales that are powers of two make ties common, and no line rounds those to even."""
    layers, ties = Layers(), np.float32(2.0 ** -np.arange(7, 11))
    layers.conv("ties", "guarded", [1, 12, 12, 5], 4, [same(3), same(3)], scale=ties)
    layers.conv("ties by channel", "guarded", [1, 16, 16, 4], 4, [same(3), same(3)], groups=4, scale=ties)
    layers.conv("rectified", "multiply", [1, 5, 8], 6, [Window()], zero=-128)
    scale, bias = [2.0**-9, 1.3 * 2.0**-24, 1.7 * 2.0**-23, 0.003], [5, 2**23 * 3, -(2**29), 2**30]
    layers.conv("nearly dead", "multiply", [1, 7, 40], 4, [Window()], scale=scale, bias=bias)
    return layers


def far_offsets():
    """Further than loads, stores and branches reach."""
    layers = Layers()
    layers.conv("wide depthwise", "depthwise", [1, 3, 9, 700], 700, [same(3), same(3)], groups=700)
    layers.conv("large depthwise", "depthwise", [1, 9, 14, 3], 6, [same(9, 2), same(9)], groups=3)
    layers.conv("wide result", "dense", [1, 7, 3], 2101, [Window()])
    layers.conv("long rows", "dense", [1, 3, 1500, 3], 5, [Window(3), Window(2, 200)])
    return layers


def left_over_pixels():
    layers = Layers()
    for pixels in 2, 4, 5, 7, 11:
        layers.conv(f"{pixels} in line", "dense", [1, pixels, 12], 5, [Window()])
        layers.conv(f"{pixels} padded", "dense", [1, pixels, 3], 16, [same(3)])
    layers.conv("one window", "dense", [1, 4, 5, 3], 7, [Window(3, 2, before=0), Window(2, 4, 3, 1)])
    return layers


def narrow_weights():
    layers = Layers()
    layers.conv("pixels", "4-bit", [1, 6, 6, 7], 9, [same(3), same(3)], w_type=INT4)
    layers.conv("small window", "4-bit", [1, 6, 9, 5], 5, [same(3), same(3)], groups=5, w_type=INT4)
    layers.conv("large window", "4-bit", [1, 9, 9, 3], 3, [same(7, 2), same(7, 2)], groups=3, w_type=INT4)
    layers.conv("one pixel", "4-bit", [1, 1, 203], 67, [Window()], w_type=INT4)
    return layers


def maps():
    layers = Layers()
    b, numbers = layers.b, np.int32(layers.random.integers(-(2**15), 2**15, (3, 11)))

    def weighted(x, y, first, second, addend):
        return finish((x.cast(np.int32) * first + y.cast(np.int32) * second + addend) >> 15, 9, I8, low=-20)

    def shifted(x, offset):
        return round_float((x.cast(np.float32) * 0.37 + offset) / 0.41, 3, I8)

    layers.start("by channel", "rows")
    layers.outputs.append(b.map(weighted, layers.input([9, 11]), layers.input([9, 11], np.uint8), *numbers))
    layers.start("offsets", "rows")
    layers.outputs.append(b.map(shifted, layers.input([400, 3]), np.float32([0.5, -7.1, 20])))
    return layers


def products():
    layers = Layers()

    def scaled(first_zero, second_zero, zero, rounding):
        def product(x, y):
            total = (x.cast(np.int32) - first_zero) * (y.cast(np.int32) - second_zero)
            return finish(total.rescale(1_987_654_321, 38, rounding), zero, I8)

        return product

    for name, dtype, shape, numbers in (
        ("by channel", np.int8, [1, 11], (-58, -128, -58, Rounding.TWICE)),
        ("by element", np.int8, [70, 11], (0, 127, -128, Rounding.TWICE)),
        ("unsigned", np.uint8, [1, 11], (5, 255, 20, Rounding.HALF_UP)),
    ):
        layers.start(name, "rows")
        layers.outputs.append(layers.b.map(scaled(*numbers), layers.input([70, 11]), layers.input(shape, dtype)))
    return layers


def two_activations():
    layers = Layers()
    for number, (x_shape, w_shape, w_type, zeros) in enumerate(
        [
            ([2, 3, 7, 8], [2, 1, 8, 5], np.int8, (-128, 9)),
            ([1, 13, 11], [3, 11, 16], np.int8, (4, 0)),
            ([6, 7], [7, 1], np.uint8, (0, 130)),
        ]
    ):
        for form in "requantised", "by channel", "plain":
            layers.start(f"{form} {number}", "dense")
            total = layers.b.matmul(layers.input(x_shape), layers.input(w_shape, w_type), *zeros)
            multiplier = np.int32(layers.random.integers(2**30, 2**31, w_shape[-1] if form == "by channel" else 1))
            scaled = layers.b.map(lambda x, m: finish(x.rescale(m, 39, Rounding.TWICE), 7, I8), total, multiplier)
            layers.outputs.append(total if form == "plain" else scaled)
    return layers


def max_pools():
    layers = Layers()
    for channels, dtype, window in (4, np.int8, Window(2, 2)), (11, np.uint8, same(3, 2)), (30, np.int8, same(3)):
        layers.start(f"{channels} channels", "pool")
        x = layers.input([2, 7, 8, channels], dtype)
        layers.outputs.append(layers.b.pool("max", x, [Window(), window, window._replace(dilation=2), Window()]))
    return layers


def full_fields():
    """The greatest sums that three products in one multiply allow, of either sign, and the least that they do not."""
    layers, signs = Layers(), np.resize([1, 1, -1, 1, -1, -1, 1, -1], 32)[:, None, None]
    for name, depth, expected in ("full", 64, "triple"), ("too full", 65, "folded"):
        layers.conv(name, expected, [1, 300, depth], 32, [Window()], weights=127 * signs, scale=np.full(32, 2.0**-13.1))
    layers.conv("unsigned", "triple", [1, 300, 32], 32, [Window()], weights=127 * signs, x_type=np.uint8, zero=-128)
    layers.leave_room(40_000)
    return layers


def large_layers(seed):
    """Random ones, with pixels enough to repay blocks, staging and Winograd's method."""
    layers = Layers(seed)
    random = layers.random
    for number in range(4):
        sizes = random.integers(5, 19, 2) if random.random() < 0.75 else random.integers(30, 150, 1)
        stride, channels = random.choice([1, 1, 1, 2]), random.choice([3, 8, 12, 13, 16, 24])
        taps = random.choice([1, 2, 3, 3, 3, 3, 3, 5], len(sizes) if random.random() < 0.3 else 1)
        windows = [
            same(n, stride) if random.random() < 0.8 else Window(n, int(stride))
            for n in np.resize(taps, len(sizes)).tolist()
        ]
        groups = channels if random.random() < 0.2 else 1
        shape = [random.choice([1, 1, 2]), *sizes, channels]
        outputs = groups if groups > 1 else random.choice([2, 7, 8, 14, 16, 20])
        more = {"most": random.choice([40, 127]), "x_type": [np.int8, np.uint8][int(random.random() < 0.2)]}
        zero = int(random.choice([-128, 5]))
        layers.conv(f"layer {number}", "", list(map(int, shape)), int(outputs), windows, int(groups), zero=zero, **more)
    layers.leave_room(int(random.choice([100, 40_000])))
    return layers


def firmware_layers():
    """One of each assembly function, on sizes that leave words unaligned."""
    layers = requantisations()
    layers.expected.clear()
    layers.conv("patches", "", [1, 14, 13, 13], 14, [same(3), same(3)])
    layers.conv("first", "", [1, 21, 21, 3], 8, [same(3, 2), same(3, 2)])
    layers.conv("one pixel", "", [1, 1, 70], 18, [Window()], groups=2)
    layers.conv("halves", "", [1, 9, 3], 4, [same(3)], x_type=np.int16, scale=np.full(4, 2.0**-16.5))
    layers.start("maxima", "")
    layers.outputs.append(layers.b.pool("max", layers.input([1, 6, 6, 7]), [Window(), *[Window(2, 2)] * 2, Window()]))
    layers.leave_room(50_000)
    return layers


CORNERS = requantisations, far_offsets, left_over_pixels, narrow_weights, maps, products, two_activations, max_pools

"""Seeded random graphs over every core op, with inputs for them.

Integer results are exact under any valid rewrite or kernel: a float that rounding may have touched never reaches a
comparison or an integer.
"""

import numpy as np

from nncore.ir import Interface, Port
from nncore.ir.types import BOOL, F16, F32, I8, I16, I32, I64, U8, is_float, is_integer, limits
from nncore.ops import Builder, Check, Pick, ReadState, Rounding, Variable, Window, WriteState, composites, scalar
from nncore.ops.requantize import finish, scale_float

MOST_ELEMENTS = 4000


def random_array(rng, dtype, shape):
    """Floats are small multiples of 1/8. Integers include their type's extremes, up to 16 bits."""
    dtype = np.dtype(dtype)
    if is_float(dtype):
        return np.asarray(rng.integers(-16, 17, shape) / 8).astype(dtype)
    low, high = limits(dtype)
    low, high = max(low, -40_000), min(high, 40_000)
    extremes = np.where(rng.random(shape) < 0.5, low, high)
    return np.where(rng.random(shape) < 0.1, extremes, rng.integers(low, high + 1, shape)).astype(dtype)


def random_inputs(graph, seed):
    rng = np.random.default_rng(seed)
    return [random_array(rng, value.dtype, value.type.fixed) for value in graph.inputs]


def assert_same(got, want):
    """Integers are equal; floats agree to 1e-4 of the largest in their array."""
    assert [(x.dtype, x.shape) for x in got] == [(x.dtype, x.shape) for x in want]
    for a, b in zip(got, want, strict=True):
        if is_float(b.dtype):
            np.testing.assert_allclose(a, b, rtol=0, atol=1e-4 * np.abs(b).max(initial=1))
        else:
            np.testing.assert_array_equal(a, b)


def random_graph(seed, steps=8, moves=None):
    """`moves` names the methods of `Grower` to draw from; by default, all of `MOVES`."""
    rng, b = np.random.default_rng(seed), Builder()
    grower = Grower(rng, b, moves or MOVES)
    shape = [int(rng.choice([1, 1, 2])), *rng.integers(2, 8, rng.integers(0, 3)), int(rng.choice([1, 3, 4, 8, 12]))]
    values = grower.grow([b.input("x0", grower.one_of(F32, F32, I8, I8, I8, U8, I16, I32), shape)], steps)
    outputs = list(dict.fromkeys([values[-1], *(x for x in values[1:] if not x.use_count)]))
    graph = b.finish(*outputs)
    ports = tuple(Port(f"y{position}") for position in range(len(outputs)))
    graph.interface = Interface(tuple(Port(value.name) for value in graph.inputs), ports)
    return graph


class Grower:
    """Each move takes a value and returns a new one, or None if it does not apply."""

    def __init__(self, rng, b, moves, rounded=None, outermost=True):
        self.rng, self.b, self.moves, self.outermost = rng, b, moves, outermost
        self.rounded = set() if rounded is None else rounded
        self.values = []

    def grow(self, values, steps):
        self.values = list(values)
        while len(self.values) < len(values) + steps:
            x = self.values[-1] if self.chance(0.8) else self.one_of(*self.values)
            move = self.one_of(*self.moves)
            y = getattr(self, move)(x)
            if y is None or y.type.size > MOST_ELEMENTS:
                y = self.unary(x) if self.chance(0.1) else None
            if y is not None:
                if is_float(y.dtype) and (move not in EXACT_MOVES or x in self.rounded):
                    self.rounded.add(y)
                self.values.append(y)
        return self.values

    def chance(self, probability):
        return self.rng.random() < probability

    def one_of(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def axis(self, x):
        return self.number(0, x.rank - 1)

    def constant(self, dtype, shape):
        return self.b.constant(random_array(self.rng, dtype, shape))

    def partner(self, x, shape=None):
        """Another value of the same type: an earlier one, a new input or a constant."""
        shape = x.shape if shape is None else tuple(shape)
        earlier = [y for y in self.values if y.dtype == x.dtype and y.shape == shape and y is not x]
        if earlier and self.chance(0.8):
            return self.one_of(*earlier)
        if self.outermost and self.chance(0.3):
            return self.b.input(f"x{len(self.b.graph.inputs)}", x.dtype, shape)
        return self.constant(x.dtype, shape)

    def window(self, length):
        window = Window(self.number(1, 3), self.one_of(1, 1, 2), self.one_of(1, 1, 2))
        window = window._replace(before=self.number(0, window.size - 1), after=self.number(0, window.size - 1))
        return window if window.reach <= length else Window()

    def unary(self, x):
        if is_float(x.dtype):
            functions = [
                lambda a: a.max(0),
                lambda a: a.clamp(0, 6),
                lambda a: (a * 0.5 + 1) / 3,
                lambda a: scalar.apply("tanh", a),
                lambda a: a * scalar.apply("sigmoid", a),
                lambda a: scalar.apply("sqrt", abs(a) + 1),
                lambda a: scalar.select(a < 0, a * 0.25, a),
                composites.gelu,
            ]
        else:
            k, table = self.number(1, 7), random_array(self.rng, x.dtype, [50])
            functions = [
                lambda a: a.max(k),
                lambda a: a.clamp(k, 100),
                lambda a: a + k,
                lambda a: a * k - 3,
                lambda a: a >> k,
                lambda a: a << k,
                lambda a: a & 15,
                lambda a: a ^ 85,
                lambda a: a / k,
                lambda a: a // k + a % k,
                lambda a: abs(a),
                lambda a: a.lookup(table),
                lambda a: scalar.select(a <= k, a, -a),
                lambda a: scale_float(a, 0.3, 1, x.dtype if x.dtype.itemsize <= 2 else I16),
            ]
        return self.b.map(self.one_of(*functions), x)

    def binary(self, x):
        shape = x.shape if self.chance(0.6) else [self.one_of(1, size) for size in x.shape]
        operands = [x, self.partner(x, shape)][:: self.one_of(1, -1)]
        return self.b.apply(self.one_of("add", "add", "sub", "mul", "min", "max"), *operands)

    def cast(self, x):
        if x in self.rounded:
            return None
        dtype = self.one_of(I8, U8, I16, I32, I64, F32, BOOL)
        if dtype == F32 and is_integer(x.dtype):
            return self.b.map(lambda a: (a.saturate(I8).cast(F32) - 3) * 0.03125, x)
        return self.b.cast(self.b.cast(x, dtype), I8 if dtype == BOOL else dtype)

    def transpose(self, x):
        return self.b.transpose(x, self.rng.permutation(x.rank))

    def slice(self, x):
        picks = []
        for axis, size in enumerate(x.shape):
            start, step = self.number(0, size - 1), self.one_of(1, 1, 1, 2, -1)
            count = self.number(1, len(range(start, size if step > 0 else -1, step)))
            picks.append(Pick(axis, count, start, step) if self.chance(0.4) else Pick(axis, size))
        return self.b.view(x, picks)

    def broadcast(self, x):
        axis = self.axis(x)
        spread = self.b.broadcast(self.b.unsqueeze(x, axis + 1), [*x.shape[: axis + 1], 2, *x.shape[axis + 1 :]])
        return self.b.reshape(spread, [size * (2 if each == axis else 1) for each, size in enumerate(x.shape)])

    def reshape(self, x):
        shape, axis = list(x.shape), self.axis(x)
        if axis and (x.rank > 3 or self.chance(0.5)):
            shape[axis - 1 : axis + 1] = [shape[axis - 1] * shape[axis]]
        else:
            factor = self.one_of(*(n for n in range(1, shape[axis] + 1) if shape[axis] % n == 0))
            shape[axis : axis + 1] = [factor, shape[axis] // factor]
        return self.b.reshape(x, shape) if len(shape) <= 5 else None

    def pad(self, x):
        widths = [(self.number(0, 2), self.number(0, 2)) if self.chance(0.4) else (0, 0) for _ in x.shape]
        return self.b.pad(x, widths, self.one_of(0, 0, 3))

    def concat(self, x):
        axis = self.axis(x)
        shape = [self.one_of(size, 2) if each == axis else size for each, size in enumerate(x.shape)]
        other = self.b.full(shape, 0, x.dtype) if self.chance(0.2) else self.partner(x, shape)
        return self.b.concat([x, other][:: self.one_of(1, -1)], axis)

    def _indices(self, x, axis, shape):
        size = x.shape[axis]
        if self.outermost and self.chance(0.4):
            raw = self.b.input(f"x{len(self.b.graph.inputs)}", I32, shape)
            return self.b.map(lambda index: index % size, raw)
        return self.b.constant(self.rng.integers(-size, size, shape), self.one_of(I32, I64))

    def gather(self, x):
        axis = self.axis(x)
        shape = [self.number(1, 4) if each == axis else self.one_of(1, size) for each, size in enumerate(x.shape)]
        return self.b.gather(x, self._indices(x, axis, shape), axis)

    def scatter(self, x):
        axis = self.axis(x)
        shape = [2 if each == axis else size for each, size in enumerate(x.shape)]
        updates = self.constant(x.dtype, shape)
        return self.b.scatter(x, self._indices(x, axis, shape), updates, axis, self.one_of(None, "add", "max"))

    def pool(self, x):
        windows = [self.window(size) if self.chance(0.5) else Window() for size in x.shape]
        how = self.one_of("max", "max", "min", "add")
        return self.b.pool(how, x, windows, I32 if how == "add" and x.dtype.itemsize < 4 else None)

    def reduce(self, x):
        how, axes = self.one_of("add", "max", "min"), {self.axis(x), self.axis(x)}
        wide = I32 if how == "add" and x.dtype.itemsize < 4 else None
        return self.b.reduce(how, x, axes, len(axes) == x.rank or self.chance(0.6), wide)

    def cumulate(self, x):
        return self.b.cumulate(self.one_of("add", "max"), x, self.axis(x))

    def sort(self, x):
        axis = self.axis(x)
        return None if x in self.rounded else self.b.sort(x, axis, self.chance(0.5), self.number(1, x.shape[axis]))

    def iota(self, x):
        steps = self.b.apply("add", self.b.iota(x.shape[-1], x.dtype), self.b.sizes([2], x.dtype))
        return self.b.apply("add", x, steps)

    def weights(self, x, shape):
        """`[out, ..., in]`, often with channels that are dead."""
        dtype = self.one_of(F32, F32, F32, F16) if is_float(x.dtype) else U8 if x.dtype == U8 else I8
        w = random_array(self.rng, dtype, shape)
        if is_float(dtype):
            w = (w.astype(F32) / np.sqrt(w[0].size)).astype(dtype)
        if self.chance(0.4):
            w[self.rng.random(shape[0]) < 0.5] = 0
        if shape[-1] > 1 and self.chance(0.3):
            w[..., self.rng.random(shape[-1]) < 0.5] = 0
        return w

    def zeros(self, x):
        return {} if is_float(x.dtype) else {"x_zero": self.one_of(0, 3, 100), "w_zero": 5 * (x.dtype == U8)}

    def epilogue(self, total, dtype, depth, axis=-1):
        """A bias and a scale for each channel: a batch norm, or a requantisation."""
        shape = [size if each == axis % total.rank else 1 for each, size in enumerate(total.shape)]
        if is_float(total.dtype):
            bias, gain = self.constant(F32, shape), self.constant(F32, shape)
            return self.b.apply("mul", self.b.apply("add", total, bias), gain) if self.chance(0.8) else total
        if total.dtype != I32 or dtype.itemsize > 2:
            return total
        bias, zero = self.rng.integers(-3000, 3000, shape).astype(I32), self.one_of(0, 3, 100)
        low, shift = self.one_of(None, zero), 38 + depth.bit_length() // 2
        if self.chance(0.3):
            scale = (self.rng.uniform(0.5, 1, shape) * 2.0 ** (31 - shift)).astype(F32)
            return self.b.map(lambda t, c, s: scale_float(t + c, s, zero, dtype, low=low), total, bias, scale)
        multiplier, rounding = self.rng.integers(2**30, 2**31, shape).astype(I32), self.one_of(*Rounding)
        shifts = (shift + self.rng.integers(-1, 2, shape)).astype(I32)
        return self.b.map(
            lambda t, c, m, s: finish((t + c).rescale(m, s, rounding), zero, dtype, low),
            total,
            bias,
            multiplier,
            shifts,
        )

    def _convolved(self, x, function):
        if not 3 <= x.rank <= 4:
            return None
        first = self.chance(0.4)
        x = self.b.move_axis(x, 1, -1) if first else x
        channels, windows = x.shape[-1], [self.window(size) for size in x.shape[1:-1]]
        groups = self.one_of(1, 1, channels, 2 - channels % 2)
        outputs = self.one_of(2, 5, 8, 16) if groups == 1 else groups * self.one_of(1, 1, 2)
        w = self.weights(x, [outputs, *(window.size for window in windows), channels // groups])
        if function is composites.conv_transpose:
            windows = [window._replace(before=window.before // 2, after=window.after // 2) for window in windows]
        total = function(self.b, x, self.b.constant(w), windows, groups, **self.zeros(x))
        total = self.b.move_axis(total, -1, 1) if first else total
        return self.epilogue(total, x.dtype, w[0].size, 1 if first else -1)

    def conv(self, x):
        return self._convolved(x, Builder.conv)

    def conv_transpose(self, x):
        return self._convolved(x, composites.conv_transpose)

    def dense(self, x):
        if x.rank > 2 and self.chance(0.4):
            x = self.b.reshape(x, [x.shape[0], -1])
        w = self.b.constant(self.weights(x, [self.one_of(1, 5, 8, 16), x.shape[-1]]).T)
        if is_float(x.dtype) and self.chance(0.2):
            scale = self.rng.uniform(0.001, 0.004, w.shape[1]).astype(F32)
            w = self.b.map(lambda w, s: (w.cast(F32) - 2) * s, self.constant(I8, w.shape), scale)
        return self.epilogue(self.b.matmul(x, w, **self.zeros(x)), x.dtype, x.shape[-1])

    def matmul(self, x):
        if x.rank < 2:
            return None
        other = self.b.move_axis(self.partner(x), -1, -2)
        return self.epilogue(self.b.matmul(*[x, other][:: self.one_of(1, -1)], **self.zeros(x)), x.dtype, x.shape[-1])

    def composite(self, x):
        if not is_float(x.dtype):
            return self.b.call("twice", lambda b, x: [b.apply("add", x, x)], x)[0]
        if self.chance(0.5):
            return composites.softmax(self.b, self.b.apply("tanh", x), self.axis(x), self.chance(0.3))
        return composites.normalize(self.b, x, [self.axis(x)], 1.0, self.chance(0.5))

    def _alike(self, b, x):
        """A few steps inside a body, which keep the type of `x`."""
        inner = Grower(self.rng, b, ["unary", "binary", "cumulate"], self.rounded, outermost=False)
        return b.cast(inner.grow([x], 2)[-1], x.dtype)

    def loop(self, x):
        if x.rank < 2 or x.shape[0] > 8:
            return None
        start, outer = self.b.full(x.shape[1:], 1, x.dtype), self.partner(x, x.shape[1:])

        def body(b, state, row):
            state = self._alike(b, b.map(lambda s, r, o: s.min(2).max(0) + r - o, state, row, b.apply("abs", outer)))
            return [state, self._alike(b, state)]

        return self.one_of(*self.b.repeat(body, x.shape[0], [start], [x]))

    def while_loop(self, x):
        trips = self.number(1, 3)

        def body(b, going, count, state):
            count = b.map(lambda n: n + 1, count)
            return [b.map(lambda n: n < trips, count), count, self._alike(b, state)]

        start = [self.b.constant([True]), self.b.constant([0], I32), x]
        return self.b.repeat(body, self.one_of(None, 2), start, conditional=True)[2]

    def branch(self, x):
        if x in self.rounded:
            return None
        flag = self.b.map(lambda a: a < 1, self.b.pick(self.b.reshape(x, [-1]), 0, 0, 1))
        return self.b.branch(flag, lambda b: [self._alike(b, x)], lambda b: [self._alike(b, x)])[0]

    def state(self, x):
        variable = Variable(f"state{len(self.values)}", random_array(self.rng, x.dtype, x.type.fixed))
        previous = self.b.add(ReadState(variable))
        self.b.node(WriteState(variable), x)
        return self.b.apply("sub", x, previous)

    def check(self, x):
        peak = self.b.reshape(self.b.reduce("max", x, range(x.rank)), [1])
        self.b.node(Check("a value is not a number"), self.b.map(lambda a: a.eq(a), peak))
        return self.unary(x)


EXACT_MOVES = {"cast", "transpose", "slice", "broadcast", "reshape", "pad", "gather"}
MOVES = (
    *["conv"] * 4,
    *["unary", "binary", "transpose", "dense"] * 3,
    *["reshape", "slice", "pad", "concat", "pool"] * 2,
    *["cast", "broadcast", "gather", "scatter", "reduce", "cumulate", "sort", "iota", "conv_transpose", "matmul"],
    *["composite", "loop", "while_loop", "branch", "state", "check"],
)

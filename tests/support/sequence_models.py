"""Seeded random sequence models: stacks of layers with bias, zero points, residuals and recurrence."""

import numpy as np
from support.random_graphs import random_array

from nncore.ir import Graph, Interface, Port, symbol
from nncore.ir.types import F32, I8, I32, is_float
from nncore.ops import Builder, Rounding, Window, composites
from nncore.ops.requantize import finish

LAYERS = (
    *["conv", "residual"] * 3,
    *["pool", "average", "dense", "transposed", "pad", "mirror", "prefix", "crop", "recurrent", "cumulate"],
    *["stack_frames", "framed", "softmax"],
)


def random_sequence_model(seed, layers=4, length=None) -> Graph:
    """Takes `x[1, time, 3]`. The seed alone decides the layers, so each length gives the same model."""
    rng, b = np.random.default_rng(seed), Builder()
    stack = Stack(rng, b)
    x = b.input("x", F32 if seed % 2 else I8, [1, symbol("time") if length is None else length, 3])
    for _ in range(layers):
        x = getattr(stack, rng.choice(LAYERS))(x)
    outputs = [b.move_axis(x, 1, int(rng.integers(3))), *stack.finals]
    graph = b.finish(*outputs)
    graph.interface = Interface((Port("x"),), tuple(Port(f"y{position}") for position in range(len(outputs))))
    return graph


class Stack:
    def __init__(self, rng, b):
        self.rng, self.b, self.finals = rng, b, []

    def number(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def weights(self, x, shape):
        w = random_array(self.rng, x.dtype, shape)
        return self.b.constant(w / np.float32(np.sqrt(w[0].size)) if is_float(x.dtype) else w)

    def finished(self, total):
        if is_float(total.dtype):
            return self.b.map(lambda t, c: (t + c).max(-1), total, random_array(self.rng, F32, total.shape[-1:]))
        bias, zero = self.rng.integers(-4000, 4000, total.shape[-1:]).astype(I32), self.number(-20, 20)
        return self.b.map(lambda t, c: finish((t + c).rescale(2**30, 38, Rounding.TWICE), zero, I8), total, bias)

    def zeros(self, x):
        return {} if is_float(x.dtype) else {"x_zero": self.number(-100, 100)}

    def window(self):
        window = Window(
            self.number(1, 4), self.rng.choice([1, 1, 1, 2, 3]).item(), self.rng.choice([1, 1, 2, 5]).item()
        )
        return window._replace(before=self.number(0, window.size - 1), after=self.number(0, window.size - 1))

    def conv(self, x, window=None, outputs=None, function=Builder.conv):
        window, channels = window or self.window(), x.shape[-1]
        groups = channels if self.number(0, 2) == 0 else 1
        w = self.weights(x, [channels if groups > 1 else outputs or self.number(2, 8), window.size, channels // groups])
        return self.finished(function(self.b, x, w, [window], groups, **self.zeros(x)))

    def residual(self, x):
        window = self.window()._replace(stride=1)
        span, padded = window.reach - 1, self.number(0, 1)
        before = self.number(0, span)
        y = self.conv(x, window._replace(before=before * padded, after=(span - before) * padded), x.shape[-1])
        x = x if padded else self.b.pick(x, 1, before, x.shape[1] - span)
        return self.b.map(lambda p, q: p + q if is_float(p.dtype) else (p.cast(I32) + q.cast(I32)).saturate(I8), x, y)

    def transposed(self, x):
        window = Window(self.number(2, 5), 2, before=self.number(0, 1), after=self.number(0, 1))
        return self.conv(x, window, function=composites.conv_transpose)

    def pool(self, x):
        return self.b.pool("max", x, [Window(), self.window()._replace(dilation=1), Window()])

    def average(self, x):
        """Padding does not count."""
        windows, wide = [Window(), self.window()._replace(dilation=1), Window()], F32 if is_float(x.dtype) else I32
        counts = self.b.pool("add", self.b.full([1, x.shape[1], 1], 1, wide), windows)
        return self.b.map(
            lambda total, count: (total / count).cast(x.dtype), self.b.pool("add", x, windows, wide), counts
        )

    def dense(self, x):
        return self.finished(self.b.matmul(x, self.weights(x, [x.shape[-1], 4]), **self.zeros(x)))

    def pad(self, x):
        return self.b.pad(x, [(0, 0), (self.number(0, 3), self.number(0, 3)), (0, 1)], 2)

    def mirror(self, x):
        return self.b.concat([self.b.pick(x, 1, 2, 2, -1), x, self.b.pick(x, 1, x.shape[1] - 2, 2, -1)], 1)

    def prefix(self, x):
        ends = [self.b.constant(random_array(self.rng, x.dtype, [1, n, x.shape[-1]])) for n in (3, self.number(0, 2))]
        return self.b.concat([ends[0], x, ends[1]], 1)

    def crop(self, x):
        return self.b.slice(x, 1, self.number(0, 3), -self.number(0, 2) or None, self.number(1, 2))

    def recurrent(self, x):
        def body(b, state, row):
            stack = Stack(self.rng, b)
            joined = b.concat([state, row], 1)
            return [stack.finished(b.matmul(joined, stack.weights(x, [joined.shape[1], 4])))] * 2

        start = self.b.constant(random_array(self.rng, x.dtype, [1, 4]))
        final, rows = self.b.repeat(body, x.shape[1], [start], [self.b.move_axis(x, 1, 0)])
        self.finals += [final] * self.number(0, 1)
        return self.b.move_axis(rows, 0, 1)

    def cumulate(self, x):
        return self.b.cumulate("max" if is_float(x.dtype) else "add", x, 1)

    def stack_frames(self, x):
        x = self.b.reshape(self.b.pad(x, [(0, 0), (0, 0), (0, x.shape[-1] % 2)]), [1, 2 * x.shape[1], -1])
        return self.conv(x)

    def framed(self, x):
        size, hop = self.number(2, 5), self.number(1, 3)
        starts = self.b.unsqueeze(self.b.iota((x.shape[1] - size) // hop + 1, I32), 1)
        frames = self.b.take(x, self.b.map(lambda frame, i: frame * hop + i, starts, self.b.iota(size, I32)), 1)
        return self.dense(self.b.reshape(frames, [1, starts.shape[0], size * x.shape[-1]]))

    def softmax(self, x):
        return composites.softmax(self.b, x, -1) if is_float(x.dtype) else x

"""What the generators of both formats share: a model grows by random moves, and a file holds several models."""

import contextlib
import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
from support.tflite_cases import BOOL, F32, Maker
from support.tflite_models import draw

MOST_ELEMENTS = 20_000
CHANNELS = 1, 2, 3, 4, 5, 7, 8, 8, 12, 16, 16, 17, 24, 32, 33, 40, 64


class Recipe(NamedTuple):
    """Each step has dice of its own, so any of them can be left out."""

    style: str
    seed: int
    steps: tuple
    finite: bool = True
    """Otherwise its float input gets a NaN or an infinity, in a sample that no other runtime judges."""


class Doubt(IntEnum):
    """How far two runtimes that are both right may differ on a tensor."""

    NONE = 0
    """Integers, or floats with so few bits that their sums and products are exact."""
    SPENT = 1
    """Still exact, but further arithmetic may round."""
    ROUNDING = 2
    STEP = 3
    """Rounded floats were quantised, so a value may land on the next level."""
    ANY = 4


class Grower(Maker):
    """A move takes a tensor and returns a new one, or None if it does not apply. `MOVES` lists them by style."""

    def __init__(self, recipes):
        super().__init__(None, F32)
        self.inputs, self.outputs, self.doubts, self.values, self.nested = [], [], {}, [], False
        self.spoilt = []
        for recipe in recipes:
            self.style, self.rng = recipe.style, np.random.default_rng(recipe.seed)
            self.finite, first = recipe.finite, len(self.inputs)
            self.harsh = self.chance(0.2)  # weights at the ends of their range, and scales far from the usual
            self.values = [self.start()]
            self.spoilt += [x for x in self.inputs[first:] if x.dtype == F32 and not recipe.finite]
            for step in recipe.steps:
                self.rng = np.random.default_rng([recipe.seed, 1, step])
                self.grow(self.values[-1] if self.chance(0.85) else self.pick(*self.values))
            self.rng = np.random.default_rng([recipe.seed, 2])
            self.choose_outputs()

    def grow(self, x):
        for _ in range(8):
            y = getattr(self, self.pick(*self.MOVES[self.style]))(x)
            if y is not None and 0 < math.prod(y.shape) <= MOST_ELEMENTS:
                self.values.append(y)
                return

    def choose_outputs(self):
        """The last tensor; and now and then one that others read, an input, or the same one again."""
        if self.style == "funnel":  # small at both ends, so that running its middle in bands saves RAM
            self.values = [self.head(self.values[-1]) or self.values[-1]]
        chosen = [self.values[-1], *(self.pick(*self.values) for _ in range(self.pick(0, 0, 0, 1, 2)))]
        self.outputs += [self.exported(y) for y in chosen]

    @contextlib.contextmanager
    def scope(self, *values):
        """For the body of a branch or a loop."""
        outer, self.values, self.nested = (self.values, self.nested), list(values), True
        yield
        self.values, self.nested = outer

    def chance(self, probability):
        return self.rng.random() < probability

    def axis(self, x):
        return self.size(0, len(x.shape) - 1)

    def doubt(self, *tensors):
        return max((self.doubts.get(x, Doubt.NONE) for x in tensors), default=Doubt.NONE)

    def may_add_input(self):
        return self.style != "sequence" and not self.nested

    def odd_shape(self):
        rank = self.pick(1, 2, 2, 3, 3, 4, 4, 5)
        return [self.pick(1, 1, 2, 3, 4, 5, 7) for _ in range(rank - 1)] + [self.pick(1, 3, 4, 6, 8, 9, 16, 19, 35)]

    def image(self):
        """A batch, the sizes in space, and the channels."""
        if self.style == "sequence":
            length = self.inputs[0].shape[self.time_axis] if self.inputs else self.size(24, 60)
            return 1, [length, self.pick(1, 1, 3, 6)], self.pick(*CHANNELS[:11])
        if self.style == "funnel":
            return 1, [self.size(9, 24), self.size(4, 14)], self.pick(1, 2, 3)
        if self.chance(0.05):
            return 1, *self.pick(([self.size(1, 3), self.size(100, 300)], 4), ([2, 3], self.size(65, 300)))
        channels = self.pick(1, 3, 3, *CHANNELS)
        most = 28 if channels <= 4 else 16 if channels <= 17 else 9
        return self.pick(*[1] * 7, 2), [self.size(3, most), self.pick(1, *[self.size(3, most)] * 9)], channels

    def window(self, shape, padded=False):
        """Sizes, strides and dilations. They fit the shape, unless it will be `padded`."""
        shape = [n + 4 * (padded and self.chance(0.3)) for n in shape]
        if self.chance(0.6):
            size, stride = self.pick(1, 3, 3, 3, 2, 5), self.pick(1, 1, 2)
            axes = [(size, stride, 1) for _ in shape]
        else:
            axes = [(self.size(1, 5), self.pick(1, 1, 2, 3), self.pick(1, 1, 1, 2, 3)) for _ in shape]
        axes = [(k, s, d) if (k - 1) * d < n else (min(k, n), s, 1) for (k, s, d), n in zip(axes, shape, strict=True)]
        return map(list, zip(*axes, strict=True))

    def narrower(self, shape):
        """A shape that broadcasts to this one."""
        if self.chance(0.4):
            return tuple(shape)
        return tuple(self.pick(1, size) for size in shape[self.size(0, len(shape)) :])

    def operand_shape(self, x):
        """One that broadcasts with that of `x`. Nothing depends on the position in a sequence."""
        if self.style == "sequence":
            return [1 if axis == self.time_axis else self.pick(1, size) for axis, size in enumerate(x.shape)]
        if self.style == "odd" and self.chance(0.2):
            return [self.size(1, 3) if size == 1 else self.pick(1, size) for size in x.shape]
        return self.narrower(x.shape)

    def regrouped(self, shape):
        shape, axis = list(shape) or [1], self.size(0, max(len(shape) - 1, 0))
        if axis and (len(shape) > 3 or self.flag()):
            shape[axis - 1 : axis + 1] = [shape[axis - 1] * shape[axis]]
        else:
            factor = self.pick(*(n for n in range(1, shape[axis] + 1) if shape[axis] % n == 0))
            shape[axis : axis + 1] = [factor, shape[axis] // factor]
        return shape if len(shape) <= 5 else [math.prod(shape)]

    def spans(self, shape):
        """A range that is not empty, for each axis."""
        result = []
        for size in shape:
            start, step = self.size(0, size - 1), self.pick(1, 1, 1, 2, -1, -2)
            part = range(start, size if step > 0 else -1, step)
            result.append(part[: self.size(1, len(part))] if self.chance(0.4) else range(size))
        return result

    def pruned(self, weights, axis=0):
        """Some layers have channels that are dead, or weights that kernels may store in another way."""
        if self.chance(0.25) and self.finite:
            low, high, middle = float(weights.min()), float(weights.max()), 128 * (weights.dtype == np.uint8)
            spans = (middle, high), (low, middle), (high // 2, high), (middle - 1, middle + 1), (middle - 8, middle + 7)
            weights[...] = np.clip(weights.astype(float), *np.clip(self.pick(*spans), low, high))
        if self.harsh and self.flag():
            low, high = weights.min(), weights.max()
            weights[...] = np.where(self.rng.random(weights.shape) < self.pick(0, 0.5, 1), low, high)
        if self.chance(0.15) and self.finite:  # a dead channel is dropped, and a NaN in it too
            np.moveaxis(weights, axis, 0)[self.rng.random(weights.shape[axis]) < 0.4] = 0
        if self.chance(0.1) and self.finite:  # unread inputs, unused taps, or scattered zeros
            unused = self.rng.random([self.pick(1, size) for size in weights.shape]) < self.pick(0.3, 0.6, 0.9)
            weights[np.broadcast_to(unused, weights.shape)] = 0
        return weights

    def samples(self):
        """Noise, the ends of each range, and few distinct values, which make ties."""
        rng, samples = np.random.default_rng(len(self.inputs)), [[], [], []]
        for x in self.inputs:
            noise = draw(rng, x.dtype, x.shape, x.between)
            if x.dtype == F32 and not x.between:
                noise = np.round(noise * 16) / 16
            ends = np.where(rng.random(x.shape) < 0.5, noise.min(), noise.max())
            gentle = noise if x.dtype == BOOL or x.between else np.round((noise.astype(float) - x.zero) / 8) + x.zero
            few = np.round(noise) / 2 if x.dtype == F32 and not x.between else gentle
            for sample, array in zip(samples, (noise, ends, few), strict=True):
                sample.append(np.asarray(array, x.dtype))
        return samples

    def spoilt_samples(self):
        rng, sample = np.random.default_rng(0), self.samples()[0]
        for x, array in zip(self.inputs, sample, strict=True):
            if x in self.spoilt:
                array.flat[rng.integers(array.size)] = rng.choice([np.nan, np.inf, -np.inf])
        return [sample] * bool(self.spoilt)

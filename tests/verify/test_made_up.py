"""The samples that verification makes up must reach what real data seldom does."""

import numpy as np
import pytest

from nncore.golden import Golden
from nncore.ops import Builder, Repeat, Rounding
from nncore.ops.scalar import apply
from nncore.verify.made_up import made_up_samples


@pytest.mark.parametrize("step", [1, 0.25, 0.013])
def test_floats_meet_ties(step):
    def rounded(how):
        b = Builder()
        return b.finish(b.map(lambda x: apply(how, x / step), b.transpose(b.input("x", np.float32, [4, 16]), [1, 0])))

    even, away = rounded("round_even"), rounded("round_away")
    (sample,) = made_up_samples(even, 1)
    assert np.count_nonzero(Golden(even).run(*sample)[0] != Golden(away).run(*sample)[0]) > 4


def test_integers_tell_each_rounding_from_every_other():
    def results(rounding):
        b, w = Builder(), np.random.default_rng(0).integers(-127, 128, (16, 32), np.int8)
        total = b.matmul(b.input("x", np.int8, [16, 16]), b.constant(w))
        graph = b.finish(b.map(lambda total: total.rescale(2**30, 38, rounding).saturate(np.dtype("int8")), total))
        return b"".join(Golden(graph).run(*sample)[0].tobytes() for sample in made_up_samples(graph))

    assert len(set(map(results, Rounding))) == len(Rounding)


@pytest.mark.parametrize(("bound", "peak"), [(1, 3), (6, 12), (100, 200), (1e9, 3)])
def test_the_extremes_pass_a_clamp_inside_a_loop(bound, peak):
    body, b = Builder(), Builder()
    trip = body.finish(body.map(lambda x: x.clamp(-bound, bound), body.input(None, np.float32, [20])))
    graph = b.finish(b.add(Repeat(trip, 2, 1), b.input("x", np.float32, [20])))
    peaks = [abs(x).max() for (x,) in made_up_samples(graph)]
    assert peaks[2:] == [peak, 3, 3, 0]

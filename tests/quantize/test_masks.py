"""Only a constant that masks a softmax is made smaller, and a test for minus infinity keeps its meaning."""

import numpy as np
import pytest
from support.onnx_models import parse, runtime
from support.quantized_models import quantized, samples, weights

from nncore.formats import load
from nncore.golden import Golden
from nncore.quantize.canonical import simplified
from nncore.quantize.masks import tame_masks

X = samples(1, 8)
KEEP = (np.random.default_rng(0).random((40, 1, 8)) < 0.6) | (np.arange(8) == 0)
GUARDED = "top = ReduceMax(s, axis) none = Equal(top, infinite) p = Softmax(s) y = Where(none, zero, p)"
FLAG = "f = Cast<to = 1>(keep) hide = Sub(one, f)"


def model_of(body, **constants):
    text = f"g (float[1, 8] x, bool[1, 8] keep) => (float[1, 8] y) {{ a = MatMul(x, w) {body} }}"
    numbers = {"zero": 0, "one": 1, "infinite": -np.inf, **constants}
    return parse(text, axis=np.array([1]), **{k: np.float32(v) for k, v in numbers.items()}, **weights(w=(8, 8)))


@pytest.mark.parametrize(
    ("body", "constant", "is_mask"),
    [
        ("s = Where(keep, a, c) y = Softmax(s)", -1e9, True),
        (f"s = Where(keep, a, c) {GUARDED}", -1e9, True),
        (f"s = Where(keep, a, c) {GUARDED}", -np.inf, True),
        (f"m = Where(keep, zero, c) s = Add(a, m) {GUARDED.replace('(s, axis)', '(m, axis)')}", -np.inf, True),
        (f"{FLAG} m = Mul(hide, c) s = Sub(a, m) y = Softmax(s)", 1e9, True),
        (f"{FLAG} m = Mul(hide, c) s = Add(a, m) y = Softmax(s)", 1e9, False),
        ("s = Mul(a, c) y = Softmax(s)", -1e9, False),
        ("b = Mul(a, c) s = Div(b, c) y = Softmax(s)", 1e9, False),
        ("s = Where(keep, a, c) y = LogSoftmax(s)", -1e9, False),
        ("s = Where(keep, a, c) p = Softmax(s) y = Max(p, s)", -1e9, False),
        (f"b = Where(keep, a, c) k = Less(x, one) s = Where(k, b, infinite) {GUARDED}", -1e9, False),
    ],
)
def test_what_is_a_mask(body, constant, is_mask):
    model = model_of(body, c=constant)
    graph = simplified(load(model))
    assert tame_masks(graph) == is_mask
    for x, keep in zip(X[:5], KEEP, strict=False):
        np.testing.assert_allclose(Golden(graph).run(x, keep)[0], runtime(model, x, keep)[0], 1e-4, 1e-5)


@pytest.mark.parametrize(("mask", "share"), [(-1e9, 1 / 8), (-np.inf, 0)])
def test_a_row_that_calibration_never_saw_all_masked(mask, share):
    result = quantized(load(model_of(f"s = Where(keep, a, c) {GUARDED}", c=mask)), [X, KEEP])
    np.testing.assert_allclose(Golden(result.graph()).run(X[0], np.zeros((1, 8), bool))[0], share, atol=0.01)


def test_a_mask_that_calibration_never_set_still_hides():
    model = model_of("b = Mul(a, small) s = Where(keep, b, c) y = Softmax(s)", c=-1e9, small=0.1)
    result = quantized(load(model), [X, np.ones_like(KEEP)])
    np.testing.assert_allclose(
        Golden(result.graph()).run(X[0], KEEP[0])[0], runtime(model, X[0], KEEP[0])[0], atol=0.02
    )


def test_scores_too_large_for_a_smaller_mask_keep_their_own():
    model = model_of("b = Mul(a, a) d = Sub(far, b) s = Where(keep, d, c) y = Softmax(s)", c=-1e9, far=-2e4)
    result = quantized(load(model), [X, KEEP])
    np.testing.assert_allclose(
        Golden(result.graph()).run(X[0], KEEP[0])[0], runtime(model, X[0], KEEP[0])[0], atol=0.05
    )


@pytest.mark.parametrize(
    "body",
    [
        "p = Tanh(a) d = Abs(b) e = Neg(d) t = Where(keep, e, infinite) u = ReduceMax(t, axis)",
        "m = Where(keep, zero, infinite) s = Add(a, m) p = Softmax(s) u = Add(b, m)",
    ],
)
def test_a_test_of_what_is_no_score_keeps_its_meaning(body):
    model = model_of(f"b = Mul(a, large) {body} none = Equal(u, infinite) y = Where(none, one, p)", large=1e5)
    graph = simplified(load(model))
    tame_masks(graph)
    for x, keep in zip(X[:10], KEEP, strict=False):
        np.testing.assert_allclose(Golden(graph).run(x, keep)[0], runtime(model, x, keep)[0], 1e-4, 1e-5)

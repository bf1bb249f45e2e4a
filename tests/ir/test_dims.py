import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nncore.errors import OpenDimension
from nncore.ir import symbol
from nncore.ir.dims import bounds, maximum, minimum, substitute, symbols

H, W = symbol("H"), symbol("W")
FUNCTIONS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, minimum, maximum]
TREES = st.recursive(
    st.sampled_from("HW") | st.integers(-6, 12),
    lambda trees: st.tuples(st.sampled_from(FUNCTIONS), trees, trees),
    max_leaves=7,
)


def evaluate(tree, sizes):
    if isinstance(tree, tuple):
        return tree[0](evaluate(tree[1], sizes), evaluate(tree[2], sizes))
    return sizes.get(tree, tree)


@settings(derandomize=True, max_examples=600, deadline=None)
@given(TREES, st.integers(1, 40), st.integers(1, 40))
def test_simplifying_keeps_the_value_and_the_bounds_hold(tree, height, width):
    sizes = {"H": height, "W": width}
    try:
        wanted = evaluate(tree, sizes)
    except ZeroDivisionError:
        return
    dim = evaluate(tree, {"H": H, "W": W})
    assert substitute(dim, sizes) == wanted
    assert bounds(dim)[0] <= wanted <= bounds(dim)[1]


@pytest.mark.parametrize(
    ("dim", "text"),
    [
        (H - 4, "H - 4"),
        ((H + 1) // 2, "(H + 1) // 2"),
        (((H + 1) // 2 + 1) // 2, "(H + 3) // 4"),
        ((H * W * 6 + W * 6) // (H + 1), "6*W"),
        (H * 4 // 2 - H - H, "0"),
        (maximum(H, 1), "H"),
        (minimum(H, 2**63 - 1), "H"),
    ],
)
def test_expressions_read_simply(dim, text):
    assert str(dim) == text


def test_what_needs_a_number_names_the_symbols():
    assert H + 1 > 1
    assert symbols([H // 2, 3, minimum(H, W)]) == {"H", "W"}
    for needs_number in (lambda: range(H), lambda: H < 5):
        with pytest.raises(OpenDimension, match="--dim H=N"):
            needs_number()

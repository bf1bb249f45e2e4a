import numpy as np

from nncore.ops import Builder


def test_a_shape_may_be_an_array():
    b = Builder()
    x = b.input("x", np.float32, [2, 3])
    assert b.reshape(x, np.array([3, 2])).shape == (3, 2)
    assert b.reshape(x, np.array([2, 3])) is x

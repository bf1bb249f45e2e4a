import numpy as np
import pytest
from onnx import helper
from support.onnx_models import parse

import nncore.backend
from nncore.errors import UsageError

X = np.arange(6, dtype=np.float32)


def test_inputs_by_position_or_name_and_outputs_too():
    prepared = nncore.backend.prepare(parse("g (float[N] x) => (float[N] y) { y = Neg (x) }"), target="generic")
    for inputs in [X], {"x": X}, X:
        outputs = prepared.run(inputs)
        assert outputs[0].tolist() == outputs["y"].tolist() == (-X).tolist()
    assert prepared.run([X[:2]])[0].shape == (2,)


def test_only_a_value_that_decides_a_shape_is_compiled_in():
    model = parse("g (float[6] x, int64[2] s) => (float[?, ?] y) { y = Reshape (x, s) }")
    prepared = nncore.backend.prepare(model, target="generic")
    for x, shape in (X, [2, 3]), (-X, [2, 3]), (X, [3, 2]):
        assert prepared.run([x, np.array(shape)])[0].tolist() == x.reshape(shape).tolist()
    assert len(prepared.session._variants) == 2


def test_run_node():
    (y,) = nncore.backend.run_node(helper.make_node("Mul", ["a", "a"], ["y"]), [X, X], target="generic")
    assert y.tolist() == (X * X).tolist()


def test_only_the_cpu():
    assert nncore.backend.supports_device("CPU")
    with pytest.raises(UsageError, match="CUDA"):
        nncore.backend.prepare(parse("g (float x) => (float y) { y = Neg (x) }"), "CUDA")

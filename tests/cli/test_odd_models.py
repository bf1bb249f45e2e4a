"""Models at the edges, through every command and a package."""

import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from support.small_models import save_model

MODELS = {
    "no steps": ("(float[2] x) => (float[2] y) { y = Identity(x) }", [[1.0, 2.0]]),
    "no inputs": ("() => (int64[2] y) { y = Constant<value_ints = [1, 2]>() }", []),
    "scalars": ("(double x, bool c) => (double y, bool d) { y = Exp(x)\n d = Not(c) }", [2.0, True]),
    "empty": ("(float[0, 2] x) => (float[0, 2] y) { y = Relu(x) }", [np.zeros((0, 2))]),
    "not finite": ("(float[2] x) => (float[2] y) { y = Log(x) }", [[0.0, -1.0]]),
    "narrow": ("(float16[2] x) => (bfloat16[2] y) { y = Cast<to = 16>(x) }", [[0.5, 3.0]]),
    "one output twice": ("(int8[2] x) => (int8[2] file, int8[2] x) { file = Abs(x) }", [[-128, 3]]),
    "size from data": ("(int32[3] x) => (int64[1, n] y) { y = NonZero(x) }", [[0, 5, 5]]),
}


@pytest.mark.parametrize(("graph", "inputs"), MODELS.values(), ids=MODELS)
def test_odd_model(nn, graph, inputs):
    save_model("m.onnx", f"g {graph}")
    np.savez("x.npz", *inputs)
    assert json.loads(nn("inspect", "m.onnx", "--json").out)["outputs"]
    assert nn("run", "m.onnx", "--inputs", "x.npz", "-o", "y.npz", "--target", "golden").status == 0
    done = nn("deploy", "m.onnx", "-t", "generic", "--inputs", "x.npz", "--expect", "y.npz", "--package", "arduino")
    assert done.status == 0, done.err
    assert nn("run", "m.onnx", "--inputs", "x.npz", "-o", "native.npz").status == 0
    assert [array.shape for array in np.load("native.npz").values()] == [
        array.shape for array in np.load("y.npz").values()
    ]
    Path("main.c").write_text(
        '#include "net_selftest.h"\n'
        "int main(void) { _Alignas(64) char arena[NET_ARENA_BYTES]; return net_selftest(arena) != 0; }\n"
    )
    strict = ["-std=c11", "-Wall", "-Wextra", "-Wpedantic", "-Werror", "-Iout/src"]
    built = subprocess.run(["cc", *strict, "main.c", *Path("out/src").glob("*.c")], capture_output=True, text=True)
    assert built.returncode == 0, built.stderr
    assert subprocess.run(["./a.out"]).returncode == 0


def test_an_empty_tensor_over_memory_levels(nn):
    pytest.importorskip("nncore_target_pulp")
    save_model("m.onnx", "g (float[3, 0, 5] x) => (float[3, 0, 5] y) { y = Abs(x) }")
    assert nn("deploy", "m.onnx", "-t", "pulp-cluster").status == 0

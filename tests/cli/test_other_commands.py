import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support.small_models import dense, dense_model, floats, save_model

RUN = ("run", "m.onnx", "--inputs", "x.npz", "-o", "y.npz")


@pytest.mark.parametrize("target", ["golden", "native"])
@pytest.mark.parametrize("shape", [(2, 4), (5, 2, 4)])
def test_results_have_a_sample_axis_if_the_inputs_do(nn, target, shape):
    np.savez("x.npz", **{"0": floats(*shape)})
    assert nn(*RUN, "--target", target).status == 0
    result = np.load("y.npz")["y"]
    assert result.shape == (*shape[:-1], 3)
    np.testing.assert_allclose(result, dense(floats(*shape)), atol=1e-5)


@pytest.mark.parametrize(
    "save",
    [
        lambda x: np.savez_compressed("x.npz", x),
        lambda x: np.savez("x.npz", images=x.astype(np.float64) * (1 + 1e-12)),
        lambda x: np.savez("x.npz", x=np.asfortranarray(x).astype(">f4")),
        lambda x: np.savez("x.npz", x=x[:, 0]),
    ],
)
def test_files_as_people_save_them(nn, save):
    dense_model("m.onnx", rows=1)
    x = floats(5, 1, 4)
    np.savez("x.npz", x=x)
    nn(*RUN, "--target", "golden")
    clean = Path("y.npz").read_bytes()
    Path("y.npz").unlink()
    save(x)
    assert nn(*RUN, "--target", "golden").status == 0
    assert Path("y.npz").read_bytes() == clean


def test_run_never_overwrites_its_inputs(nn):
    np.savez("x.npz", x=floats(1, 4))
    assert "overwrite" in nn(*RUN[:-1], "x.npz").err
    assert list(np.load("x.npz")) == ["x"]


def test_run_replaces_only_plain_files(nn):
    np.savez("x.npz", x=floats(1, 4))
    Path("y.npz").mkdir()
    assert "not a plain file" in nn(*RUN, "--target", "golden").err


def test_a_value_that_the_type_cannot_hold_is_refused(nn):
    save_model("m.onnx", "g (int8[2] x) => (int8[2] y) { y = Neg(x) }")
    np.savez("x.npz", x=[1, 200])
    done = nn(*RUN)
    assert done.status == 2 and "'x'" in done.err and "200" in done.err


def test_outputs_whose_size_depends_on_data(nn):
    save_model("m.onnx", "g (int32[3] x) => (int64[1, n] y) { y = NonZero(x) }")
    np.savez("x.npz", x=[[0, 5, 5], [5, 0, 0]])
    assert nn(*RUN).status == 0
    assert {key: array.tolist() for key, array in np.load("y.npz").items()} == {"y/0": [[1, 2]], "y/1": [[0]]}
    assert nn("deploy", "m.onnx", "--target", "generic", "--inputs", "x.npz").status == 0


def test_inspect(nn):
    data = json.loads(nn("inspect", "m.onnx", "--json").out)
    assert data["macs"] == "12*batch" and data["open_dimensions"] == ["batch"]
    assert [(layer["name"], layer["parameter_bytes"]) for layer in data["layers"]] == [("product", 48), ("relu", 0)]
    assert "float32[7,3]" in nn("inspect", "m.onnx", "--dim", "batch=7").out
    assert nn("inspect", "m.onnx", "--dot").out.startswith("digraph")


def test_inspect_shows_a_wrong_declared_shape(nn):
    save_model("m.onnx", "g (float[1, 4] x) => (float[1, 5] y) { y = Relu(x) }")
    row = next(line for line in nn("inspect", "m.onnx").out.splitlines() if "Relu  " in line)
    assert "float32[1,4]" in row and "float32[1,5]" in row
    assert nn("inspect", "m.onnx", "--strict").status == 2


def test_compare_lists_each_layer(nn):
    done = nn("compare", "m.onnx", "--target", "generic")
    assert done.status == 0 and "product" in done.out and "verified: yes" in done.out


def test_targets(nn):
    rows = json.loads(nn("targets", "--json").out)
    assert rows[0]["name"] == "generic" and sum(row["native"] for row in rows) == 1


@pytest.mark.parametrize(
    ("words", "heavy"), [(["--help"], "numpy"), (["deploy", "--help"], "numpy"), (["targets"], "onnx")]
)
def test_quick_commands_import_little(words, heavy):
    done = subprocess.run([sys.executable, "-X", "importtime", "-m", "nncore", *words], capture_output=True, text=True)
    assert done.returncode == 0 and done.stdout
    assert not {heavy, "ml_dtypes", "unicorn", "capstone", "rich"} & {
        line.rpartition("|")[2].strip() for line in done.stderr.splitlines()
    }

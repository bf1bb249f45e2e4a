"""Small model files and a way to call the command line, for the tests of what users touch."""

from typing import NamedTuple

import numpy as np
import onnx
import onnx.parser

from nncore.cli import main


def save_model(path, text, **weights):
    """`text` is a graph in ONNX's own syntax."""
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 18, "acme": 1]>\n' + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    onnx.save(model, path)
    return path


W = np.random.default_rng(0).normal(0, 1, (4, 3)).astype(np.float32)


def dense_model(path, rows="batch", weights=W):
    """`y = dense(x)`."""
    text = f"g (float[{rows}, 4] x) => (float[{rows}, 3] y) {{ [product] p = MatMul(x, w)\n [relu] y = Relu(p) }}"
    return save_model(path, text, w=weights)


def dense(x, weights=W):
    return np.maximum(x @ weights, 0)


def floats(*shape):
    return np.random.default_rng(shape).normal(0, 1, shape).astype(np.float32)


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def command(capsys, *words):
    capsys.readouterr()
    status = main([str(word) for word in words])
    return Outcome(status, *capsys.readouterr())


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

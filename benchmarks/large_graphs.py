"""Times `nncore.load` on ONNX graphs of growing size, beside ONNX's own loading and shape inference.

    python benchmarks/large_graphs.py [NODES ...]

Each measurement is a fresh process, whose CPU time includes importing the libraries.
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

Block = Callable[[str, str, int], Iterator[onnx.NodeProto | onnx.TensorProto]]
LOADERS = {
    "nncore": "import nncore, sys; nncore.load(sys.argv[1])",
    "onnx": "import onnx, sys; onnx.shape_inference.infer_shapes(onnx.load(sys.argv[1]))",
}


def elementwise(x: str, y: str, n: int) -> Iterator[onnx.NodeProto | onnx.TensorProto]:
    yield numpy_helper.from_array(np.float32(n), f"k{n}")
    yield helper.make_node("Add", [x, f"k{n}"], [f"a{n}"])
    yield helper.make_node("Relu", [f"a{n}"], [f"r{n}"])
    yield helper.make_node("Mul", [f"r{n}", x], [f"m{n}"])
    yield helper.make_node("Tanh", [f"m{n}"], [y])


def residual(x: str, y: str, n: int) -> Iterator[onnx.NodeProto | onnx.TensorProto]:
    yield numpy_helper.from_array(np.ones((4, 4, 3, 3), np.float32), f"w{n}")
    yield numpy_helper.from_array(np.ones(4, np.float32), f"b{n}")
    yield helper.make_node("Conv", [x, f"w{n}", f"b{n}"], [f"c{n}"], kernel_shape=[3, 3], pads=[1, 1, 1, 1])
    yield helper.make_node("Relu", [f"c{n}"], [f"r{n}"])
    yield helper.make_node("Add", [f"r{n}", x], [f"a{n}"])
    yield helper.make_node("Sigmoid", [f"a{n}"], [y])


def reshaping(x: str, y: str, n: int) -> Iterator[onnx.NodeProto | onnx.TensorProto]:
    yield helper.make_node("Shape", [x], [f"s{n}"])
    yield helper.make_node("Flatten", [x], [f"f{n}"])
    yield helper.make_node("Softmax", [f"f{n}"], [f"p{n}"])
    yield helper.make_node("Reshape", [f"p{n}", f"s{n}"], [y])


def chain(block: Block, nodes: int) -> onnx.ModelProto:
    parts = [part for n in range(nodes // 4) for part in block(f"x{n}", f"x{n + 1}", n)]
    ends = [[helper.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, ["N", 4, 8, 8])] for n in (0, nodes // 4)]
    stored = [part for part in parts if isinstance(part, onnx.TensorProto)]
    graph = helper.make_graph([part for part in parts if isinstance(part, onnx.NodeProto)], "chain", *ends, stored)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)])


def measure(code: str, path: Path) -> tuple[float, float]:
    """Seconds and megabytes."""
    process = subprocess.Popen([sys.executable, "-c", code, path])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{code} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("nodes", type=int, nargs="*", default=[10_000, 100_000])
    sizes = parser.parse_args().nodes
    print("| Graph | Nodes | nncore, s | nncore, MB | onnx, s | onnx, MB |\n|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "model.onnx"
        for block in elementwise, residual, reshaping:
            for nodes in sizes:
                onnx.save(chain(block, nodes), path)
                figures = [measure(code, path) for code in LOADERS.values()]
                print(f"| {block.__name__} | {nodes:,} |", *(f"{s:.1f} | {mb:.0f} |" for s, mb in figures), flush=True)


if __name__ == "__main__":
    main()

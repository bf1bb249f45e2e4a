"""Times loading and optimising ONNX graphs of many nodes: `python benchmarks/large_graphs.py [NODES]`."""

import itertools
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import nncore

KINDS = {
    "elementwise": [("Add", "vector"), ("Relu",), ("Mul", "vector"), ("Tanh",)],
    "dense": [("MatMul", "matrix"), ("Add", "vector"), ("Relu",)],
    "residual": [("Conv", "filters"), ("Relu",), ("Conv", "filters"), ("Add", "skip")],
    "quantised": [
        ("QuantizeLinear", "scale"),
        ("QLinearMatMul", "scale", "zero", "bytes", *["scale", "zero"] * 2),
        ("DequantizeLinear", "scale"),
        ("Relu",),
    ],
    "movement": [("Transpose",), ("Sigmoid",), ("Transpose",), ("Reshape", "shape"), ("Identity",)],
}


def model_of(steps: list[tuple[str, ...]], count: int) -> onnx.ModelProto:
    rng, shape = np.random.default_rng(0), [1, 16, 4, 16]
    sizes = {"vector": [16], "matrix": [16, 16], "filters": [16, 16, 1, 1]}
    constants = {name: rng.normal(size=size).astype(np.float32) for name, size in sizes.items()}
    constants |= {"scale": np.array(0.1, np.float32), "zero": np.array(0, np.uint8), "shape": np.array(shape)}
    constants["bytes"] = rng.integers(0, 3, [16, 16], np.uint8)
    nodes = []
    for index, (operator, *others) in zip(range(count), itertools.cycle(steps)):
        others = [f"v{index + 1 - len(steps)}" if name == "skip" else name for name in others]
        nodes.append(helper.make_node(operator, [f"v{index}", *others], [f"v{index + 1}"], f"n{index}"))
    ports = [[helper.make_tensor_value_info(f"v{index}", onnx.TensorProto.FLOAT, shape)] for index in (0, count)]
    tensors = [numpy_helper.from_array(x, name) for name, x in constants.items()]
    return helper.make_model(
        helper.make_graph(nodes, "large", *ports, tensors), opset_imports=[helper.make_opsetid("", 18)]
    )


def main(count: int) -> None:
    print(f"{count:,} nodes; seconds of CPU time\n{'graph':12} {'load':>6} {'optimise':>9} {'nodes left':>11}")
    with tempfile.TemporaryDirectory() as folder:
        for kind, steps in KINDS.items():
            path = Path(folder) / f"{kind}.onnx"
            onnx.save(model_of(steps, count), path)
            start = time.process_time()
            graph = nncore.load(path)
            loaded = time.process_time()
            left = len(nncore.optimize(graph))
            print(f"{kind:12} {loaded - start:6.1f} {time.process_time() - loaded:9.1f} {left:11,}", flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 100_000)

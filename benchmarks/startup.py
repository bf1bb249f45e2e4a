"""Times what a user waits for, each in a fresh process: `python benchmarks/startup.py [--target T] MODEL...`."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

SESSION = """
import sys, numpy, nncore
session = nncore.Session(sys.argv[1])
sizes = lambda port: [n if isinstance(n, int) else 128 if axis else 1 for axis, n in enumerate(port.shape)]
session.run(*(numpy.zeros(sizes(port), port.dtype) for port in session.inputs))
"""


def convolutions(count: int) -> onnx.ModelProto:
    """A chain of small float convolutions, each with weights of its own."""
    rng, nodes, constants = np.random.default_rng(0), [], {}
    for n in range(count):
        constants |= {f"w{n}": rng.normal(size=(8, 8, 3, 3)) / 6, f"b{n}": rng.normal(size=8) / 9}
        nodes.append(helper.make_node("Conv", [f"x{n}", f"w{n}", f"b{n}"], [f"sum{n}"], pads=[1] * 4))
        nodes.append(helper.make_node("Relu", [f"sum{n}"], [f"x{n + 1}"]))
    ports = [[helper.make_tensor_value_info(f"x{n}", onnx.TensorProto.FLOAT, [1, 8, 8, 8])] for n in (0, count)]
    tensors = [numpy_helper.from_array(x.astype(np.float32), name) for name, x in constants.items()]
    graph = helper.make_graph(nodes, "chain", *ports, tensors)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)])


def show(label: str, words: list[str | Path], repeats: int, cache: str) -> None:
    """The best wall time, and the processor time of that run, which a busy computer changes less."""
    times = []
    for _ in range(repeats):
        began, before = time.perf_counter(), sum(os.times()[2:4])
        subprocess.run(
            [sys.executable, *words],
            env={**os.environ, "NNCORE_CACHE_DIR": cache},
            check=True,
            stdout=subprocess.DEVNULL,
        )
        times.append((time.perf_counter() - began, sum(os.times()[2:4]) - before))
    print(f"{label:<64}{min(times)[0]:7.2f} s{min(times)[1]:7.2f} s of CPU", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--target", help="also time a verified deployment of each model")
    parser.add_argument("--optimize", default="speed", help="for that deployment")
    parser.add_argument("--convolutions", type=int, metavar="N", help="also take a chain of so many as a model")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if arguments.convolutions:
            arguments.models.append(Path(folder, "convolutions.onnx"))
            onnx.save(convolutions(arguments.convolutions), arguments.models[-1])
        for command in ("--help", "targets"):
            show(f"nncore {command}", ["-m", "nncore", command], 5, folder)
        for model in arguments.models:
            name = f"{model.parent.name}/{model.name}"
            show(f"{name}: a session and one run, cold", ["-c", SESSION, model], 1, folder)
            show(f"{name}: the same, cached", ["-c", SESSION, model], 5, folder)
            if arguments.target:
                deploy = ["-m", "nncore", "deploy", model, "--target", arguments.target, "-o", Path(folder, "out")]
                show(f"{name}: deploy to {arguments.target}", [*deploy, "--optimize", arguments.optimize], 2, folder)


if __name__ == "__main__":
    main()

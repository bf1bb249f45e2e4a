"""Other runtimes, each as a function that loads a model and returns one call of it through its Python API."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

Call = Callable[[], object]


def litert(path: Path, sample: Sequence[np.ndarray], threads: int) -> Call:
    from ai_edge_litert.interpreter import Interpreter

    interpreter = Interpreter(str(path), num_threads=threads)
    for port, x in zip(interpreter.get_input_details(), sample, strict=True):
        if tuple(port["shape"]) != x.shape:
            interpreter.resize_tensor_input(port["index"], x.shape)
    interpreter.allocate_tensors()
    inputs = [(port["index"], x) for port, x in zip(interpreter.get_input_details(), sample, strict=True)]
    outputs = [port["index"] for port in interpreter.get_output_details()]

    def call() -> object:
        for index, x in inputs:
            interpreter.set_tensor(index, x)
        interpreter.invoke()
        return [interpreter.get_tensor(index) for index in outputs]

    return call


def onnx_runtime(path: Path, sample: Sequence[np.ndarray], threads: int) -> Call:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or its pool slows the next runtime down
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    feed = {port.name: x for port, x in zip(session.get_inputs(), sample, strict=True)}
    return lambda: session.run(None, feed)


def openvino(path: Path, sample: Sequence[np.ndarray], threads: int) -> Call:
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]  # OpenVINO then uses a stub that sends nothing
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    model.reshape({position: list(x.shape) for position, x in enumerate(sample)})
    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32", "ENABLE_CPU_PINNING": False}
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(list(sample), share_inputs=True)


def tract(path: Path, sample: Sequence[np.ndarray], threads: int) -> Call:
    import tract

    model = tract.onnx().load(path)
    for position, x in enumerate(sample):
        model.set_input_fact(position, ",".join([*map(str, x.shape), f"{x.dtype.kind}{8 * x.itemsize}"]))
    for position in range(model.output_count()):
        model.set_output_fact(position, None)
    runnable = model.into_model().into_runnable()
    return lambda: [tensor.to_numpy() for tensor in runnable.run(list(sample))]


PEERS = {
    "LiteRT": (litert, (".tflite",)),
    "ONNX Runtime": (onnx_runtime, (".onnx",)),
    "OpenVINO": (openvino, (".onnx", ".tflite")),
    "tract": (tract, (".onnx",)),
}
"""With the kinds of file that each reads."""

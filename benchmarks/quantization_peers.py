"""Other quantisers. Each yields, for every setting that works on a model, its name and the quantised model's run."""

from __future__ import annotations

import contextlib
import io
import itertools
import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np

Sample = Sequence[np.ndarray]
Run = Callable[..., Sequence[np.ndarray]]


def onnx_runtime(model: Path, samples: Sequence[Sample]) -> Iterator[tuple[str, Run]]:
    """`quantize_static`. The result runs unfused, because ONNX Runtime's own 8-bit kernels saturate on AVX2."""
    import onnx
    import onnxruntime as ort
    from onnxruntime import quantization

    def session(path: Path, level: str, save: Path | None = None) -> ort.InferenceSession:
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
        options.optimized_model_filepath = str(save or "")
        return ort.InferenceSession(path, options)

    class Reader(quantization.CalibrationDataReader):
        def __init__(self) -> None:
            self.feeds = (dict(zip(names, sample, strict=True)) for sample in samples)

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.feeds, None)

    logging.disable(logging.WARNING)
    ort.set_default_logger_severity(4)
    with tempfile.TemporaryDirectory() as folder:
        source, folded, result = (Path(folder, f"{name}.onnx") for name in ("source", "folded", "result"))
        proto = onnx.load(model)
        if max(each.version for each in proto.opset_import if each.domain in ("", "ai.onnx")) < 13:
            proto = onnx.version_converter.convert_version(proto, 13)  # which has scales for each channel
        stored = {tensor.name for tensor in proto.graph.initializer}
        for each in [each for each in proto.graph.input if each.name in stored]:
            proto.graph.input.remove(each)
        proto.ir_version = max(proto.ir_version, 7)
        onnx.save(proto, source)
        names = [each.name for each in session(source, "ORT_ENABLE_BASIC", folded).get_inputs()]
        for method, per_channel in itertools.product(("MinMax", "Percentile", "Entropy"), (True, False)):
            with contextlib.suppress(Exception):
                with contextlib.redirect_stdout(io.StringIO()):
                    how = quantization.CalibrationMethod[method]
                    quantization.quantize_static(
                        folded, result, Reader(), per_channel=per_channel, calibrate_method=how
                    )
                if not any(node.op_type == "QuantizeLinear" for node in onnx.load(result).graph.node):
                    return
                run = session(result, "ORT_DISABLE_ALL").run
                name = f"ONNX Runtime, {method}, per {'channel' if per_channel else 'tensor'}"
                yield name, lambda *inputs, run=run: run(None, dict(zip(names, inputs, strict=True)))


def tflite(model: Path, samples: Sequence[Sample]) -> Iterator[tuple[str, Run]]:
    """The TFLite converter's calibrator and quantiser, as LiteRT ships them."""
    from ai_edge_litert import _pywrap_tensorflow_lite_calibration_wrapper as calibration
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    original = model.read_bytes()  # the calibrator keeps no reference to it
    if any(
        details["dtype"] in (np.float16, np.int8)
        for details in Interpreter(model_content=original).get_tensor_details()
    ):
        return  # its weights are already compressed, which the quantiser cannot take
    for per_tensor in (False, True):
        with contextlib.suppress(Exception):
            calibrator = calibration.CalibrationWrapper(original, [], [])
            calibrator.Prepare()
            for sample in samples:
                calibrator.FeedTensor(list(sample))
            real, stored, bias = (np.dtype(name).num for name in ("float32", "int8", "int32"))
            content = calibrator.QuantizeModel(real, real, True, stored, bias, per_tensor, per_tensor)
            interpreter = Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
            interpreter.allocate_tensors()

            def run(*inputs: np.ndarray, interpreter: Interpreter = interpreter) -> list[np.ndarray]:
                for details, array in zip(interpreter.get_input_details(), inputs, strict=True):
                    interpreter.set_tensor(details["index"], array)
                interpreter.invoke()
                return [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]

            if any(details["dtype"] == np.int8 for details in interpreter.get_tensor_details()):
                run(*samples[0])
                yield f"TFLite, per {'tensor' if per_tensor else 'channel'}", run


PEERS = {".onnx": onnx_runtime, ".tflite": tflite}

"""The other forms in which a trial's model, samples or chip may be given. None may change a result."""

import csv
from dataclasses import replace

import numpy as np
import onnx
import soundfile
from PIL import Image
from support.data_files import read
from support.tflite_models import Operator, Tensor, const, single, write

from nncore.driver import hooks

OF_MODELS_AND_CHIPS = "board", "c array", "external data", "flex", "signature"
_FLEX = {
    "ADD": "AddV2",
    "BATCH_MATMUL": "BatchMatMulV2",
    "CONCATENATION": "ConcatV2",
    "GATHER": "GatherV2",
    "SELECT_V2": "SelectV2",
    **{
        name: name.title().replace("_", "")
        for name in ("MEAN", "MUL", "PAD", "RESHAPE", "SPLIT", "STRIDED_SLICE", "SUB", "SUM", "TRANSPOSE")
    },
}
_ATTRIBUTES = {"adjX": "adj_x", "adjY": "adj_y", "keepDims": "keep_dims", "numSplits": "num_split"}


def draw_forms(rng, oracle, in_session):
    shares = {"external data": 0.12} if oracle == "onnxruntime" else {"flex": 0.15, "signature": 0.12}
    shares |= {"saved session": 0.5} if in_session else {"board": 0.15}
    shares |= {"c array": 0.06, "csv": 0.08, "images": 0.2, "sounds": 0.2}
    forms = [form for form, share in shares.items() if rng.random() < share]
    return tuple(form for form in forms if form != "c array" or "external data" not in forms)


def stored_model(grown, forms, folder, rng):
    """The model, and the options that it needs."""
    data, options = grown.data, {}
    if {"flex", "signature"} & set(forms):
        subgraphs, signatures = list(grown.subgraphs), None
        if "flex" in forms:
            subgraphs = [replace(each, operators=list(map(_as_flex, each.operators))) for each in subgraphs]
        if "signature" in forms:
            subgraphs = [
                *single("NEG", [Tensor("float32", (2,))], Tensor("float32", (2,))),
                *subgraphs[1:],
                subgraphs[0],
            ]
            signatures, options = {"other": 0, "grown": len(subgraphs) - 1}, {"signature": "grown"}
        data = write(subgraphs, signatures=signatures)
    if "external data" in forms:
        layout = {"all_tensors_to_one_file": rng.random() < 0.7, "size_threshold": rng.choice([0, 100, 1024])}
        onnx.save(onnx.load_from_string(data), folder / "m.onnx", save_as_external_data=True, **layout)
        return folder / "m.onnx", options
    if "c array" in forms:
        (folder / "model.cc").write_text(_as_source(data, rng))
        return folder / "model.cc", options
    return data, options


def _as_flex(operator):
    """Itself, unless TensorFlow has an operator of the same meaning."""
    fields = {name: value for name, value in (operator.options or ("", {}))[1].items() if np.any(value)}
    inputs = list(operator.inputs)
    if operator.name in ("CONCATENATION", "GATHER"):
        inputs.append(const(fields.pop("axis", 0)))
    is_plain = all(x and x.scale is None for x in [*inputs, *operator.outputs])
    if operator.name not in _FLEX or not is_plain or set(fields) - set(_ATTRIBUTES):
        return operator
    attributes = {_ATTRIBUTES[name]: value if name == "numSplits" else True for name, value in fields.items()}
    return Operator(f"Flex{_FLEX[operator.name]}", inputs, operator.outputs, custom=attributes)


def _as_source(data, rng):
    spelling = rng.choice(["0x{:02x}, ", "{}, ", "0{:o},", "\\x{:02x}", "\\{:03o}"])
    spelt, quote = list(map(spelling.format, range(256))), '"' * spelling.startswith("\\")
    lines = (quote + "".join(spelt[byte] for byte in data[at : at + 16]) + quote for at in range(0, len(data), 16))
    listed = "\n".join(lines)
    return f"// model[] = {{1}}\nalignas(16) const unsigned char model[] = {{\n{listed}\n}};\nint size = {len(data)};\n"


def stored_table(samples, folder, rng):
    """A row for each sample, with the elements of all inputs."""
    rows = [[value for x in sample for value in (x * 1).ravel().tolist()] for sample in samples]
    with (folder / "x.csv").open("w", newline="") as file:
        headings = [f"c{n}" for n in range(len(rows[0]))]
        csv.writer(file, delimiter=rng.choice(list(",;\t"))).writerows([headings, *rows])
    return folder / "x.csv"


def through_image(port, x, folder, rng):
    """What an input like `x` should hold for some image, and what it is given. None if it is not one image."""
    is_image = x.ndim == 4 and len(x) == 1 and (x.shape[1] in (1, 3)) != (x.shape[3] in (1, 3))
    if not is_image or x.dtype not in ("float32", "int8", "uint8"):
        return None
    levels, options = rng.integers(256, size=x.shape, dtype=np.uint8), {}
    pixels = levels[0] if x.shape[3] in (1, 3) else np.moveaxis(levels[0], 0, 2)
    path = folder / f"x.{rng.choice(['png', 'bmp', 'tiff', 'ppm'])}"
    Image.fromarray(pixels if pixels.shape[2] == 3 else pixels[..., 0]).save(path)
    offset = 128 * (x.dtype == "int8")
    if port.scale is not None:
        options = {"mean": [(offset + port.zero_point) / 255], "std": [1 / 255 / port.scale]}
    wanted = levels / np.float32(255) if x.dtype == "float32" else (levels.astype(int) - offset).astype(x.dtype)
    return wanted, read(path, x.shape, dtype=x.dtype, port=port, **options).each[0][0]


def through_sound(port, x, folder, rng):
    """Likewise, if `x` has one long axis and at most one of a few channels."""
    frames = x.squeeze()
    is_sound = frames.ndim == 1 or (frames.ndim == 2 and min(frames.shape) <= 8 < max(frames.shape))
    if not is_sound or (port.scale is None and x.dtype != "float32"):
        return None
    frames = frames if len(frames) == max(frames.shape) else frames.T
    real = frames if port.scale is None else (frames.astype(float) - port.zero_point) * port.scale
    soundfile.write(folder / "x.wav", real, int(rng.choice([8000, 44_100])), rng.choice(["FLOAT", "DOUBLE"]).item())
    return x, read(folder / "x.wav", x.shape, dtype=x.dtype, port=port).each[0][0]


def stored_board(base, folder, rng):
    """That chip or core with other flash, for which kernels are tuned in other ways."""
    line, ways, is_shared = 2 ** rng.integers(2, 7), 2 ** rng.integers(3), rng.random() < 0.3
    code, data = line * ways * rng.choice([0, 1, 8, 64], 2)
    (folder / "board.toml").write_text(
        f'version = 1\nbase = "{base}"\nclock_mhz = {rng.integers(1, 500)}\n'
        f"cores = {hooks.find_target(base).chip.cores}\n[flash]\n"
        f"line = {line}\nways = {ways}\nwaits = {rng.choice([0, 1, 5, 60])}\n"
        f"code_cache = {code}\ndata_cache = {0 if is_shared else data}\nshared_cache = {str(is_shared).lower()}\n"
        f"prefetch = {rng.choice(['true', 'false'])}\n"
    )
    return folder / "board.toml"

"""Each kind of file, however it is damaged, is read or refused in one line, in little memory and time."""

import io
import os
import struct
import sys
from functools import partial
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
import soundfile
from ai_edge_litert.schema_py_generated import ModelT
from flatbuffers import flexbuffers
from PIL import Image
from support.capped import under_caps
from support.small_models import floats, save_model
from support.tflite_models import Tensor, const, single, write

import nncore
from nncore import limits
from nncore.cli import main
from nncore.driver.hooks import find_target
from nncore.formats.tflite.node_def import _node_def

BOARD = """version = 1
core = "generic"
clock_mhz = 84
[ram]
sram = "96k"
ccm = { size = "64k", start = 0x10000000 }
[flash]
size = "512k"
line = 16
waits = 2
code_cache = 1024
"""
CONFIG = 'model = "m.onnx"\ntarget = ["generic"]\nverify = false\nram = "64k"\nname = "net"\n[dim]\nbatch = 2\n'
F32, MAP, SLIDING = "float32", (1, 5, 4, 2), {"strides": [1, 2, 2, 1], "padding": b"SAME"}
FLEX = {
    "AvgPool": ([MAP], {"ksize": [1, 3, 2, 1], **SLIDING}),
    "ExtractImagePatches": ([MAP], {"ksizes": [1, 3, 2, 1], "rates": [1, 1, 1, 1], **SLIDING}),
    "Dilation2D": ([MAP, (2, 2, 2)], {"rates": [1, 1, 1, 1], **SLIDING}),
    "Einsum": ([MAP], {"equation": b"abcd->ad"}),
    "AudioSpectrogram": ([(60, 1)], {"window_size": 16, "stride": 4}),
    "Mfcc": ([(2, 3, 65), const([16000])], {"filterbank_channel_count": 20, "upper_frequency_limit": 4000.0}),
    "StridedSlice": ([MAP, *map(const, [[0, 0], [1, 3], [1, 1]])], {"ellipsis_mask": 0, "new_axis_mask": 0}),
    "GatherV2": ([MAP, const([0]), const(1)], {"batch_dims": 0}),
    "CropAndResize": ([MAP, (1, 4), const([0]), const([2, 2])], {"method": b"nearest", "extrapolation_value": 0.0}),
}
"""Each operator's operands, and sound attributes."""
ABSURD = 0, -1, 3000, 2**20, 2**31 - 1, 2**62, b"x\ny", b"\xff", float("nan"), [], [1]


def image(kind, **options):
    pixels = np.random.default_rng(0).integers(256, size=(6, 6, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def sound(kind, subtype=None, rate=8000, length=400):
    soundfile.write(file := io.BytesIO(), np.sin(np.arange(length) / 3) / 2, rate, subtype, format=kind)
    return file.getvalue()


def c_array():
    return f"const unsigned char model[] = {{{', '.join(map(hex, Path('m.onnx').read_bytes()))}}};".encode()


def c_string():
    return b'const char model[] = "%s";' % b"".join(b"\\%03o" % byte for byte in Path("m.onnx").read_bytes())


def flex_model(name="AvgPool", **changed):
    (operands, attributes), message = FLEX[name], _node_def()()
    for key, value in (attributes | changed).items():
        field = (
            {"list": {"i": value}}
            if isinstance(value, list)
            else {{int: "i", float: "f", bytes: "s"}[type(value)]: value}
        )
        message.attr.add(key=key, value=field)
    operands = [Tensor(F32, each) if isinstance(each, tuple) else each for each in operands]
    model = ModelT.InitFromPackedBuf(write(single(f"Flex{name}", operands, Tensor(F32), custom={})))
    blank, builder = "~" * message.ByteSize(), flatbuffers.Builder()  # FlexBuffers' writer takes only text
    options = flexbuffers.Dumps([name, blank]).replace(blank.encode(), message.SerializeToString())
    model.subgraphs[0].operators[0].customOptions = list(options)
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def saved_session():
    session = nncore.Session("m.onnx", "generic")
    session.run(floats(1, 4))
    session.save("whole.nncore")
    return Path("whole.nncore").read_bytes()


def open_session(name):
    try:
        nncore.Session(name).run(floats(1, 4))
    except nncore.Error as error:
        print(f"error: {error}", file=sys.stderr)
        return error.exit_status
    return 0


def command(*words):
    return lambda name: main([*words, name])


def run(model, *words):
    return command("run", model, "--target", "golden", *words, "--inputs")


ON_IMAGE, ON_SOUND, ON_TABLE = run("image.onnx"), run("sound.onnx", "--sample-rate", "16000"), run("m.onnx")
FILES = {
    **{f"x.{kind}": (partial(image, kind), ON_IMAGE) for kind in ("jpeg", "png", "bmp", "gif", "ppm", "tiff", "webp")},
    "lzw.tiff": (partial(image, "tiff", compression="tiff_lzw"), ON_IMAGE),
    **{f"x.{kind}": (partial(sound, kind), ON_SOUND) for kind in ("wav", "flac", "ogg", "mp3")},
    "floats.wav": (partial(sound, "wav", "FLOAT"), run("pcm.onnx", "--sample-rate", "8000")),
    "x.csv": (lambda: b"a,b,c,d,label\n1,2,3,4.5,cat\n-1,2e3,0,4,dog\n", ON_TABLE),
    "labels.txt": (
        lambda: b"cat\ndog\nbird\n",
        command("deploy", "m.onnx", "-t", "generic", "--no-verify", "--labels"),
    ),
    "board.toml": (BOARD.encode, command("deploy", "m.onnx", "--no-verify", "--target")),
    "nncore.toml": (CONFIG.encode, command("deploy", "--config")),
    "model.h": (c_array, command("inspect")),
    "string.h": (c_string, command("inspect")),
    "flex.tflite": (flex_model, command("inspect")),
    "m.nncore": (saved_session, open_session),
}


@pytest.fixture(autouse=True)
def _models(nn):
    save_model("image.onnx", "g (float[1, 3, 4, 4] x) => (float[1, 3, 4, 4] y) { y = Neg(x) }")
    save_model("sound.onnx", "g (float[1, 800] x) => (float[1, 800] y) { y = Neg(x) }")
    save_model("pcm.onnx", "g (int16[1, 800] x) => (int16[1, 800] y) { y = Neg(x) }")


def damaged(whole, random):
    content, kind = np.frombuffer(whole, np.uint8).copy(), random.random()
    places = random.integers(min(len(whole), random.choice([40, 200, 10**6])), size=random.integers(1, 4))
    if kind < 0.2:  # a download that broke off, perhaps in a file that had its full size already
        return whole[: places[0]].ljust(len(whole) * (kind < 0.07), b"\0")
    if kind < 0.45:  # an absurd size
        size = random.choice([0, 1, 2**15 - 1, 2**16 - 1, 2**20, 2**31 - 1, 2**31, 2**32 - 1]).item()
        field = size.to_bytes(2 + 2 * (size >= 2**16), random.choice(["little", "big"]).item())
        return whole[: places[0]] + field + whole[places[0] + len(field) :]
    if kind < 0.55:  # a run of digits
        return whole[: places[0]] + b"9" * random.choice([3, 10, 30, 400, 5000]) + whole[places[0] :]
    content[places] = random.choice([0, 1, 127, 255, *b'9e-,"\n'], len(places))
    return content.tobytes()


def endings(name, contents, use=None):
    """The whole file is read first, so that libraries are loaded before the caps."""
    make, use = FILES[name][0], use or FILES[name][1]

    def attempt(content):
        Path(name).write_bytes(content)
        return use(name)

    assert attempt(make()) == 0
    return under_caps(attempt, contents)


def is_clear(ending):
    if ending.result == 0:
        return not ending.err
    lines = ending.err.splitlines()
    is_one_line = len(lines) == 1 or "these operators are not supported" in ending.err
    blames_memory = "more memory than" in ending.err or "this machine's memory" in ending.err
    return ending.result == 2 and is_one_line and not blames_memory


@pytest.mark.parametrize("tries", [15, pytest.param(600, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_is_read_or_refused(name, tries):
    whole, random = FILES[name][0](), np.random.default_rng(tries)
    found = endings(name, [damaged(whole, random) for _ in range(tries)])
    assert not [(number, *ending) for number, ending in enumerate(found) if not is_clear(ending)]
    assert any(ending.result for ending in found)


@pytest.mark.parametrize(
    "name", [each if each == "AvgPool" else pytest.param(each, marks=pytest.mark.slow) for each in FLEX]
)
def test_an_absurd_attribute_of_a_flex_operator_is_taken_or_refused(name):
    changes = [{}]
    for key, value in FLEX[name][1].items():
        changes += [{key: each} for each in ABSURD]
        changes += [{key: [1, each, each, 1]} for each in ABSURD if isinstance(each, int) and isinstance(value, list)]
    models = [flex_model(name, **change) for change in changes]
    found = endings("flex.tflite", models, command("deploy", "-t", "generic", "--no-verify"))
    assert not [(change, *ending) for change, ending in zip(changes, found, strict=True) if not is_clear(ending)]
    assert found[0].result == 0 and any(ending.result for ending in found)


def patched(whole, place, layout, *values):
    return whole[:place] + struct.pack(layout, *values) + whole[place + struct.calcsize(layout) :]


def quoted_weights():
    return b'const char model[] = "' + b'\\001\\002\\"' * 200_000


@pytest.mark.parametrize(
    ("name", "make", "told"),
    [
        ("x.bmp", lambda: patched(image("bmp"), 18, "<2I", 13_000, 13_000), "it says that it is 13000x13000"),
        ("x.bmp", lambda: patched(image("bmp"), 18, "<2I", 13_400, 13_400), "more than 178,956,970 pixels"),
        ("x.bmp", lambda: patched(image("bmp"), 18, "<2I", 6, 2**16), "the limit for a side is 65,535"),
        ("x.wav", lambda: sound("wav", rate=1, length=16_000), "a factor of 256"),
        ("x.wav", lambda: patched(sound("wav"), 24, "<I", 2**31 - 1), "a factor of 256"),
        ("x.flac", lambda: patched(sound("flac"), 22, ">I", 2**30), "it has 1,073,741,824 samples"),
        ("x.flac", lambda: patched(sound("flac"), 22, ">I", 2**32 - 1), "the limit is 8,589,934,592"),
        ("x.flac", lambda: patched(sound("flac"), 22, ">I", 0), "does not state its length"),
        ("x.mp3", lambda: sound("mp3")[:100], "it is damaged"),
        ("floats.wav", lambda: patched(sound("wav", "FLOAT"), 800, "<f", np.nan), "are NaN"),
        ("x.csv", lambda: b"1,2,3,4\n" * 9 + b"1,2,3,4" + bytes(100_000), "line 10 has '4\\x00"),
        ("board.toml", lambda: BOARD.replace("96", "9" * 400).encode(), "is not a size"),
        ("board.toml", lambda: BOARD.replace("84", "9" * 5000).encode(), "thousands of digits"),
        ("string.h", quoted_weights, "no whole array"),
        ("flex.tflite", lambda: flex_model(ksize=[1, 75, 1, 1]), "75 taps on an axis of 5, and the limit is 74"),
    ],
)
def test_a_refusal_names_the_file_and_the_cause(name, make, told):
    (ending,) = endings(name, [make()])
    assert is_clear(ending) and name in ending.err and told in ending.err and len(ending.err) < 600


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("x.csv", limits.MOST_TEXT_BYTES),
        ("labels.txt", limits.MOST_LABEL_BYTES),
        ("board.toml", limits.MOST_CONFIG_BYTES),
        ("nncore.toml", limits.MOST_CONFIG_BYTES),
        ("m.nncore", limits.MOST_DATA_BYTES),
    ],
)
def test_a_file_past_its_limit_is_not_read(name, most):
    def lengthened(size):
        os.truncate(name, size)
        return FILES[name][1](name)

    endings(name, [])
    (ending,) = under_caps(lengthened, [most + 1])
    assert is_clear(ending) and f"the limit is {most:,}" in ending.err


def test_c_source_past_its_limit_is_not_parsed(nn, monkeypatch):
    Path("model.h").write_bytes(source := c_array())
    monkeypatch.setattr("nncore.formats.c_array.MOST_TEXT_BYTES", len(source) - 1)
    assert f"the limit is {len(source) - 1:,}" in nn("inspect", "model.h").err


@pytest.mark.parametrize(("stated", "is_cut"), [(800, False), (1600, True), (2**32 - 1, False)])
def test_a_sound_that_is_cut_short_is_noted(nn, stated, is_cut):
    Path("x.wav").write_bytes(patched(sound("wav"), 40, "<I", stated))
    done = nn("run", "sound.onnx", "--target", "golden", "--sample-rate", 8000, "--inputs", "x.wav")
    assert done.status == 0 and ("x.wav are cut short" in done.out + done.err) == is_cut


def test_the_caps_are_felt():
    def spend(what):
        while what == "time":
            pass
        return os.write(2, b"grumble") if what == "words" else bytes(2**30) if what == "memory" else os._exit(9)

    time, memory, crash, words = under_caps(spend, ["time", "memory", "crash", "words"], most_seconds=0.05)
    assert (time.result, crash.result, words.err) == ("too slow", "exit 9", "grumble")
    assert "MemoryError" in memory.result


def test_classes_that_another_encoding_would_merge_are_refused(nn):
    Path("x.csv").write_bytes("a,b,c,d,label\n1,2,3,4,кот\n4,3,2,1,пёс\n".encode("cp1251"))
    done = nn("run", "m.onnx", "--target", "golden", "--inputs", "x.csv")
    assert done.status == 2 and "is not in UTF-8" in done.err


def test_accents_may_stand_apart_from_their_letters(nn):
    apart = "cafe\N{COMBINING ACUTE ACCENT}"
    Path("x.csv").write_text(f"a,b,c,d,label\n1,2,3,4,{apart}\n", "utf-8")
    Path("labels.txt").write_text("tea\ncafé\nmilk\n", "utf-8")
    assert "accuracy" in nn("run", "m.onnx", "--target", "golden", "--inputs", "x.csv", "--labels", "labels.txt").out
    Path("board.toml").write_text(f'name = "{apart}s"\n{BOARD}', "utf-8")
    assert find_target("board.toml").name == "cafés"


def test_a_string_of_c_may_go_on_after_a_backslash(nn):
    whole = c_string()
    Path("string.h").write_bytes(whole[:62] + b"\\\r\n" + whole[62:])
    assert nn("inspect", "string.h").out.replace("string.h", "m.onnx") == nn("inspect", "m.onnx").out

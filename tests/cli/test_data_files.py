"""From a folder of images to results and firmware."""

import csv
import json
import subprocess

import numpy as np
import onnx
import pytest
import soundfile
from support.data_files import save_image
from support.onnx_models import parse

import nncore
from nncore.cli import main

COLOURS = {"blue": 2, "green": 1, "red": 0}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The model tells which colour is strongest, with the classes in the order of their names."""
    monkeypatch.chdir(tmp_path)
    text = "g (float[N, 3, 8, 8] x) => (float[N, 3] y) { c = Conv(x, w)  p = GlobalAveragePool(c)  y = Flatten(p) }"
    onnx.save(parse(text, w=np.eye(3, dtype=np.float32)[::-1, :, None, None]), "model.onnx")
    rng = np.random.default_rng(0)
    for name, channel in COLOURS.items():
        for index in range(8):
            pixels = rng.integers(0, 100, (16, 16, 3), np.uint8)
            pixels[..., channel] += 150
            save_image(tmp_path / "photos" / name / f"{index}.jpg", pixels)
    return tmp_path


@pytest.mark.parametrize("more", [[], ["--target", "golden", "--pixels", "rgb565"]])
def test_run_prints_the_top_classes(folder, capsys, more):
    assert main(["run", "model.onnx", "--inputs", "photos", *more]) == 0
    printed = capsys.readouterr().out
    assert "  red/7.jpg: red 0." in printed and "accuracy: 100.0%, 24 of 24" in printed


def test_run_writes_a_table(folder, capsys):
    (folder / "labels.txt").write_text("Label\nred\ngreen\nblue\n")
    assert main(["run", "model.onnx", "--inputs", "photos", "--labels", "labels.txt", "-o", "y.csv"]) == 0
    assert "accuracy: 33.3%" in capsys.readouterr().out
    assert main(["run", "model.onnx", "--inputs", "photos", "-o", "y.npz"]) == 0
    headings, *rows = csv.reader((folder / "y.csv").read_text().splitlines())
    assert headings == ["sample", "y class", "y[red]", "y[green]", "y[blue]"] and rows[0][:2] == ["blue/0.jpg", "red"]
    np.testing.assert_array_equal(np.float32([row[2:] for row in rows]), np.load("y.npz")["y"][:, 0])


def test_the_quantisers_accuracy_is_told_from_that_on_the_inputs(folder, capsys):
    words = "run model.onnx --quantize int8 --calibration photos --inputs photos --target golden"
    assert main(words.split()) == 0
    on_inputs, held_out = (line for line in capsys.readouterr().out.splitlines() if "accuracy:" in line)
    assert on_inputs.endswith("of 24") and held_out.endswith("in float, on 6 held-out samples")


def test_one_command_quantises_on_images_and_names_the_classes(folder):
    (folder / "nncore.toml").write_text("mean = [0.4, 0.5, 0.6]\nstd = 0.25\npixels = 'rgb888'")
    words = "deploy model.onnx --target generic --quantize int8 --calibration photos --config nncore.toml"
    assert main(words.split()) == 0
    report = json.loads((folder / "out/report.json").read_text())
    assert report["verified"] and not report["verification"]["made_up_samples"]
    assert report["quantization"]["accuracy"] == 100 and report["outputs"][0]["labels"] == list(COLOURS)
    assert (report["inputs"][0]["dtype"], report["inputs"][0]["shape"]) == ("uint8", [1, 8, 8, 3])


@pytest.mark.parametrize("io", ["int", "float"])
def test_a_cameras_bytes_give_the_quantised_models_own_results(folder, io):
    for index, pixels in enumerate(np.random.default_rng(1).integers(0, 256, (3, 8, 8, 3), np.uint8)):
        save_image(folder / "frames" / f"{index}.png", pixels)
    words = f"run model.onnx -t golden --quantize int8 --io {io} --calibration photos --inputs frames"
    words += " --mean 0.3,0.4,0.5"
    assert main([*words.split(), "-o", "plain.npz"]) == 0
    assert main([*words.split(), "-o", "camera.npz", "--pixels", "rgb888"]) == 0
    np.testing.assert_array_equal(np.load("camera.npz")["y"], np.load("plain.npz")["y"], strict=True)


def test_a_sound_is_a_whole_stream(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = "g (float[1, 1, 16] x) => (float[1, 1, ?] y) { y = Conv(x, w) }"
    onnx.save(parse(text, w=np.float32([[[1, -1]]])), "model.onnx")
    sound = np.random.default_rng(0).uniform(-1, 1, 50).astype(np.float32)
    soundfile.write("a.wav", sound, 8000, "FLOAT")
    assert main(["run", "model.onnx", "-t", "golden", "--stream", "x:2", "--inputs", "a.wav", "-o", "y.npz"]) == 0
    np.testing.assert_allclose(np.load("y.npz")["y"].ravel(), -np.diff(sound), atol=1e-6)


def test_a_report_has_every_field_of_its_file(folder):
    report = nncore.deploy("model.onnx", "generic", quantize="int8", calibration="photos", verify=False)
    stored = json.loads((folder / "out/report.json").read_text())
    assert all(getattr(report, name) is report[name] or name == "generator" for name in stored)
    assert report.quantization == stored["quantization"] and report.streaming is None


def test_names_stay_text_in_the_header(folder):
    names = ['a"b\\', "??/ */ %s", "Käfer1"]
    nncore.deploy("model.onnx", "generic", labels=names, verify=False)
    (folder / "main.c").write_text(
        """#include <stdio.h>
        #include "net.h"
        static const char *const names[NET_OUTPUT_0_LABEL_COUNT] = NET_OUTPUT_0_LABELS;
        int main(void) { for (int i = 0; i < 3; i++) puts(names[i]); }"""
    )
    subprocess.run(["cc", "-std=c99", "-Wall", "-Werror", "-Iout", "main.c", "-o", "main"], check=True)
    assert subprocess.run([folder / "main"], capture_output=True).stdout.decode().splitlines() == names


@pytest.mark.parametrize(
    ("labels", "message"),
    [("a\nb", "--labels has 2 names, but the output 'y' is float32[1,3]"), ("a\nred\ngreen", "the class 'blue'")],
)
def test_labels_that_do_not_fit_are_refused(folder, capsys, labels, message):
    (folder / "labels.txt").write_text(labels)
    words = "deploy model.onnx --target generic --quantize int8 --calibration photos --labels labels.txt"
    assert main(words.split()) == 2
    assert message in capsys.readouterr().err and not (folder / "out").exists()

"""Streams a WAV file through a model that was made for whole clips: `python filter_wav.py IN.wav OUT.wav`.

The model here is a low-pass filter, so that the example needs no download. Any model from `audio[1, 1, time]` to
samples of the same rate streams in the same way: give its file as a third argument.
"""

from __future__ import annotations

import sys
import wave
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

import nncore

FULL_SCALE = 32768
BLOCK = 1000


def low_pass() -> bytes:
    """It keeps what lies below an eighth of the sample rate."""
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["": 18]>
        low_pass (float[1, 1, time] audio) => (float[1, 1, time] filtered) {
            filtered = Conv<pads=[31, 31]>(audio, taps)
        }""")
    taps = np.sinc(np.arange(-31, 32) / 4) * np.hamming(63)
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32([[taps / taps.sum()]]), "taps"))
    return model.SerializeToString()


def as_pcm(samples: np.ndarray) -> bytes:
    return np.clip(np.rint(samples * FULL_SCALE), -FULL_SCALE, FULL_SCALE - 1).astype("<i2").tobytes()


def main(source: Path, destination: Path, model: Path | None = None) -> None:
    stream = nncore.Stream(model or low_pass(), {0: 2}, pulse=64)
    with wave.open(str(source)) as reader:
        if (reader.getnchannels(), reader.getsampwidth()) != (1, 2) or source.resolve() == destination.resolve():
            sys.exit("give a WAV file with one channel of 16-bit samples, and another file to write")
        with wave.open(str(destination), "wb") as writer:
            writer.setparams(reader.getparams())
            while block := reader.readframes(BLOCK):
                samples = np.frombuffer(block, "<i2").astype(np.float32) / FULL_SCALE
                writer.writeframes(as_pcm(stream.push(samples[None, None])[0]))
            if reader.getnframes():
                writer.writeframes(as_pcm(stream.flush()[0]))
    print(f"{destination}: written, with a delay of {stream.delays[0]} samples taken out")


if __name__ == "__main__":
    if len(sys.argv) not in (3, 4):
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))

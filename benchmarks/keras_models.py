"""Writes small CNNs of common kinds, with seeded random weights, as cases for `host.py`. It needs TensorFlow.

    python benchmarks/keras_models.py FOLDER

Each is converted twice: to `FOLDER/int8/NAME` and to `FOLDER/f32/NAME`.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from keras import KerasTensor as Tensor
from keras import layers


def conv(x: Tensor, channels: int, size: int, stride: int = 1, activation: str | None = "relu") -> Tensor:
    return layers.Conv2D(channels, size, stride, "same", activation=activation, bias_initializer="random_normal")(x)


def depthwise(x: Tensor, size: int, stride: int = 1, activation: str = "relu6") -> Tensor:
    starts = {
        "depthwise_initializer": keras.initializers.RandomNormal(0, 1.3 / size),
        "bias_initializer": "random_normal",
    }
    return layers.DepthwiseConv2D(size, stride, "same", activation=activation, **starts)(x)


def residual(x: Tensor, y: Tensor) -> Tensor:
    return layers.Add()([x, y]) if x.shape == y.shape else y


def classify(x: Tensor, *widths: int) -> Tensor:
    for width in widths:
        x = layers.Dense(width, "relu")(x)
    return layers.Dense(10, "softmax")(x)


def lenet(x: Tensor) -> Tensor:
    for channels in 6, 16:
        x = layers.MaxPool2D()(layers.Conv2D(channels, 5, activation="relu")(x))
    return classify(layers.Flatten()(x), 120, 84)


def vgg(x: Tensor) -> Tensor:
    for channels in 16, 32, 64:
        x = layers.MaxPool2D()(conv(conv(x, channels, 3), channels, 3))
    return classify(layers.Flatten()(x), 64)


def inverted_residuals(x: Tensor) -> Tensor:
    x = conv(depthwise(conv(x, 16, 3, 2, "relu6"), 3), 8, 1, activation=None)
    for growth, size, stride, channels in (4, 3, 2, 16), (3, 5, 1, 16), (4, 7, 2, 24), (5, 3, 1, 24), (4, 5, 2, 40):
        wide = depthwise(conv(x, growth * x.shape[-1], 1, activation="relu6"), size, stride)
        x = residual(x, conv(wide, channels, 1, activation=None))
    return classify(layers.GlobalAveragePooling2D()(x))


def odd_channels(x: Tensor) -> Tensor:
    x = conv(layers.MaxPool2D()(conv(x, 11, 3)), 27, 3)
    x = conv(depthwise(conv(depthwise(x, 3, 2), 13, 1), 5), 45, 1)
    return classify(layers.GlobalAveragePooling2D()(conv(x, 19, 3)))


def temporal(x: Tensor) -> Tensor:
    x = layers.MaxPool1D()(layers.Conv1D(32, 7, padding="same", activation="relu")(x))
    for dilation in 1, 2, 4:
        dilated = layers.Conv1D(32, 3, padding="causal", dilation_rate=dilation, activation="relu")(x)
        x = residual(x, layers.Conv1D(32, 1)(dilated))
    x = layers.SeparableConv1D(64, 9, padding="same", activation="relu")(x)
    return classify(layers.GlobalAveragePooling1D()(x))


def squeeze_and_excite(x: Tensor) -> Tensor:
    x = conv(x, 16, 3, 2, "hard_swish")
    for width, size, stride, channels in (16, 3, 2, 16), (72, 3, 2, 24), (88, 3, 1, 24), (96, 5, 2, 40):
        wide = depthwise(conv(x, width, 1, activation="hard_swish"), size, stride, "hard_swish")
        squeezed = conv(layers.GlobalAveragePooling2D(keepdims=True)(wide), width // 4, 1)
        excited = layers.Multiply()([wide, conv(squeezed, width, 1, activation="sigmoid")])
        x = residual(x, conv(excited, channels, 1, activation=None))
    return classify(layers.GlobalAveragePooling2D()(x))


def u_net(x: Tensor) -> Tensor:
    top = conv(x, 8, 3)
    middle = conv(layers.MaxPool2D()(top), 16, 3)
    bottom = conv(layers.MaxPool2D()(middle), 32, 3)
    x = conv(layers.Concatenate()([layers.Conv2DTranspose(16, 2, 2)(bottom), middle]), 16, 3)
    x = conv(layers.Concatenate()([layers.UpSampling2D()(x), top]), 8, 3)
    return conv(x, 2, 1, activation="sigmoid")


def fire_modules(x: Tensor) -> Tensor:
    x = layers.MaxPool2D(3, 2)(conv(x, 32, 3, 2))
    for narrow, wide in (8, 32), (16, 32), (16, 64):
        squeezed = conv(x, narrow, 1, activation="leaky_relu")
        x = layers.Concatenate()([conv(squeezed, wide, 1), conv(squeezed, wide, 3)])
    return classify(layers.GlobalAveragePooling2D()(x))


INPUT_SHAPES = {
    lenet: (28, 28, 1),
    vgg: (32, 32, 3),
    inverted_residuals: (64, 64, 3),
    odd_channels: (40, 30, 1),
    temporal: (128, 6),
    squeeze_and_excite: (96, 96, 3),
    u_net: (64, 64, 1),
    fire_modules: (64, 64, 3),
}


def write_case(folder: Path, model: keras.Model, samples: np.ndarray, quantized: bool) -> None:
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    if quantized:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = lambda: ([sample] for sample in samples)
        converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
        converter.inference_input_type = converter.inference_output_type = tf.int8
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.tflite").write_bytes(converter.convert())
    np.savez(folder / "inputs.npz", **{"0": (samples * 32).clip(-128, 127).astype(np.int8) if quantized else samples})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    folder, random = parser.parse_args().folder, np.random.default_rng(0)
    keras.utils.set_random_seed(0)
    for build, shape in INPUT_SHAPES.items():
        x = layers.Input(shape, batch_size=1)
        model, samples = keras.Model(x, build(x)), random.normal(size=(8, 1, *shape)).astype(np.float32)
        for kind in "int8", "f32":
            write_case(folder / kind / build.__name__.replace("_", "-"), model, samples, kind == "int8")


if __name__ == "__main__":
    main()

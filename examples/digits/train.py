"""Trains a classifier of 8x8 handwritten digits, and writes it with its data, as pictures and as arrays.

usage: python train.py [FOLDER]

The data comes with scikit-learn: E. Alpaydin and C. Kaynak, Optical Recognition of Handwritten Digits,
UCI Machine Learning Repository, 1998, CC BY 4.0.
"""

import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier


def to_onnx(classifier: MLPClassifier) -> onnx.ModelProto:
    weights = dict(zip(["w1", "w2", "b1", "b2"], [*classifier.coefs_, *classifier.intercepts_], strict=True))
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", ["image", "w1", "b1"], ["sums"], "hidden"),
            helper.make_node("Relu", ["sums"], ["features"], "relu"),
            helper.make_node("Gemm", ["features", "w2", "b2"], ["logits"], "classes"),
            helper.make_node("Softmax", ["logits"], ["probabilities"], "softmax"),
        ],
        "digits",
        [helper.make_tensor_value_info("image", TensorProto.FLOAT, ["batch", 64])],
        [helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", 10])],
        [numpy_helper.from_array(array.astype(np.float32), name) for name, array in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def save_pictures(folder: Path, images: np.ndarray, labels: np.ndarray) -> None:
    """A PNG file for each image, in a sub-folder for each class."""
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        path = folder / str(label) / f"{index:03}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.rint(image.reshape(8, 8) * 255).astype(np.uint8)).save(path)


def main(folder: Path) -> None:
    images, labels = load_digits(return_X_y=True)
    train, test, train_labels, test_labels = train_test_split((images / 16).astype(np.float32), labels, random_state=0)
    classifier = MLPClassifier((32,), learning_rate_init=0.01, max_iter=300, random_state=0).fit(train, train_labels)
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(to_onnx(classifier), folder / "digits.onnx")
    save_pictures(folder / "pictures/train", train[:400], train_labels[:400])
    save_pictures(folder / "pictures/test", test, test_labels)
    # An axis in front of the input's own two makes each array a list of samples.
    np.savez(folder / "calibration.npz", image=train[:200, None])
    np.savez(folder / "images.npz", image=test[:, None])
    np.savez(folder / "answers.npz", probabilities=classifier.predict_proba(test)[:, None])
    print(f"{folder / 'digits.onnx'}: {classifier.score(test, test_labels):.1%} right on {len(test)} unseen images")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))

"""A model inside a C array, as `xxd -i` and TensorFlow's tools write it for firmware."""

from __future__ import annotations

import re
import warnings

import numpy as np

from nncore.errors import ModelError
from nncore.formats import FLATBUFFER_IDENTIFIERS
from nncore.limits import MOST_TEXT_BYTES, check_bytes

_OPEN_STRING = rb'"[^"\\]*+(?:\\.[^"\\]*+)*+'
_STRING = _OPEN_STRING + b'"'
_COMMENT_OR_STRING = re.compile(rb"(" + _OPEN_STRING + rb'"?)|//[^\r\n]*|/\*.*?(?:\*/|\Z)', re.DOTALL)
"""Either may be cut off by the file's end, and is then still passed over just once."""
_ARRAY = re.compile(rb"(\w++)\s*+\[[^\[\]]*+\][^=;{}\[]*+=\s*+(?:\{([^{}\"]*+)\}|\{?((?:\s*+" + _STRING + rb")++))")
_ESCAPE = re.compile(rb"\\x([0-9a-fA-F])(?![0-9a-fA-F])|\\[\\?]")
_PIECE = re.compile(rb"(?s).{1,100000}[^,]*")
_CAST = re.compile(rb"\([\w ]*\)")
_ONNX_START = re.compile(rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]")
"""A small `ir_version`, and then another field of the model."""


def model_in_source(source: bytes) -> bytes:
    """The bytes of the one array that holds a TFLite, Circle or ONNX model."""
    check_bytes("as C source, it", len(source), MOST_TEXT_BYTES)
    spliced = re.sub(rb"\\\r?\n", b"", source)
    code, models = _COMMENT_OR_STRING.sub(lambda match: match[1] or b" ", spliced), {}
    for start in re.finditer(rb"\b\w++\s*+\[", code):
        if match := _ARRAY.match(code, start.start()):
            content = _of_strings(match[3]) if match[3] else _of_numbers(match[2])
            if content[4:8] in FLATBUFFER_IDENTIFIERS or _ONNX_START.match(content):
                models[content] = match[1].decode()
    if not models:
        raise ModelError("no whole array in it holds a model; give the source file that lists the bytes, in UTF-8")
    if len(models) > 1:
        raise ModelError(f"it holds the models {', '.join(models.values())}; copy one into a file of its own")
    return next(iter(models))


def _of_numbers(listed: bytes) -> bytes:
    """Empty for an array of anything but bytes. Wider elements are taken as little-endian words."""
    pieces, largest = [], 0
    for piece in _PIECE.finditer(listed):  # a list of all words would take ten times the file's size
        words = _CAST.sub(b"", piece[0]).replace(b",", b" ").lower().replace(b"u", b"").split()
        try:
            spellings = {word: int(word, 8 if re.fullmatch(rb"0\d+", word) else 0) for word in set(words)}
        except ValueError:
            return b""
        largest = max([largest, *spellings.values()])
        if largest >= 2**32 or min(spellings.values(), default=0) < -128:
            return b""
        pieces.append(np.fromiter(map(spellings.__getitem__, words), np.int64, len(words)).astype(np.uint32))
    width = next(width for width in (1, 2, 4) if largest < 256**width)
    return b"".join(piece.astype(f"<u{width}").tobytes() for piece in pieces)


def _of_strings(literals: bytes) -> bytes:
    """Python's escapes are C's, but for a question mark and a hexadecimal one of a single digit."""

    def padded(escape: re.Match[bytes]) -> bytes:
        return b"\\x0" + escape[1] if escape[1] else b"?" if escape[0] == b"\\?" else escape[0]

    parts = (_ESCAPE.sub(padded, each[1:-1]) for each in re.findall(_STRING, literals, re.DOTALL))
    with warnings.catch_warnings(action="ignore"):
        try:
            return b"".join(part.decode("unicode_escape").encode("latin-1") for part in parts)
        except UnicodeError:
            return b""

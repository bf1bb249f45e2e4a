"""The limits that docs/limits.md states. A few bytes of a file can ask for any amount of work."""

from __future__ import annotations

import json
import os
import re
import stat
import tomllib
from pathlib import Path
from typing import Any

from nncore.errors import Unsupported, UsageError

MOST_MODEL_BYTES = 2**31 - 1
"""For a model's file, and again for its external data. Neither protobuf nor a usual link goes further."""
MOST_TENSOR_BYTES = 2**31 - 1
MOST_SPARSE_BYTES = 2**28
"""For a sparse constant, once it is dense."""
MOST_DATA_BYTES = 2**33
"""For a file of samples that is read whole, once it is unpacked."""
MOST_TEXT_BYTES = 2**28
"""For a CSV file, or C source that holds a model. Reading either takes several times its size."""
MOST_IMAGE_SIDE = 2**16 - 1
"""As in JPEG. Resizing needs memory by the side, however few the pixels are."""
MOST_RESAMPLING = 256
"""The ratio of a sound's rate to the model's, either way."""
MOST_CONFIG_BYTES = 2**20
MOST_LABEL_BYTES = 2**24
MOST_NODES = 500_000
MOST_AXES = 32
MOST_TRIPS = 1_000_000
"""For a loop in the golden model, times those of the loops round it."""
MOST_OPEN_TRIPS = 10_000
"""For a loop in the golden model that only its condition ends."""

BACKSLASHES = "; write a path with / or in single quotes"


def check_nodes(count: int) -> None:
    if count > MOST_NODES:
        raise Unsupported(f"it has more than {MOST_NODES:,} nodes, which is the limit; export loops as loops")


def check_bytes(what: str, size: int, most: int) -> None:
    if size > most:
        raise Unsupported(f"{what} takes {size:,} bytes, and the limit is {most:,}")


def check_file(path: str | os.PathLike[str], most: int | None = None) -> Path:
    """Refuses what could not be read to its end: a device or a pipe may have none."""
    try:
        status = Path(path).stat()
    except FileNotFoundError:
        raise UsageError("there is no such file") from None
    except (OSError, ValueError) as error:
        raise unreadable(error) from None
    if not stat.S_ISREG(status.st_mode):
        raise UsageError("it is a folder, not a file" if stat.S_ISDIR(status.st_mode) else "it is not a plain file")
    if most is not None:
        check_bytes("it", status.st_size, most)
    return Path(path)


def read_file(path: str | os.PathLike[str], most: int) -> bytes:
    try:
        return check_file(path, most).read_bytes()
    except OSError as error:
        raise unreadable(error) from None


def read_toml(path: Path) -> dict[str, Any]:
    content = read_file(path, MOST_CONFIG_BYTES)
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError("TOML must be saved as UTF-8") from None
    except RecursionError:
        raise UsageError("its values nest too deeply") from None
    except tomllib.TOMLDecodeError as error:
        escape = any(word in str(error) for word in ("Unescaped", "hex value", "Unicode scalar"))
        raise UsageError(f"it is not TOML: {error}{BACKSLASHES * escape}") from None
    except ValueError:  # Python's own limit on the digits of an integer
        raise UsageError("it has a number of thousands of digits") from None


def read_text(path: str | os.PathLike[str], most: int) -> str:
    """Bytes that are not Unicode become U+FFFD. They do no harm in a heading."""
    content = read_file(path, most)
    return content.decode(json.detect_encoding(content), errors="replace")


def unreadable(error: Exception) -> UsageError:
    return UsageError(f"cannot read it: {getattr(error, 'strerror', None) or error}")


def parse_size(text: str) -> int:
    """Bytes from `65536`, `0x10000`, `64k`, `64 KiB` or `1.5M`. A k is 1024."""
    match = re.fullmatch(r"0x([0-9a-f]{1,30})|([0-9]{1,30}(?:\.[0-9]+)?) *(?:([kmg])i?)?b?", text.strip().lower())
    if not match:
        raise UsageError(f"{text!r} is not a size; write it as 65536, 64k or 1.5M")
    return int(match[1], 16) if match[1] else int(float(match[2]) * 1024 ** " kmg".index(match[3] or " "))

"""A session in one file, which runs with no model and no compiler.

The file is `MAGIC`, a line with the format's version, a line with the SHA-256 digest of the next, a line of JSON, and
then each variant's shared library. A library is named by its own digest.
"""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from nncore.errors import LengthError, ModelError, ToolError, Unsupported, UsageError, naming
from nncore.ir import Array, Growth, Lengths
from nncore.limits import MOST_DATA_BYTES, check_bytes, read_file
from nncore.session.lengths import Limits
from nncore.session.variants import value_digest
from nncore.toolchain import host
from nncore.toolchain.cache import LIMIT_VARIABLE, Cache
from nncore.toolchain.loaded.variant import Variant, load_variant

SUFFIX = ".nncore"
"""Loading such a file runs the code in it, so no other name is taken for one."""
MAGIC = b"\x89nncore session"
VERSION = 2
"""Version 1 has no lengths, and is otherwise the same."""


def is_saved_session(model: object) -> bool:
    return isinstance(model, str | os.PathLike) and Path(model).suffix.lower() == SUFFIX


def save(path: Path, signature: Mapping[str, Any], variants: Sequence[Variant]) -> None:
    from nncore.output.writing import write_file

    if not is_saved_session(path):
        raise UsageError(f"the name of a saved session must end in {SUFFIX}, and {path} does not")
    if not variants:
        raise UsageError("nothing is compiled yet; first run the session on each shape that it is to take")
    try:
        libraries = [variant.library.read_bytes() for variant in variants]
    except FileNotFoundError:
        raise ToolError(f"the cache has dropped the compiled model; raise {LIMIT_VARIABLE}, and start again") from None
    contents = {
        "system": sys.platform,
        "machine": host.machine(),
        "signature": signature,
        "variants": [
            {**each.record, "library_bytes": len(code)} for each, code in zip(variants, libraries, strict=True)
        ],
    }
    text = json.dumps(contents).encode()
    head = b"\n".join([MAGIC, b"%d" % VERSION, _digest(text).encode(), text, b""])
    check_bytes("the saved session", sum(map(len, [head, *libraries])), MOST_DATA_BYTES)
    write_file(path, b"".join([head, *libraries]))


class SavedVariants:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._cache, self._libraries = Cache(), {}
        with naming(path):
            contents, rest = _parse(read_file(path, MOST_DATA_BYTES))
            _check_computer(contents)
            self.signature: dict[str, Any] = contents["signature"]
            self._records: list[dict[str, Any]] = contents["variants"]
            for record in self._records:
                code, rest = rest[: record["library_bytes"]], rest[record["library_bytes"] :]
                if _digest(code) != record["library"]:
                    raise _damaged()
                self._libraries[record["library"]] = code

    def variant(self, sample: Sequence[Array], growth: Growth) -> Variant | None:
        """None if it is outgrown, for no other can be compiled."""
        if growth.outgrown:
            return None
        for record in self._matching(sample):
            if self.signature["fixed"] or (not record.get("lengths") and _shapes(record) == _shapes_of(sample)):
                return self._load(record)
        held = "; ".join(dict.fromkeys(map(_told, self._records)))
        decided = " at certain values" * any(record["deciding"] for record in self._records)
        raise UsageError(
            f"the saved session takes only inputs of {held}{decided}, not {', '.join(map(str, _shapes_of(sample)))}; "
            "run these too before it is saved"
        )

    def open_variant(
        self, sample: Sequence[Array], growth: Growth, held: Mapping[str, int], proposals: Iterable[Limits]
    ) -> Variant | None:
        for record in () if growth.outgrown else self._matching(sample):
            with contextlib.suppress(LengthError):
                if record.get("lengths"):
                    Lengths.from_json(record["lengths"]).sizes_for(_shapes_of(sample), held)
                    return self._load(record)
        return None

    def _matching(self, sample: Sequence[Array]) -> Iterator[dict[str, Any]]:
        """Those that were compiled for its deciding inputs."""
        for record in self._records:
            if record["values"] == [value_digest(sample[position]) for position in record["deciding"] if sample]:
                yield record

    def every_variant(self) -> list[Variant]:
        return list(map(self._load, self._records))

    def _load(self, record: dict[str, Any]) -> Variant:
        return load_variant(self._unpack(record), self._cache, again=partial(self._unpack, record))

    def _unpack(self, record: dict[str, Any]) -> dict[str, Any]:
        self._cache.put_library(io.BytesIO(self._libraries[record["library"]]))
        return record


def _parse(content: bytes) -> tuple[dict[str, Any], memoryview]:
    if not content.startswith(MAGIC + b"\n"):
        raise ModelError("this is not a saved session; Session.save writes one")
    lines, start = [], len(MAGIC) + 1
    for _ in range(3):
        end = content.find(b"\n", start) + 1 or len(content)
        lines.append(content[start:end].rstrip(b"\n"))
        start = end
    version, seal, text = lines
    if version.isdigit() and len(version) < 10 and int(version) > VERSION:
        raise Unsupported(f"it has version {int(version)} of the format, and this nncore reads {VERSION}; upgrade it")
    if version not in (b"1", b"2") or seal != _digest(text).encode():
        raise _damaged()
    return json.loads(text), memoryview(content)[start:]


def _check_computer(contents: Mapping[str, Any]) -> None:
    saved, here = (contents["system"], contents["machine"]), (sys.platform, host.machine())
    if saved != here:
        raise ToolError(f"it was saved for {' on '.join(saved)}, and this is {' on '.join(here)}; save it again here")
    if lacking := sorted(set(contents["signature"]["features"]) - host.cpu_features()):
        raise ToolError(f"this CPU lacks {', '.join(lacking)}; save the session for a target that it runs")


def _shapes(record: Mapping[str, Any]) -> list[list[int]]:
    return [list(shape) for _, _, shape in record["inputs"]]


def _told(record: Mapping[str, Any]) -> str:
    if not record.get("lengths"):
        return ", ".join(map(str, _shapes(record)))
    lengths = Lengths.from_json(record["lengths"])
    ranges = " and ".join(f"{each.name} from {each.least} to {each.most}" for each in lengths.stated)
    return f"{', '.join(str(list(shape)) for shape in lengths.inputs)} with {ranges}"


def _shapes_of(sample: Sequence[Array]) -> list[list[int]]:
    return [list(x.shape) for x in sample]


def _digest(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()


def _damaged() -> ModelError:
    return ModelError("the saved session is cut short or damaged; copy or save it again")

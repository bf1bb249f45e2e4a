"""Builds a program as a shared library for this computer."""

from __future__ import annotations

from nncore.target import Program
from nncore.toolchain.cache import Cache, key_of
from nncore.toolchain.tools import find_compiler, write_files
from nncore.user.pieces import in_pieces
from nncore.user.scratch import scratch_folder


def build_library(program: Program, cache: Cache, cc: str | None = None) -> str:
    """The library's name in the cache."""
    compiler = find_compiler(program.target.toolchain, cc)
    files = sorted(in_pieces(program.files).items())
    key = key_of(compiler, compiler.version, *(part for name, pieces in files for part in (name, *pieces)))
    if record := cache.record(key):
        return str(record["library"])
    with scratch_folder() as folder:
        write_files(program.files, folder)
        flags = ["-g0", "-shared", "-fPIC", f"-D{program.name.upper()}_STEP_TABLE"]
        compiler.for_weights(sum(program.weight_bytes)).run([*flags, f"{program.name}.c", "-o", "library.so"], folder)
        with (folder / "library.so").open("rb") as file:
            library = cache.put_library(file)
    cache.put_record(key, {"library": library})
    return library

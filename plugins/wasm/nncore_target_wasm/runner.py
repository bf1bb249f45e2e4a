"""Runs the test harness in wasmtime, which counts a unit of fuel for most instructions."""

from __future__ import annotations

import importlib.util
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import cast

from nncore import api

_SOURCE = """
#include <stddef.h>

#define HOST(name) __attribute__((import_module("host"), import_name(name)))
HOST("read") void host_read(void *data, size_t size);
HOST("write") void host_write(const void *data, size_t size);
HOST("mark") void host_mark(void);
int nn_harness(void);

void nn_port_read(void *data, size_t size) { host_read(data, size); }
void nn_port_write(const void *data, size_t size) { host_write(data, size); }
void nn_port_begin(void) { host_mark(); }
void nn_port_end(void) { host_mark(); }
__attribute__((export_name("start"))) int start(void) { return nn_harness(); }
"""
LINK_FLAGS = "-Wl,--no-entry", "-Wl,-z,stack-size=262144"
_FUEL = 2**62


class Wasmtime(api.Runner):
    @property
    def name(self) -> str:
        return "wasmtime"

    def check(self) -> None:
        if importlib.util.find_spec("wasmtime") is None:
            raise api.ToolError("the WebAssembly runtime is not installed; run `pip install wasmtime`")

    def platform(self) -> api.Platform:
        return api.Platform(_SOURCE, flags=LINK_FLAGS)

    def run(self, image: Path, symbols: Mapping[str, int]) -> Sequence[api.Cost]:
        import wasmtime

        config = wasmtime.Config()
        config.consume_fuel = True
        store, marks = wasmtime.Store(wasmtime.Engine(config)), []
        store.set_fuel(_FUEL)
        with (image.parent / "in.bin").open("rb") as source, (image.parent / "out.bin").open("wb") as sink:

            def read(address: int, size: int) -> None:
                if size:
                    memory.write(store, source.read(size), address % 2**32)

            def write(address: int, size: int) -> None:
                sink.write(memory.read(store, address % 2**32, address % 2**32 + size))

            linker, block = wasmtime.Linker(store.engine), wasmtime.FuncType([wasmtime.ValType.i32()] * 2, [])
            linker.define_func("host", "read", block, read)
            linker.define_func("host", "write", block, write)
            linker.define_func("host", "mark", wasmtime.FuncType([], []), lambda: marks.append(store.get_fuel()))
            try:
                exports = linker.instantiate(store, wasmtime.Module(store.engine, image.read_bytes())).exports(store)
                memory, start = cast(wasmtime.Memory, exports["memory"]), cast(wasmtime.Func, exports["start"])
                start(store)
            except (wasmtime.Trap, wasmtime.WasmtimeError) as error:
                cause = str(error).strip().splitlines()[-1].strip()
                raise api.Failure(f"the program crashed in wasmtime: {cause}") from None
        return [api.Cost(fuel=before - after) for before, after in zip(marks[::2], marks[1::2], strict=False)]

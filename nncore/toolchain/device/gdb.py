"""One session of GDB, driven through its machine interface. GDB knows how the servers differ, and how to flash."""

from __future__ import annotations

import contextlib
import itertools
import json
import queue
import re
import subprocess
import threading
from functools import cached_property
from pathlib import Path
from typing import Any

from nncore.errors import ToolError

PATIENCE = 6.0
"""Seconds for any one answer."""
FLASH_PATIENCE = 120.0
CHUNK = 8192
_SETTINGS = (
    "mi-async on",
    "confirm off",
    "tcp auto-retry off",
    "mem inaccessible-by-default off",  # a server's map leaves out the core's own registers
    "breakpoint always-inserted on",
)
_LINK_IS_DOWN = re.compile(r"connection (closed|reset)|communication error|target disconnected|broken pipe", re.I)


class Refusal(ToolError):
    """GDB or the server has declined one command, and the session goes on."""


class Gdb:
    """Files are named from `folder`."""

    def __init__(self, program: str, folder: Path, address: str) -> None:
        self.address = address
        self._process = subprocess.Popen(
            [program, "-nx", "-q", "--interpreter=mi"],
            cwd=folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            start_new_session=True,  # Ctrl-C is for nncore, which then leaves the board in order
        )
        self._lines: queue.Queue[str | None] = queue.Queue()
        self._tokens = itertools.count(1)
        self._said: list[str] = []
        self.running = self.linked = False
        threading.Thread(target=self._listen, daemon=True).start()

    def connect(self) -> None:
        for setting in _SETTINGS:
            self.ask(f"-gdb-set {setting}")
        try:
            self.ask(f"-target-select remote {self.address}")
        except Refusal as refusal:
            reason = str(refusal).removeprefix(f"{self.address}: ").rstrip(".")
            raise ToolError(f"cannot reach a GDB server at {self.address}: {reason}; start yours first") from None
        self.linked = True

    def close(self) -> None:
        """Leaves the core halted. Whether it then runs again is the server's choice."""
        if self.linked:
            with contextlib.suppress(ToolError):
                self.ask("-target-disconnect")
        self._process.kill()
        self._process.wait()
        with contextlib.suppress(OSError):
            assert self._process.stdin
            self._process.stdin.close()

    def ask(self, command: str, patience: float = PATIENCE) -> dict[str, Any]:
        token, self._said = next(self._tokens), []
        with contextlib.suppress(OSError):  # the end of its output reports a GDB that has died
            print(f"{token}{command}", file=self._process.stdin, flush=True)
        while record := self._next(patience):
            if record["type"] == "result" and record["token"] == token:
                if record["message"] != "error":
                    self.running |= record["message"] == "running"
                    return record["payload"] or {}
                self._notice(record["payload"]["msg"])
                raise Refusal(record["payload"]["msg"])
        self.linked = False
        raise ToolError(f"the GDB server at {self.address} does not answer; is that its port, and is it free?")

    def console(self, command: str) -> str:
        """What the command prints."""
        self.ask(f"-interpreter-exec console {json.dumps(command)}")
        return "".join(self._said)

    def number(self, expression: str) -> int:
        return int(self.ask(f'-data-evaluate-expression "(unsigned int)({expression})"')["value"])

    def set_register(self, name: str, value: int | str) -> None:
        if name not in self._registers:  # GDB would make a variable of that name
            raise ToolError(f"the GDB server at {self.address} shows no register {name}; is it for another core?")
        self.number(f"${self._registers[name]} = {value}")

    def forget_registers(self) -> None:
        """After the server has changed them behind GDB's back."""
        try:
            self.console("maintenance flush register-cache")
        except Refusal:
            self.console("flushregs")  # its name before GDB 11

    @cached_property
    def _registers(self) -> dict[str, str]:
        """Servers differ in case."""
        return {name.lower(): name for name in self.ask("-data-list-register-names")["register-names"]}

    def read(self, address: int, size: int) -> bytes:
        data = bytearray()
        for start in range(address, address + size, CHUNK):
            count = min(CHUNK, address + size - start)
            part = bytes.fromhex(self.ask(f"-data-read-memory-bytes {start} {count}")["memory"][0]["contents"])
            if len(part) != count:
                raise Refusal(f"cannot read the memory at {start:#x}")
            data += part
        return bytes(data)

    def word(self, address: int) -> int:
        return int.from_bytes(self.read(address, 4), "little")

    def write(self, address: int, data: bytes) -> None:
        for offset in range(0, len(data), CHUNK):
            self.ask(f"-data-write-memory-bytes {address + offset} {data[offset : offset + CHUNK].hex()}")

    def stops_within(self, seconds: float) -> bool:
        while self.running and self._next(seconds):
            pass
        return not self.running

    def halt(self) -> None:
        with contextlib.suppress(Refusal):  # it has just stopped by itself
            self.ask("-exec-interrupt")
        if not self.stops_within(PATIENCE):
            self.linked = False
            raise ToolError(f"the GDB server at {self.address} no longer answers; check the probe and its cable")

    def _next(self, seconds: float) -> dict[str, Any] | None:
        from pygdbmi.gdbmiparser import parse_response

        try:
            line = self._lines.get(timeout=seconds)
        except queue.Empty:
            return None
        if line is None:
            self.linked = False
            raise ToolError(f"GDB has ended: {''.join(self._said).strip()[-300:]}")
        record = parse_response(line)
        if isinstance(record["payload"], str):
            self._said.append(record["payload"])
            if record["type"] == "log":
                self._notice(record["payload"])
        if record["message"] == "thread-group-exited":
            self._notice("target disconnected")
        self.running &= record["message"] != "stopped"
        return record

    def _notice(self, text: str) -> None:
        if self.linked and _LINK_IS_DOWN.search(text):
            self.linked = self.running = False
            raise ToolError(f"the link to the GDB server at {self.address} has dropped")

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                self._lines.put(line.rstrip("\n"))
        self._lines.put(None)

"""Calls a function in a copy of this process, with little memory and time, as a small computer would."""

import faulthandler
import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple

import pytest

MOST_BYTES = 256 * 2**20
"""Of address space, beyond what the process has."""


class Ending(NamedTuple):
    result: object
    """What the call returned, or words for how it ended."""
    err: str
    """Also what libraries in C wrote there."""


def under_caps(function, arguments, most_seconds=10):
    """An `Ending` for each argument, with that much CPU time. A call that ends the process does not stop the others."""
    if sys.platform != "linux":
        pytest.skip("the caps need Linux")
    endings, context = [], multiprocessing.get_context("fork")
    while len(endings) < len(arguments):
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=_serve, args=(function, arguments[len(endings) :], sender, most_seconds))
        child.start()
        sender.close()
        try:
            while True:
                endings.append(receiver.recv())
        except EOFError:
            child.join()
        if child.exitcode:
            endings.append(Ending("too slow" if child.exitcode == -signal.SIGPROF else f"exit {child.exitcode}", ""))
    return endings


def _serve(function, arguments, sender, most_seconds):
    held = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (held + MOST_BYTES, held + MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    faulthandler.disable()
    warnings.simplefilter("always")
    warnings.showwarning = lambda message, *rest: print(f"warning: {message}", file=sys.stderr)
    for argument in arguments:
        with tempfile.TemporaryFile("w+", buffering=1, errors="replace") as sys.stderr:
            os.dup2(sys.stderr.fileno(), 2)
            signal.setitimer(signal.ITIMER_PROF, most_seconds)
            try:
                result = function(argument)
            except Exception:
                result = traceback.format_exc(-3)
            sys.stderr.seek(0)
            sender.send(Ending(result, sys.stderr.read()))
    os._exit(0)  # what is buffered for the parent's files must not be written twice

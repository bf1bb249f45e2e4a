"""Times what a user waits for, each in a fresh process: `python benchmarks/startup.py [--target T] MODEL...`."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SESSION = """
import sys, numpy, nncore
session = nncore.Session(sys.argv[1])
sizes = lambda port: [n if isinstance(n, int) else 128 if axis else 1 for axis, n in enumerate(port.shape)]
session.run(*(numpy.zeros(sizes(port), port.dtype) for port in session.inputs))
"""


def show(label: str, words: list[str | Path], repeats: int, cache: str) -> None:
    """The best wall time, and the processor time of that run, which a busy computer changes less."""
    times = []
    for _ in range(repeats):
        began, before = time.perf_counter(), sum(os.times()[2:4])
        subprocess.run(
            [sys.executable, *words],
            env={**os.environ, "NNCORE_CACHE_DIR": cache},
            check=True,
            stdout=subprocess.DEVNULL,
        )
        times.append((time.perf_counter() - began, sum(os.times()[2:4]) - before))
    print(f"{label:<64}{min(times)[0]:7.2f} s{min(times)[1]:7.2f} s of CPU", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--target", help="also time a verified deployment of each model")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for command in ("--help", "targets"):
            show(f"nncore {command}", ["-m", "nncore", command], 5, folder)
        for model in arguments.models:
            name = f"{model.parent.name}/{model.name}"
            show(f"{name}: a session and one run, cold", ["-c", SESSION, model], 1, folder)
            show(f"{name}: the same, cached", ["-c", SESSION, model], 5, folder)
            if arguments.target:
                deploy = ["-m", "nncore", "deploy", model, "--target", arguments.target, "-o", Path(folder, "out")]
                show(f"{name}: deploy to {arguments.target}", deploy, 2, folder)


if __name__ == "__main__":
    main()

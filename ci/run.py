"""Installs tox in a private environment, and runs it with the given arguments. It needs only Python."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HOME = ROOT / ".tox" / ".bootstrap"
PYTHON = HOME / ("Scripts/python.exe" if os.name == "nt" else "bin/python")


def main() -> int:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("nncore needs Python 3.11 or later")
    if not PYTHON.exists() or subprocess.run([PYTHON, "-c", "import tox"], capture_output=True).returncode:
        venv.create(HOME, with_pip=True, clear=True)
        if status := subprocess.call([PYTHON, "-m", "pip", "install", "--quiet", "tox>=4.21"]):
            return status
    return subprocess.call([PYTHON, "-m", "tox", *sys.argv[1:]], cwd=ROOT)


if __name__ == "__main__":
    sys.exit(main())

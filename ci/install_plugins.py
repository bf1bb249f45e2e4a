"""Installs every plugin of this checkout. No shell expands `plugins/*/` under tox."""

import subprocess
import sys
from pathlib import Path

plugins = sorted(path.parent for path in Path(__file__).resolve().parent.parent.glob("plugins/*/pyproject.toml"))
sys.exit(
    subprocess.call([sys.executable, "-m", "pip", "install", "--quiet", *(f"{plugin}[test]" for plugin in plugins)])
)

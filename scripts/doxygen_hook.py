"""An MkDocs hook that puts Doxygen's output under docs/dev/index/."""

import shutil
import subprocess
from pathlib import Path

from mkdocs.exceptions import PluginError


def on_startup(command: str, dirty: bool) -> None:
    """Runs once: `mkdocs serve` would rebuild forever if each build wrote into docs/."""
    if not shutil.which("doxygen"):
        raise PluginError("doxygen is not installed, and the C++ reference needs it")
    root = Path(__file__).parent.parent
    shutil.rmtree(root / "docs" / "dev" / "index", ignore_errors=True)
    subprocess.run(["doxygen", "Doxyfile"], cwd=root, check=True)

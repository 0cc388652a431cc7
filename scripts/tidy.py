"""`tidy.py FILE ARGUMENT...` runs clang-tidy, unless it has passed on the same contents before."""

import hashlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "mneme-tidy"


def key_of(source: str, arguments: list[str]) -> str:
    """All that decides the result, except the contents of the files that are read."""
    commands = json.loads(Path("build/compile_commands.json").read_text())
    own = [each["command"] for each in commands if each["file"] == source]
    folders = "benchmarks", "cpp", "examples", "tests"
    files = [each for folder in folders for each in Path(folder).rglob("*")]
    # A new header may shadow one that was read before.
    headers = sorted(str(each) for each in files if each.suffix in (".h", ".hpp", ".cuh"))
    configs = [Path(".clang-tidy"), *(each for each in files if each.name == ".clang-tidy")]
    settings = sorted(each.read_text() for each in configs)
    parts = version("clang-tidy"), source, arguments, own, headers, settings
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def digest_of(files: list[str]) -> str:
    contents = (path.read_bytes() if path.exists() else b"" for path in map(Path, files))
    return hashlib.sha256(b"".join(hashlib.sha256(each).digest() for each in contents)).hexdigest()


def main(source: str, *arguments: str) -> int:
    entry = CACHE / key_of(source, list(arguments))
    if entry.exists():
        digest, *files = entry.read_text().split("\n")
        if digest == digest_of(files):
            return 0
    with tempfile.NamedTemporaryFile("r") as rule:
        command = "clang-tidy", "--quiet", f"--extra-arg=-Wp,-MD,{rule.name}", source, *arguments
        if status := subprocess.run(command, check=False).returncode:
            return status
        _target, *files = shlex.split(Path(rule.name).read_text().replace("\\\n", " "))
    CACHE.mkdir(parents=True, exist_ok=True)
    entry.write_text("\n".join([digest_of(files), *files]))
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

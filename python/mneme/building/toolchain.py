"""Chooses an NVRTC and CUDA headers that fit together.

A machine often has several of each: PyTorch's wheels bring an NVRTC and only some of the headers,
of one version, and a toolkit brings all of them, of another. Headers of two versions do not mix.
"""

import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mneme._support.installation import cuda_major, is_too_new
from mneme.building.tools import usable_toolkits

_Version = tuple[int, int]


@dataclass(frozen=True)
class Toolchain:
    #: A path, or else a name for the loader to find.
    nvrtc: str
    include_dirs: list[Path]


@dataclass(frozen=True)
class _Headers:
    directories: list[Path]
    version: _Version

    def lack(self, name: str) -> bool:
        return not any((each / name).exists() for each in self.directories)


def _roots() -> list[Path]:
    on_path = [Path(found).resolve().parent.parent for found in [shutil.which("nvcc")] if found]
    return [*usable_toolkits(), *(each for each in on_path if not is_too_new(each, cuda_major()))]


def _headers_in(directories: list[Path]) -> Iterator[_Headers]:
    """Nothing unless those directories have the runtime's."""
    present = [each for each in directories if each.is_dir()]
    for header in [path for each in present if (path := each / "cuda_runtime_api.h").is_file()][:1]:
        if found := re.search(rb"#define\s+CUDART_VERSION\s+(\d+)", header.read_bytes()):
            yield _Headers(present, (int(found[1]) // 1000, int(found[1]) % 1000 // 10))


def _header_sets(roots: list[Path]) -> list[_Headers]:
    """One for each installation. The most complete come first."""
    installations: dict[Path, list[Path]] = {}
    for root in roots:  # The wheels of CUDA 12 have a folder each, and make one installation.
        whole = root.parent if root.name.startswith("cuda_") else root
        installations.setdefault(whole, []).extend([root / "include", root / "include/cccl"])
    found = [each for directories in installations.values() for each in _headers_in(directories)]
    if not found:
        # It also knows conda's layout, and toolkits that only the loader can find.
        from cuda.pathfinder import find_nvidia_header_directory

        directories = map(find_nvidia_header_directory, ("cudart", "cccl"))
        found += _headers_in(list(map(Path, filter(None, directories))))
    return sorted(found, key=lambda each: (each.lack("crt"), each.lack("cub")))


def _nvrtcs(roots: list[Path]) -> dict[Path, _Version]:
    """Only the name of the library beside NVRTC has the minor version."""
    found = {}
    for builtins in (path for root in roots for path in root.glob("lib*/libnvrtc-builtins.so.*")):
        if version := re.search(r"\.so\.(\d+)\.(\d+)", builtins.name):
            library = builtins.with_name(f"libnvrtc.so.{version[1]}")
            found[library] = int(version[1]), int(version[2])
    return {library: version for library, version in found.items() if library.is_file()}


def choose_toolchain() -> Toolchain:
    """The most complete headers that have an NVRTC of their major version, and the nearest one."""
    roots = _roots()
    sets, nvrtcs = _header_sets(roots), _nvrtcs(roots)

    def with_headers(nvrtc: object, first: _Headers) -> Toolchain:
        # The others may have the headers of further libraries, such as cuRAND's.
        alike = [first, *(each for each in sets if each.version[0] == first.version[0])]
        directories = (directory for each in alike for directory in each.directories)
        return Toolchain(str(nvrtc), list(dict.fromkeys(directories)))

    for headers in sets:
        wanted = headers.version
        ranks = {k: (v != wanted, v < wanted) for k, v in nvrtcs.items() if v[0] == wanted[0]}
        if ranks and (not headers.lack("crt") or sets[0].lack("crt")):
            return with_headers(min(ranks, key=ranks.__getitem__), headers)
    if sets:
        return with_headers(f"libnvrtc.so.{sets[0].version[0]}", sets[0])
    return Toolchain(str(next(iter(nvrtcs), f"libnvrtc.so.{cuda_major()}")), [])

"""Links a launcher's object into a library that any process can load."""

import re
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

from mneme._support import cache
from mneme._support.compiler_flags import for_linker, to_linker
from mneme._support.files import scratch_directory
from mneme.building import host_source
from mneme.building.builder import Builder
from mneme.building.tools import find_tool, run_tool, usable_toolkits
from mneme.building.variant_file import VariantFile

#: A launcher may use these without a flag.
_CUDA_LIBRARIES = "cublas", "cublasLt", "cufft", "curand", "cusolver", "cusparse"
#: The library is to use its own functions and its own CUDA runtime, and never the program's. What
#: the launcher does not reach is left out, with all that a file's `main` would need.
_PRIVATE = "-Bsymbolic", "--exclude-libs=ALL", "--gc-sections"


def _users_words(file: VariantFile) -> Iterator[str]:
    """The library is loaded from another directory, and must still find what it needs."""
    words = for_linker(file.given_options)[0]
    for before, word in zip(["", *words], words, strict=False):
        if before == "-Xlinker" or word.startswith(("-l", "-X")):
            yield word
        elif word.startswith("-L"):
            yield from (word, *to_linker(f"-rpath={Path(word[2:]).absolute()}"))
        elif re.search(r"\.so[.\d]*$", word):
            path = Path(word).absolute()
            yield from to_linker(str(path), f"-rpath={path.parent}")
        else:
            yield word


def _cuda_libraries(nvcc: Path) -> dict[str, Path]:
    """A wheel has each only under the name that has its version."""
    roots = [nvcc.resolve().parent.parent, *usable_toolkits()]
    found = (
        (name, path)
        for root in reversed(roots)
        for name in _CUDA_LIBRARIES
        for path in root.glob(f"lib*/lib{name}.so.*")
        if re.search(r"\.so\.\d+$", path.name)
    )
    return dict(found)


def _driver_stub(builder: Builder, nvcc: Path) -> Path:
    """It only makes a library name the driver, of which a machine that builds may have none."""

    def make() -> tuple[bytes, str]:
        with scratch_directory() as scratch:
            (scratch / "empty.cpp").touch()
            words = "-shared", "-cudart=none", "--no-device-link", "-Xlinker=-soname=libcuda.so.1"
            run_tool("a stub", nvcc, *words, "empty.cpp", "-o", "stub.so", cwd=scratch)
            return (scratch / "stub.so").read_bytes(), ""

    return builder.cached(cache.digest("driver stub", cache.stamp(nvcc)), make)[0]


def _link(
    builder: Builder,
    file: VariantFile,
    code: Path,
    command: Sequence[object],
    last_words: Sequence[str],
    libraries: dict[str, Path],
) -> Path:
    """The linker finds `libraries` by their names."""
    users, image = list(_users_words(file)), code.read_bytes()

    def make() -> tuple[bytes, str]:
        with scratch_directory() as scratch:
            for name, path in libraries.items():
                (scratch / f"lib{name}.so").symlink_to(path)
            is_archive = image.startswith(b"!<arch>")
            (own := scratch / f"launcher.{'a' if is_archive else 'o'}").symlink_to(code.absolute())
            inputs = [str(own)]
            if is_archive:
                inputs = to_linker("--whole-archive", str(own), "--no-whole-archive")
            words = *inputs, *users, f"-L{scratch}", *last_words, "-o", scratch / "launcher.so"
            log = run_tool(file.path, *command, *words)
            return (scratch / "launcher.so").read_bytes(), log

    # Only the linker knows which files the user's words lead to.
    setting = list(map(str, command)), last_words, libraries, users and uuid.uuid4()
    return builder.cached(cache.digest("launcher", image, setting), make)[0]


def link_for_cuda(
    builder: Builder, file: VariantFile, code: Path, architecture: str, words: Sequence[str]
) -> Path:
    """`words` are those that it was compiled with. Raises CompileError and MachineError."""
    nvcc = find_tool("nvcc")
    libraries = _cuda_libraries(nvcc)
    is_relocatable = any(
        re.fullmatch(r"--?(rdc|relocatable-device-code)(=true)?|-dc", w) for w in words
    )
    command = [nvcc, "-shared", f"-arch={architecture}", "-Xcompiler=-fPIC", "-O3"]
    command += [
        "-allow-unsupported-compiler",
        "-rdc=true" if is_relocatable else "--no-device-link",
    ]
    command += [each for each in file.options if each.startswith(("-D", "-I"))]
    command += [f"-L{each}" for each in nvcc.resolve().parent.parent.glob("lib*")]
    directories = dict.fromkeys(each.parent for each in libraries.values())
    last = to_linker(*_PRIVATE, *(f"-rpath={each}" for each in directories))
    last += to_linker(
        "--as-needed", *(f"-l{name}" for name in libraries), "--no-as-needed", "-lcuda"
    )
    return _link(
        builder, file, code, command, last, libraries | {"cuda": _driver_stub(builder, nvcc)}
    )


def link_for_host(builder: Builder, file: VariantFile, code: Path) -> Path:
    """Raises CompileError and MachineError."""
    command = [*host_source.command(), *for_linker(file.options)[1]]
    return _link(
        builder, file, code, command, [*to_linker(*_PRIVATE), *host_source.link_flags()], {}
    )

"""Builds a CUDA source with Mneme's own compilers, where no compile database has a command."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from mneme._support.compiler_flags import for_ptxas
from mneme._support.text import decode
from mneme.binary.elf import unqualified_name
from mneme.binary.signature.declarations import SourceFile
from mneme.building.assembler import Assembly, run_ptxas
from mneme.building.builder import Build, Builder, Target
from mneme.building.device_link import with_all_features
from mneme.building.templates import Instances, chosen_in, instances_for
from mneme.building.variant_file import VariantFile, read_beside
from mneme.errors import UnfitError
from mneme.model.finding import Note


def _ptx_of(
    builder: Builder, file: VariantFile, instances: Instances, target: Target
) -> tuple[bytes, str]:
    architecture = with_all_features(target.architecture)
    # Only a template must be named to the compiler, so a file's other kernels share one build.
    setting = instances.addresses, architecture, file.options, builder.cuda.installed
    # Line tables have the file's name, and so does a message.
    path, log = builder.compiled(
        file, (setting, file.path), lambda: builder.cuda.compile(file, instances, architecture)
    )
    return path.read_bytes(), log


def _defines(path: Path, name: str) -> bool:
    with suppress(OSError):
        if name.encode() in (contents := path.read_bytes()):
            return SourceFile(path, contents).defines(name)
    return False


def _relocatable(builder: Builder, file: VariantFile, target: Target, path: Path) -> Path:
    ptx, _ = _ptx_of(builder, read_beside(file, path).with_flags("-rdc=true"), Instances(), target)
    options = [f"-arch={with_all_features(target.architecture)}", "--compile-only"]
    return run_ptxas(builder, str(path), decode(ptx), [*options, *for_ptxas(file.options)])[0]


def _from_neighbour(
    builder: Builder, file: VariantFile, target: Target, neighbours: list[Path], symbol: str
) -> bytes | None:
    """Compiles the .cu file beside the variant that defines a symbol, and adds it to the list."""
    name, own = unqualified_name(symbol), Path(file.path)
    found = [path for path in own.parent.glob("*.cu") if path != own and _defines(path, name)]
    if SourceFile(own, file.contents).defines("main"):  # Another `main` is another program.
        found = [path for path in found if not _defines(path, "main")]
    if len(found) > 1:
        raise UnfitError(
            f"{file.path} needs {name}, which {' and '.join(sorted(map(str, found)))} each define; "
            "give the rebuilt program as the --variant, or use --compile-commands"
        )
    neighbours += found
    return _relocatable(builder, file, target, found[0]).read_bytes() if found else None


def _build(builder: Builder, file: VariantFile, target: Target, neighbours: list[Path]) -> Build:
    marked, log = _ptx_of(builder, file, instances_for(file, target.kernel), target)
    ptx, chosen = chosen_in(marked)
    file = replace(file, kernel=chosen or file.kernel)
    definer = partial(_from_neighbour, builder, file, target, neighbours)
    return Assembly(builder, ptx, file, for_ptxas(file.options), log, definer).build(target)


def build_cuda_source(builder: Builder, file: VariantFile, target: Target) -> Build:
    neighbours: list[Path] = []
    # Line tables show a lambda's captures, and the lines that no problem reaches.
    own = file if "-G" in file.options else file.with_flags("-lineinfo")
    build = _build(builder, own, target, neighbours)
    if neighbours:  # Only relocatable code shares its variables with other files.
        build = _build(builder, own.with_flags("-rdc=true"), target, [])
    return replace(
        build,
        notes=tuple(Note.LINKED(source=str(each)) for each in neighbours),
        with_debug_info=lambda: _build(builder, file.with_flags("-G"), target, []),
    )

"""The options that choose records, variants and rules, which several commands share."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeAlias

from typer import Option

from mneme._support.defaults import L2
from mneme.errors import InputError

if TYPE_CHECKING:
    from mneme.model.variant import Variant

DatabaseOption: TypeAlias = Annotated[
    Path,
    Option("-rdb", "--record-database", metavar="PATH", help="A kernel's JSON, or a directory."),
]
IdOption: TypeAlias = Annotated[
    str | None, Option("-rid", "--record-id", metavar="ID", help="See `mneme list`.")
]
VariantOption: TypeAlias = Annotated[
    Path | None,
    Option(
        "--variant",
        metavar="FILE",
        help="An edited kernel: a source or header, the rebuilt program, .ll, .bc, .ptx, "
        ".cubin, or FILE.py:NAME for a Triton kernel or a function.",
    ),
]
ArgsOption: TypeAlias = Annotated[
    str | None,
    Option("--args", metavar="LIST", help="A place or a number for each of its parameters."),
]
CompileCommandsOption: TypeAlias = Annotated[
    Path | None,
    Option(
        "--compile-commands",
        metavar="PATH",
        help="The program's compile_commands.json, or none. [default: found near the source]",
    ),
]
DefineOption: TypeAlias = Annotated[
    list[str] | None, Option("-D", "--define", metavar="NAME[=VALUE]", help="A macro or constant.")
]
IncludeOption: TypeAlias = Annotated[
    list[Path] | None, Option("-I", "--include-dir", metavar="DIR", help="Where its headers are.")
]
FlagOption: TypeAlias = Annotated[
    list[str] | None, Option("--compiler-flag", metavar="FLAGS", help="More for its compiler.")
]
VariantKernelOption: TypeAlias = Annotated[
    str | None,
    Option("--variant-kernel", metavar="NAME", help="Its kernel, if that has another name."),
]
PluginOption: TypeAlias = Annotated[
    list[Path] | None,
    Option("--pass-plugin", metavar="PATH", help="A library with further passes for opt."),
]
LlvmOption: TypeAlias = Annotated[
    str | None,
    Option(
        "--llvm",
        metavar="PATH",
        help="Its opt, its directory or its version; llvmlite; or none. [default: $MNEME_LLVM, "
        "else by the IR's version]",
    ),
]
WorkersOption: TypeAlias = Annotated[
    int | None, Option(min=1, metavar="N", help="[default: one for each GPU]")
]
L2Option: TypeAlias = Annotated[
    L2, Option("--l2", case_sensitive=False, help="The cache's state when a timed launch starts.")
]

RtolOption: TypeAlias = Annotated[
    list[str] | None,
    Option(
        "--rtol", metavar="[TYPE=]R", help="Written floats may be off by A + R * abs(expected)."
    ),
]
AtolOption: TypeAlias = Annotated[
    list[str] | None, Option("--atol", metavar="[TYPE=]A", help="See --rtol.")
]
DTypeOption: TypeAlias = Annotated[
    list[str] | None,
    Option("--dtype", metavar="[PLACE=]TYPE", help="An array's type, or that of all unknown ones."),
]
IgnoreOption: TypeAlias = Annotated[
    list[str] | None, Option("--ignore", metavar="PLACE", help="Scratch, which is not compared.")
]
UnorderedOption: TypeAlias = Annotated[
    list[str] | None, Option("--unordered", metavar="PLACE", help="Its order does not matter.")
]
SkipCheckOption: TypeAlias = Annotated[
    list[str] | None,
    Option(
        "--skip-check", metavar="NAME", help="Waive poison, inputs, vacuous, overlap or sanitize."
    ),
]


def variant_of(
    path: Path | None,
    defines: list[str] | None,
    include_dirs: list[Path] | None,
    flags: list[str] | None,
    kernel: str | None,
    args: str | None,
    compile_commands: Path | None,
) -> "Variant | None":
    from mneme.model.variant import Variant

    if path is None:
        if defines or include_dirs or flags or kernel or args is not None or compile_commands:
            raise InputError(
                "-D, -I, --args, --compile-commands, --compiler-flag and --variant-kernel need a "
                "--variant"
            )
        return None
    for directory in include_dirs or []:
        if not directory.is_dir():
            raise InputError(f"-I {directory}: is not a directory")
    try:
        words = [word for each in flags or [] for word in shlex.split(each)]
    except ValueError as error:
        raise InputError(f"--compiler-flag: {str(error).lower()}") from None
    macros = (each.partition("=") for each in defines or [])
    return Variant(
        path,
        defines={name: value if equals else 1 for name, equals, value in macros},
        include_dirs=include_dirs or [],
        flags=words,
        kernel=kernel,
        args=args,
        compile_commands=compile_commands,
    )

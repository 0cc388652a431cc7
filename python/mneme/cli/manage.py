"""mneme clean, copy, move and config"""

from pathlib import Path
from typing import Annotated, TypeAlias

import typer

import mneme
from mneme._support.text import counted
from mneme.cli import output
from mneme.errors import InputError

_Records: TypeAlias = Annotated[
    list[Path], typer.Argument(metavar="DB...", help="Kernels' JSON files, or directories of them.")
]
_Destination: TypeAlias = Annotated[
    Path, typer.Argument(metavar="DEST", help="A directory; it is created.")
]


def clean(records: _Records) -> None:
    """Remove records, with every file that no other record needs.

    Example: mneme clean records/123.json
    """
    output.say(f"removed the records of {counted(mneme.clean_records(records), 'kernel')}")


def copy(records: _Records, destination: _Destination) -> None:
    """Copy records, with every file that they need.

    Example: mneme copy records/123.json bug-report
    """
    kernels = counted(mneme.copy_records(records, destination), "kernel")
    output.say(f"copied the records of {kernels} to {destination}")


def move(records: _Records, destination: _Destination) -> None:
    """Move records, and leave behind what other records need.

    Example: mneme move records archive
    """
    kernels = counted(mneme.move_records(records, destination), "kernel")
    output.say(f"moved the records of {kernels} to {destination}")


def config(
    key: Annotated[
        str,
        typer.Argument(help="cc, cxx, prefix, libdir, includedir, cmakedir, cflags or ldflags."),
    ],
    compiler: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="For Clang, cflags also embeds LLVM IR. [default: $CUDACXX]"
        ),
    ] = None,
) -> None:
    """Print a setting for building against Mneme.

    Example: cmake -B build -Dmneme_DIR="$(mneme config cmakedir)"
    """
    from mneme._support.installation import build_settings

    settings = build_settings(compiler)
    if key not in settings:
        raise InputError(f"there is no setting {key!r}; use one of {', '.join(settings)}")
    print(settings[key])

"""The options that several commands share. docs/cli.md is made from their help."""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from typer import Option

import mneme
from mneme._support.defaults import DEFAULT_MAX_TIME, L2, WARM_UPS
from mneme.cli import output
from mneme.errors import InputError

if TYPE_CHECKING:
    from mneme.model.request import Rules, Sampling


def _axis(kind: str, axis: str) -> Any:
    names = f"-{kind[0]}id{axis}", f"--{kind}-dim-{axis}"
    return Option(*names, min=1, metavar="N", help=f"The {kind}'s size in {axis}.")


LlvmOption: TypeAlias = Annotated[
    str | None,
    Option(
        "--llvm",
        metavar="PATH",
        help="The LLVM to use: its opt, its directory or its version; llvmlite; or none. [default: "
        "$MNEME_LLVM, else by the IR's version]",
    ),
]
SaveSlowerOption: TypeAlias = Annotated[
    bool, Option("--save-slower", help="Save it even if it is surely slower.")
]
RoundingOption: TypeAlias = Annotated[
    bool,
    Option("--rounding", help="Floats may differ within the recorded kernel's rounding noise."),
]
WorkersOption: TypeAlias = Annotated[
    int | None,
    Option(min=1, metavar="N", help="How many GPUs to use. [default: all; one CPU]"),
]
DatabaseOption: TypeAlias = Annotated[
    Path,
    Option("-rdb", "--record-database", metavar="PATH", help="A kernel's JSON, or a directory."),
]
AssumeOption: TypeAlias = Annotated[
    list[str] | None,
    Option(metavar="EXPR", help="What an edit may rely on, such as 'n % 4 == 0' or 'x >= 0'."),
]
IncludeOption: TypeAlias = Annotated[
    list[Path] | None, Option("-I", "--include-dir", metavar="DIR", help="Where headers are.")
]
FlagsOption: TypeAlias = Annotated[
    list[str] | None, Option("--compiler-flag", metavar="FLAGS", help="Further compiler options.")
]
TimeoutOption: TypeAlias = Annotated[
    float, Option(metavar="SECONDS", help="How long one launch may take.")
]


def checked_directories(given: list[Path] | None) -> list[Path]:
    for directory in given or []:
        if not directory.is_dir():
            raise InputError(f"-I {directory}: is not a directory")
    return given or []


def words_of(flags: list[str] | None) -> list[str]:
    try:
        return [word for each in flags or [] for word in shlex.split(each)]
    except ValueError as error:
        raise InputError(f"--compiler-flag: {str(error).lower()}") from None


@dataclass(frozen=True)
class RecordChoice:
    database: DatabaseOption
    kernel: output.KernelOption = None
    record_id: Annotated[
        str | None,
        Option("-rid", "--record-id", metavar="ID", help="One instance; see `mneme list`."),
    ] = None


@dataclass(frozen=True)
class RuleOptions:
    rtol: Annotated[
        list[str] | None,
        Option(
            "--rtol", metavar="[TYPE=]R", help="Written floats may be off by A + R * abs(expected)."
        ),
    ] = None
    atol: Annotated[
        list[str] | None, Option("--atol", metavar="[TYPE=]A", help="The A of --rtol.")
    ] = None
    dtype: Annotated[
        list[str] | None,
        Option(
            "--dtype", metavar="[PLACE=]TYPE", help="An array's type, or that of all unknown ones."
        ),
    ] = None
    ignore: Annotated[
        list[str] | None,
        Option("--ignore", metavar="PLACE", help="Scratch, which is not compared."),
    ] = None
    unordered: Annotated[
        list[str] | None,
        Option("--unordered", metavar="PLACE", help="An array whose order does not matter."),
    ] = None
    compare_policy: Annotated[
        Path | None,
        Option("--compare-policy", metavar="FILE", help="Tolerances and rules, as JSON or YAML."),
    ] = None

    def keywords(self) -> "Rules":
        return {
            "rtol": self.rtol,
            "atol": self.atol,
            "dtype": self.dtype,
            "ignore": self.ignore,
            "unordered": self.unordered,
            "compare_policy": self.compare_policy,
        }


@dataclass(frozen=True)
class SamplingOptions:
    iterations: Annotated[
        int | None,
        Option(
            "-it",
            "--iterations",
            min=1,
            metavar="N",
            help="Timed launches. [default: until the times are steady; 3 for a plain replay]",
        ),
    ] = None
    warmup: Annotated[int, Option(min=0, metavar="N", help="Launches before the timed ones.")] = (
        WARM_UPS
    )
    max_time: Annotated[
        float | None,
        Option(metavar="SECONDS", help=f"When to stop sampling. [default: {DEFAULT_MAX_TIME}]"),
    ] = None
    l2: Annotated[
        L2,
        Option("--l2", case_sensitive=False, help="The cache's state when a timed launch starts."),
    ] = L2.WARM
    skip_checks: Annotated[
        list[str] | None,
        Option(
            "--skip-check",
            metavar="NAME",
            help="Waive poison, inputs, sizes, vacuous, races, overlap or sanitize.",
        ),
    ] = None
    sanitize: Annotated[
        bool,
        Option(
            "--sanitize",
            help="Also run compute-sanitizer, which takes seconds. With no candidate, look for "
            "races in the recorded kernel.",
        ),
    ] = False
    assume: AssumeOption = None

    def keywords(self) -> "Sampling":
        if self.max_time is not None and not self.max_time > 0:
            raise InputError(f"--max-time must be above 0 (got {self.max_time})")
        return {
            "iterations": self.iterations,
            "warm_ups": self.warmup,
            "max_time": self.max_time,
            "l2": self.l2,
            "skip_checks": self.skip_checks or (),
            "assume": self.assume or (),
            "sanitize": self.sanitize,
        }


@dataclass(frozen=True)
class VariantOptions:
    variant_path: Annotated[
        Path | None,
        Option(
            "--variant",
            metavar="FILE",
            help="An edited kernel: a source or header, the rebuilt program, .ll, .bc, .ptx, "
            ".cubin, FILE:NAME for a launcher or Python, or a saved replacement.",
        ),
    ] = None
    defines: Annotated[
        list[str] | None,
        Option(
            "-D", "--define", metavar="NAME[=VALUE]", help="A macro or constant of the variant."
        ),
    ] = None
    include_dirs: IncludeOption = None
    flags: FlagsOption = None
    variant_kernel: Annotated[
        str | None, Option(metavar="NAME", help="The variant's kernel, if it has another name.")
    ] = None
    args: Annotated[
        str | None,
        Option(
            metavar="LIST",
            help="For each parameter: a place, an expression, scratch(BYTES) or zeros(BYTES).",
        ),
    ] = None
    compile_commands: Annotated[
        Path | None,
        Option(
            metavar="PATH",
            help="The program's compile_commands.json, or none. [default: found near the source]",
        ),
    ] = None

    def variant(self) -> "mneme.Variant | None":
        if self.variant_path is None:
            if self != VariantOptions():
                raise InputError(
                    "-D, -I, --args, --compile-commands, --compiler-flag and --variant-kernel need "
                    "a --variant"
                )
            return None
        macros = (each.partition("=") for each in self.defines or [])
        return mneme.Variant(
            self.variant_path,
            defines={name: value if equals else 1 for name, equals, value in macros},
            include_dirs=checked_directories(self.include_dirs),
            flags=words_of(self.flags),
            kernel=self.variant_kernel,
            args=self.args,
            compile_commands=self.compile_commands,
        )


def _sizes(axes: Sequence[int | None], recorded: Sequence[int]) -> list[int] | None:
    return [new or old for old, new in zip(recorded, axes, strict=True)] if any(axes) else None


@dataclass(frozen=True)
class LaunchOptions:
    grid: Annotated[
        str | None,
        Option(metavar="EXPR", help="Up to three expressions, such as 'cdiv(n, TILE), rows'."),
    ] = None
    block: Annotated[str | None, Option(metavar="EXPR", help="The block, written like --grid.")] = (
        None
    )
    grid_x: Annotated[int | None, _axis("grid", "x")] = None
    grid_y: Annotated[int | None, _axis("grid", "y")] = None
    grid_z: Annotated[int | None, _axis("grid", "z")] = None
    block_x: Annotated[int | None, _axis("block", "x")] = None
    block_y: Annotated[int | None, _axis("block", "y")] = None
    block_z: Annotated[int | None, _axis("block", "z")] = None
    shared_mem: Annotated[
        str | None,
        Option("-shem", "--shared-mem", metavar="EXPR", help="Bytes of dynamic shared memory."),
    ] = None
    codegen_opt: Annotated[
        int | None,
        Option(
            "-co", "--codegen-opt", min=0, max=3, metavar="N", help="The level of ptxas and llc."
        ),
    ] = None
    launch_bounds: Annotated[
        bool | None,
        Option(
            "--set-launch-bounds/--no-set-launch-bounds",
            "-slb",
            help="Compile for the block's size.",
            show_default=False,
        ),
    ] = None
    max_threads: Annotated[
        int | None, Option(metavar="N", help="Launch bounds: the most threads of a block.")
    ] = None
    min_blocks: Annotated[
        int | None,
        Option(metavar="N", help="Launch bounds: the fewest blocks on a multiprocessor."),
    ] = None
    max_registers: Annotated[
        int | None, Option(metavar="N", help="The most registers of a thread.")
    ] = None
    specialize: Annotated[bool, Option(help="Make constants of scalar arguments.")] = False
    specialize_dims: Annotated[
        bool,
        Option(
            "--specialize-dims/--no-specialize-dims",
            "-sdims",
            help="Make constants of the grid's and block's sizes.",
        ),
    ] = False
    pass_plugins: Annotated[
        list[Path] | None,
        Option("--pass-plugin", metavar="PATH", help="A library with further passes for opt."),
    ] = None

    def configs(self) -> Callable[["mneme.Instance"], "mneme.Config"]:
        """An axis that is not given stays as each instance has it."""
        grid, block = (
            (self.grid_x, self.grid_y, self.grid_z),
            (self.block_x, self.block_y, self.block_z),
        )
        for name, expression, axes in (("grid", self.grid, grid), ("block", self.block, block)):
            if expression is not None and any(axes):
                raise InputError(f"give either --{name}, or --{name}-dim-x and its like")
        bounds = self.max_threads or None, self.min_blocks or None  # 0 is no bound.
        if self.launch_bounds is False and any(bounds):
            output.warn("--no-set-launch-bounds leaves the bounds that were given unused")
            bounds = None, None
        common = mneme.Config(
            grid=self.grid,
            block=self.block,
            shared_mem=self.shared_mem,
            opt_level=self.codegen_opt,
            launch_bounds=bool(self.launch_bounds),
            max_threads=bounds[0],
            min_blocks=bounds[1],
            max_registers=self.max_registers,
            specialize=self.specialize,
            specialize_dims=self.specialize_dims,
            pass_plugins=self.pass_plugins or (),
        )
        return lambda instance: replace(
            common,
            grid=_sizes(grid, instance.grid) or self.grid,
            block=_sizes(block, instance.block) or self.block,
        )

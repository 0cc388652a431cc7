"""How a trial differs from the recorded launch, apart from its source."""

import ast
import operator
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from mneme.binary.signature.spelling import type_of
from mneme.errors import InputError
from mneme.records.shape import Dimensions, Shape, shape_json

_LARGEST = 2**31 - 1
_RANGES = {
    "shared_mem": (0, _LARGEST),
    "opt_level": (0, 3),
    "max_threads": (1, 1024),
    "min_blocks": (1, 32),
    "max_registers": (16, 255),
}
#: The options whose names differ from their settings'.
_OPTIONS = {
    "opt_level": "--codegen-opt",
    "launch_bounds": "--set-launch-bounds",
}


def whole_number(name: str, value: object, least: int, most: int = _LARGEST) -> int:
    """Takes numpy's integers too. Raises InputError."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise InputError(f"{name} must be a whole number (got {value!r})")
    number = operator.index(value)
    if not least <= number <= most:
        limit = f"at least {least}" if number < least else f"at most {most}"
        raise InputError(f"{name} must be {limit} (got {number})")
    return number


def dimensions(name: str, value: int | Sequence[int]) -> Dimensions:
    sizes = list(value) if isinstance(value, Sequence) else [value]
    if not 1 <= len(sizes) <= 3:
        raise InputError(f"{name} must have one to three dimensions (got {value!r})")
    x, y, z = (whole_number(name, size, 1) for size in [*sizes, 1, 1][:3])
    return x, y, z


def _size_of(found: re.Match[str]) -> str:
    return str(type_of(found[1]).size or found[0])


def parse_expression(text: str) -> ast.expr:
    """It takes C's `sizeof` of a number's type, and its suffixes. Raises as `ast.parse` does."""
    text = re.sub(r"\bsizeof\s*\(([^()]*)\)", _size_of, text)
    text = re.sub(r"\b(\d+)[uUlL]+\b|(?<![\w.])(\d+\.\d*|\.\d+)[fF]\b", r"\1\2", text)
    return ast.parse(text.strip(), "", "eval").body


def parse_sizes(name: str, text: str) -> list[ast.expr]:
    """The expression for each dimension. Raises InputError."""
    is_plain = re.fullmatch(r"\s*[1-9]\d*(\s*[xX]\s*\d+)+\s*", text)
    try:
        listed = parse_expression(re.sub("[xX]", ",", text) if is_plain else text)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        example = "such as 'cdiv(n, 128)' or '32, 8'"
        raise InputError(f"{name} must be expressions, {example} (got {text!r})") from None
    match listed:
        case ast.Tuple(elts=sizes) | ast.Call(func=ast.Name(id="dim3"), args=sizes):
            if not 1 <= len(sizes) <= 3:
                raise InputError(f"{name} must have one to three dimensions (got {text!r})")
            return sizes
    return [listed]


def _shared_memory(text: str) -> int | str:
    if re.fullmatch(r"\s*[-+]?\d{1,30}\s*", text):
        return whole_number("shared_mem", int(text), *_RANGES["shared_mem"])
    if len(parse_sizes("shared_mem", text)) > 1:
        raise InputError(f"shared_mem must be one number of bytes (got {text!r})")
    return text


def _pipeline(passes: object) -> str:
    """`opt` takes no blanks or line breaks between passes, which a long pipeline is typed with."""
    if not isinstance(passes, str) or not passes.strip():
        raise InputError(f"passes must be a pipeline, such as 'default<O3>' (got {passes!r})")
    return re.sub(r"\s*([,()])\s*", r"\1", passes.strip())


def _plugins(given: Sequence[str | os.PathLike[str]]) -> tuple[str, ...]:
    if isinstance(given, str | os.PathLike):
        raise InputError(f"pass_plugins must be a list (got {given!r})")
    for each in given:
        if not os.path.isfile(each):  # noqa: PTH113
            raise InputError(f"--pass-plugin {each}: is not a file")
    return tuple(str(Path(each).absolute()) for each in given)


@dataclass(frozen=True, kw_only=True)
class Config:
    """What is left at its default stays as recorded. Raises InputError for a bad value."""

    #: Either may be text with up to three expressions, such as "cdiv(n, TILE), rows".
    grid: int | Sequence[int] | str | None = None
    block: int | Sequence[int] | str | None = None
    #: Dynamic shared memory, in bytes. It may be one expression.
    shared_mem: int | str | None = None

    # These need PTX or LLVM IR, in the record or in the variant.
    #: The level of ptxas, and of llc for IR, from 0 to 3.
    opt_level: int | None = None
    #: Compiles for at most `max_threads`, or else for the block's size.
    launch_bounds: bool = False
    #: Either of the next two implies launch bounds. `min_blocks` is per multiprocessor.
    max_threads: int | None = None
    min_blocks: int | None = None
    max_registers: int | None = None
    #: Makes constants of the scalar arguments.
    specialize: bool = False
    #: Makes constants of the grid's and the block's sizes.
    specialize_dims: bool = False

    # These two need LLVM IR, in the record or in the variant.
    #: A pipeline as `opt -passes` takes it. Where IR is compiled without one, it is default<O3>.
    passes: str | None = None
    #: The paths of libraries with further passes.
    pass_plugins: Sequence[str | os.PathLike[str]] = ()

    @property
    def names_pipeline(self) -> bool:
        return bool(self.passes or self.pass_plugins)

    def __post_init__(self) -> None:
        if self.passes is not None:
            object.__setattr__(self, "passes", _pipeline(self.passes))
        object.__setattr__(self, "pass_plugins", _plugins(self.pass_plugins))
        for name, value in vars(self).items():
            if isinstance(value, str) and name in ("grid", "block"):
                sizes = parse_sizes(name, value)
                if numbers := [each.value for each in sizes if isinstance(each, ast.Constant)]:
                    value = dimensions(name, numbers) if len(numbers) == len(sizes) else value  # type: ignore[arg-type]
                object.__setattr__(self, name, value)
            elif isinstance(value, str) and name == "shared_mem":
                object.__setattr__(self, name, _shared_memory(value))
            elif value is not None and name in ("grid", "block"):
                object.__setattr__(self, name, dimensions(name, value))
            elif value is not None and name in _RANGES:
                object.__setattr__(self, name, whole_number(name, value, *_RANGES[name]))


def ptx_settings(config: Config) -> list[str]:
    """The names of the settings that are given, and that need PTX."""
    return [
        each.name
        for each in fields(config)
        if each.name not in (*Shape._fields, "passes", "pass_plugins")
        and getattr(config, each.name) is not each.default
    ]


def options_needing_ptx(config: Config) -> str:
    """For a message: the command's options for `ptx_settings`."""
    names = ptx_settings(config)
    return ", ".join(_OPTIONS.get(name, f"--{name.replace('_', '-')}") for name in names)


def shape_under(config: Config, recorded: Shape) -> Shape:
    """What is still an expression counts as not given."""
    grid, block = (
        old if new is None or isinstance(new, str) else dimensions("a size", new)
        for new, old in ((config.grid, recorded.grid), (config.block, recorded.block))
    )
    size = config.shared_mem
    return Shape(grid, block, size if isinstance(size, int) else recorded.shared_mem)


def config_json(config: Config, recorded: Shape, launched: Shape | None) -> dict[str, Any]:
    """`launched` is what its expressions and its variant came to, if it got that far."""
    return vars(config) | shape_json(launched or shape_under(config, recorded))

"""What is asked of the process that holds Triton, and what it answers. It imports no numpy."""

import ast
from typing import Any, NamedTuple


class Argument(NamedTuple):
    """The value of a parameter that is no `constexpr`."""

    #: As Triton names it, such as "*bf16" or "i32".
    type: str
    #: A pointer's is its address, or None.
    value: int | float | None


class Job(NamedTuple):
    #: As `run_as_module` takes them.
    path: str
    text: str
    part: ast.Module
    import_path: list[str]
    name: str
    #: Such as 90.
    architecture: int
    arguments: dict[str, Argument]
    #: The constants and options that the user gives, which beat the kernel's heuristics, and the
    #: others. Both are Python text.
    given: dict[str, str]
    usual: dict[str, str]
    #: The `triton_meta` of a kernel from torch.compile.
    inductors: dict[str, Any]
    #: It is not to be specialised for numbers that are multiples of 16.
    is_general: bool = False


class ListConfigs(NamedTuple):
    """The fields are as in Job. The function of that name returns Triton's configurations."""

    path: str
    text: str
    part: ast.Module
    import_path: list[str]
    name: str


class Compiled(NamedTuple):
    cubin: bytes
    #: The names of the parameters that are left, each with its type.
    parameters: dict[str, str]
    constants: dict[str, str]
    #: Triton's own, such as "shared" and "num_warps".
    metadata: dict[str, Any]
    #: The parameters that it takes to be multiples of 16.
    multiples: tuple[str, ...] = ()
    is_gluon: bool = False


class Failed(NamedTuple):
    message: str
    log: str = ""
    #: The options are at fault, and not the source.
    is_unfit: bool = False
    lacks_triton: bool = False

"""Reads from a kernel's PTX how it uses an array.

This follows addresses through the kernel's own registers, and takes the order of the text for the
order of execution. So it is a hint, and never part of a verdict.
"""

import functools
import re
from pathlib import Path
from typing import TypeAlias

from mneme._support.text import decode
from mneme.arguments.arrays import Array
from mneme.errors import MnemeError
from mneme.records.launch import RecordedLaunch
from mneme.variants.assembler import recorded_ptx
from mneme.variants.ptx import kernels_in, parameters_and_body, without_comments

#: A parameter or a global by its name in the PTX. With an offset it is the pointer that lies there,
#: and with None the variable's own address.
_Origin: TypeAlias = tuple[str, int | None]

_INSTRUCTION = re.compile(r"(?:^|[;{}:])\s*(?:@!?[%\w]+\s+)?([a-z][\w.:]*)\s+([^;]*)(?=;)")
_ADDRESS = re.compile(r"\[\s*([%\w$]+)\s*(?:\+\s*(-?\d+)\s*)?\]")
_NAME = re.compile(r"[%A-Za-z_$][\w$]*")
_ARITHMETIC = ("mov", "cvta", "add", "sub", "mad", "selp")


def _origins(instructions: list[tuple[str, str]]) -> dict[str, set[_Origin]]:
    """What each register may point into."""
    origins: dict[str, set[_Origin]] = {}

    def of(name: str) -> set[_Origin]:
        return origins.get(name, set()) if name.startswith("%") else {(name, None)}

    for _ in range(2):  # A loop may use a register before the line that sets it.
        for opcode, operands in instructions:
            names, address = _NAME.findall(operands), _ADDRESS.search(operands)
            if opcode.startswith("ld.") and opcode.endswith("64") and address:
                variables = [name for name, offset in of(address[1]) if offset is None]
                for at, target in enumerate(_NAME.findall(operands[: address.start()])):
                    offset = int(address[2] or 0) + 8 * at
                    origins.setdefault(target, set()).update((each, offset) for each in variables)
            elif opcode.partition(".")[0] in _ARITHMETIC and names:
                origins.setdefault(names[0], set()).update(*map(of, names[1:]))
    return origins


def stores_then_loads(ptx: str, kernel: str, holder: int | str, offset: int | None) -> bool:
    """Whether the first access to an array is a store, and a later one is a load.

    `holder` is the number of a parameter or the symbol of a global. The array's pointer is at
    `offset` in it; or, with None, the array is that global itself. `ptx` has no comments.
    """
    parameters, body = parameters_and_body(ptx, kernel)
    name = dict(enumerate(parameters)).get(holder, "") if isinstance(holder, int) else holder
    instructions = _INSTRUCTION.findall(re.sub(r"(?m)^\s*\.loc\b.*", "", body))
    origins, accesses = _origins(instructions), []
    for opcode, operands in instructions:
        for base, _ in _ADDRESS.findall(operands):
            if (name, offset) in origins.get(base, {(base, None)}):
                accesses.append(opcode.partition(".")[0])
    return accesses[:1] == ["st"] and "ld" in accesses


@functools.lru_cache(maxsize=1)
def _text_of(ptx: Path) -> str:
    """Empty if it cannot be had, as without cuobjdump."""
    try:
        return without_comments(decode(recorded_ptx(ptx)))
    except MnemeError:
        return ""


def is_read_back(launch: RecordedLaunch, array: Array) -> bool:
    """As `stores_then_loads`, for an array of a recorded launch. False if there is no PTX."""
    ptx = _text_of(launch.ptx) if launch.ptx else ""
    ways: list[tuple[int | str, int | None]] = [(array.symbol, None)] if array.symbol else []
    ways += [(each.holder, each.offset) for each in array.pointers if not each.is_indirect]
    return (
        launch.kernel_name in kernels_in(ptx)
        and len(ways) == 1  # Through another pointer, the kernel may read it first.
        and stores_then_loads(ptx, launch.kernel_name, *ways[0])
    )

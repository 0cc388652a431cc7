"""Tells whether a candidate is the recorded kernel over again."""

import io
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from mneme._support.files import read_file
from mneme.binary.elf import MachineCode
from mneme.building.host_programs import host_kernels
from mneme.model.operands import keeps_arguments
from mneme.model.schedule import Code, EditedSteps, Step
from mneme.records.launch import RecordedLaunch


@lru_cache(maxsize=4)
def _read(path: Path) -> tuple[bytes, MachineCode]:
    """Such a file is named after its contents, and so never changes."""
    image = read_file(path)
    return image, MachineCode(image)


def _host_code(path: Path, symbol: str) -> tuple[bytes, dict[str, int]] | None:
    """The kernel's instructions, and the sizes of the functions that it may call.

    Their instructions would not do, since they change wherever other code moves.
    """
    from elftools.elf.elffile import ELFFile  # It is slow to import.

    image, code = _read(path)
    if symbol not in code.functions:
        return None
    start = next(ELFFile(io.BytesIO(image)).address_offsets(code.functions[symbol]), 0)
    uncalled = {"main", *(each for each in host_kernels(code) if each.startswith("_Z"))}
    others = {name: size for name, size in code.function_sizes.items() if name not in uncalled}
    return image[start : start + code.function_sizes[symbol]], others


def _edits(edit: EditedSteps, launch: RecordedLaunch) -> Iterator[tuple[Step, RecordedLaunch]]:
    """Each edited step of a sequence, as if it were a record of its own."""
    assert launch.sequence
    for code, step in zip(edit.codes, launch.sequence.all, strict=True):
        if code and step.shape:
            yield Step(code, step.shape), launch.of_step(step)


def is_unchanged(step: Step, launch: RecordedLaunch) -> bool:
    """Whether it has the recorded instructions, shape and arguments. Raises InputError."""
    return step.shape == launch.shape and is_recorded_kernel(step, launch)


def is_recorded_kernel(step: Step, launch: RecordedLaunch) -> bool:
    """As `is_unchanged`, for any shape. The functions that it calls count too."""
    if not keeps_arguments(step.operands) or not launch.code or step.is_launcher:
        return False
    if isinstance(step.code, EditedSteps):
        return all(is_recorded_kernel(*each) for each in _edits(step.code, launch))
    if not isinstance(step.code, Code) or launch.sequence:
        return step.code is None
    (_, old), (_, new), symbol = _read(launch.code), _read(step.code.path), step.code.symbol
    if own := new.instructions(symbol):
        return own == old.instructions(launch.kernel_name) and new.called_code <= old.called_code
    before = _host_code(launch.code, launch.kernel_name)
    after = _host_code(step.code.path, symbol if step.code.invoker else launch.kernel_name)
    if not before or not after or before[0] != after[0]:
        return False
    return all(before[1].get(name, size) == size for name, size in after[1].items())


def has_recorded_module(step: Step, launch: RecordedLaunch) -> bool:
    """For a step that is unchanged: whether all other code and data are as recorded too."""
    if isinstance(step.code, EditedSteps):
        return all(has_recorded_module(*each) for each in _edits(step.code, launch))
    if not isinstance(step.code, Code) or not launch.code:
        return True
    old, new = (_read(path)[1] for path in (launch.code, step.code.path))
    return old.digest_of_code(launch.kernel_name) == new.digest_of_code(launch.kernel_name)

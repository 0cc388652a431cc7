"""A launch as a folder that builds and verifies with only a compiler and the CUDA toolkit.

cpp/export/Manifest.hpp describes launch.txt.
"""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from mneme._support import progress
from mneme._support.installation import LIBRARY_DIRECTORY, PREFIX
from mneme._support.text import encode, format_dimensions, printable
from mneme.errors import RecordError
from mneme.records.model import Instance
from mneme.snapshots.comparison import check_belongs
from mneme.snapshots.relocated import Source
from mneme.snapshots.relocation import WORD, Move, Relocation
from mneme.snapshots.snapshot import Buffer, Snapshot
from mneme.trial.messages import ReplayRequest

_WINDOW_SIZE = 16 << 20
#: Each global is moved to a multiple of this, so that a pointer says which it points to.
_SLOT = 1 << 44
#: Their effects lie outside the recorded memory, and the harness cannot look for them.
_UNSEEN = ("surface-write", "heap")

_README = """\
# {kernel}

One launch of this kernel, with the memory before and after it, as Mneme recorded it.
Grid {grid}, block {block}, {shared_mem} bytes of dynamic shared memory, on {device}.

    make check

That builds `replay` with {needs}. It runs the kernel twice at the recorded
addresses, and compares all memory with the record. It exits with 0 if that matches, 1 if it does
not or the kernel faults, 2 for a damaged folder, and 3 if this machine cannot run it.

`data/` holds the program's memory. Mind that before you pass this folder on.
"""


def _word(text: object) -> str:
    """As C++'s std::quoted reads it."""
    return '"' + str(text).replace("\\", "\\\\").replace('"', '\\"') + '"'


def _launch_lines(request: ReplayRequest) -> Iterator[str]:
    details = request.details
    yield f"kernel {_word(request.kernel_name)}"
    yield f"architecture {_word(details['Architecture'])}"
    yield "shape " + " ".join(map(str, (*request.shape.grid, *request.shape.block)))
    yield f"shared {request.shape.shared_mem}"
    if request.vendor == "host":
        settings = {name: details[name] for name in ("KernelOffset", "InvokerOffset")}
        settings |= {f"global {k}": v for k, v in (details.get("GlobalOffsets") or {}).items()}
    else:
        settings = details["FunctionAttributes"] | details["Limits"]
        for name, digits in details["Attributes"].items():
            yield f"attribute {_word(name)} {_word(bytes.fromhex(digits).hex())}"
    yield from (f"setting {_word(name)} {int(value)}" for name, value in settings.items())
    for kind in _UNSEEN:
        if kind in request.hazards:
            yield f"doubt {_word(request.hazards[kind])}"
    if request.incomplete:
        yield f"doubt {_word(f'there is nothing to compare with, since {request.incomplete}')}"


class _Data:
    """Writes the files of data/, and yields their lines."""

    def __init__(self, directory: Path, prologue: Snapshot) -> None:
        self._directory = directory
        self.variables = [each for each in prologue.globals.values() if each.size]
        self.buffers = [each for each in prologue.buffers if each.size]
        self._relocation = Relocation(
            [
                Move(each.address, each.size, (at + 1) * _SLOT)
                for at, each in enumerate(self.variables)
            ],
            [range(each.address, each.address + each.size) for each in self.buffers],
        )

    def _pointer(self, file: str, offset: int, word: bytes) -> str:
        slot, distance = divmod(int.from_bytes(word, "little") + _SLOT // 2, _SLOT)
        return f"pointer {file} {offset} {slot - 1} {distance - _SLOT // 2}"

    def argument(self, file: str, value: bytes) -> Iterator[str]:
        (self._directory / file).write_bytes(value)
        moved = np.frombuffer(value, np.uint8).copy()
        for offset in self._relocation.apply(moved, None):
            yield self._pointer(file, offset, moved[offset:][:WORD].tobytes())

    def contents(self, file: str, buffer: Buffer) -> Iterator[str]:
        """Zeros are left as holes."""
        source = Source(buffer, self._relocation)
        with (self._directory / file).open("wb") as out:
            out.truncate(buffer.size)
            for part in source.non_zeros():
                out.seek(part.start)
                for start in part[::_WINDOW_SIZE]:
                    size = min(_WINDOW_SIZE, part.stop - start)
                    out.write(buffer._read(start, size).data)
                    if self.variables:
                        source.read(start, size)  # Finds the pointers.
        for offset in sorted(source.pointers):
            yield self._pointer(file, offset, source.read(offset, WORD).tobytes())


def _memory_lines(instance: Instance, request: ReplayRequest, directory: Path) -> Iterator[str]:
    (directory / "data").mkdir()
    data = _Data(directory, instance.prologue)
    for at, value in enumerate(instance.prologue.args):
        yield f"argument data/argument{at}"
        yield from data.argument(f"data/argument{at}", value)
    for at, buffer in enumerate(progress.each("exporting", [*data.variables, *data.buffers])):
        before = after = f"data/{at}.before"
        yield from data.contents(before, buffer)
        expected = instance.epilogue._counterpart(buffer) if instance.epilogue else buffer
        if expected._native.changes_from(buffer._native):
            after = f"data/{at}.after"
            yield from data.contents(after, expected)
        yield f"memory {_word(buffer.name or '')} {buffer.address} {buffer.size} {before} {after}"
        for region in request.policy.regions_of(expected):
            rule = region.rule._to_native()
            numbers = (
                f"{rule.builtin} {min(rule.threshold, 1e308)!r} {rule.threshold_kind} {rule.norm}"
            )
            label = _word(printable(region.label))
            yield f"region {region.within(expected).start} {region.size} {numbers} {label}"


def write_folder(instance: Instance, request: ReplayRequest, directory: Path) -> None:
    """`directory` must not exist. Raises RecordError and SnapshotError."""
    if not request.code or request.vendor not in ("cuda", "host"):
        raise RecordError(
            f"{request.record}: holds no machine code, so only its arrays can be exported; give a "
            "name that ends in .npz"
        )
    if instance.epilogue:
        check_belongs(instance.epilogue, instance.prologue)
    try:
        launch = encode("".join(f"{line}\n" for line in _launch_lines(request)))
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError) as error:
        raise RecordError(
            f"{request.record}: its description of the launch is damaged: {error!r}"
        ) from None
    is_host = request.vendor == "host"
    shutil.copytree(PREFIX / "share" / "export", directory, copy_function=shutil.copyfile)
    (directory / "src" / "export" / ("CudaTarget.cpp" if is_host else "HostTarget.cpp")).unlink()
    shutil.copyfile(request.code, directory / ("kernel.so" if is_host else "kernel.cubin"))
    if is_host:
        shutil.copyfile(LIBRARY_DIRECTORY / "libmnemert.so", directory / "libmnemert.so")
    if request.ptx:
        shutil.copyfile(request.ptx, directory / f"kernel{request.ptx.suffix}")
    if (source := instance.kernel.source) and source.copy:
        shutil.copyfile(source.copy, directory / f"source{source.copy.suffix}")
    memory = "\n".join([*_memory_lines(instance, request, directory), "end\n"])
    (directory / "launch.txt").write_bytes(launch + encode(memory))
    readme = _README.format(
        kernel=f"`{printable(instance.kernel.demangled_name)}`",
        grid=format_dimensions(instance.grid),
        block=format_dimensions(instance.block),
        shared_mem=instance.shared_mem,
        device=printable(str(request.details.get("DeviceName", request.details["Architecture"]))),
        needs="a C++20 compiler" if is_host else "nvcc",
    )
    (directory / "README.md").write_text(readme)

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
from mneme.arguments.memory import LaunchMemory
from mneme.devices.vendors import VENDORS
from mneme.errors import RecordError
from mneme.export.masking import Contents
from mneme.model.messages import Open
from mneme.records.launch import UNSEEN_TEXELS, RecordedLaunch, load_snapshots
from mneme.records.model import Kernel
from mneme.rules.resolution import regions_of
from mneme.snapshots.metadata import native_metadata
from mneme.snapshots.pieces import WORD, Bytes, Pieces, cut_up, pack
from mneme.snapshots.regions import Region
from mneme.snapshots.relocation import Move, Relocation
from mneme.snapshots.rule import as_rule
from mneme.snapshots.table import BufferTable

_WINDOW_SIZE = 16 << 20
#: Each global is moved to its own multiple of this, so that a rewritten pointer shows which global
#: it points to.
_SLOT = 1 << 44
#: With these hazards a kernel may have results outside the recorded memory. The exported program
#: cannot look for those, so it never says "verified".
_UNSEEN = (*UNSEEN_TEXELS, "heap")

_README = """\
# {kernel}

One launch of this kernel, with the memory before and after it, as Mneme recorded it.
Grid {grid}, block {block}, {shared_mem} bytes of dynamic shared memory, on {device}.

    make check

That builds `replay` with {needs}. It runs the kernel twice at the recorded
addresses, and compares all memory with the record. It exits with 0 if that matches, 1 if it does
not or the kernel faults, 2 for a damaged folder, and 3 if this machine cannot run it.

`data/` holds the kernel's arguments and {contents}.
Mind that before you pass this folder on.
"""


def _word(text: object) -> str:
    """Quotes the text in the form that C++'s std::quoted reads."""
    return '"' + str(text).replace("\\", "\\\\").replace('"', '\\"') + '"'


def _launch_lines(launch: RecordedLaunch) -> Iterator[str]:
    details = launch.details
    yield f"kernel {_word(launch.kernel_name)}"
    yield f"architecture {_word(details.architecture)}"
    yield "shape " + " ".join(map(str, (*launch.shape.grid, *launch.shape.block)))
    yield f"shared {launch.shape.shared_mem}"
    for name, digits in details.attributes.items():
        yield f"attribute {_word(name)} {_word(digits.lower())}"
    yield from (f"setting {_word(name)} {value}" for name, value in details.settings().items())
    for (start, stop), original in zip(
        launch.aliases.extents, launch.aliases.originals, strict=True
    ):
        yield f"alias {start} {stop - start} {original}"
    for kind in _UNSEEN:
        if kind in launch.hazards:
            yield f"doubt {_word(launch.hazards[kind])}"
    if launch.incomplete:
        yield f"doubt {_word(f'there is nothing to compare with, since {launch.incomplete}')}"


def _of_row(pieces: Pieces, row: int) -> slice:
    """Where the pieces of one row are, among pieces in the order of their rows."""
    return slice(*np.searchsorted(pieces.owners, [row, row + 1]))


def _pointer_line(file: str, offset: int, moved: Bytes) -> str:
    """`moved` starts with the pointer, which has been rewritten to its global's slot."""
    word = int.from_bytes(moved[:WORD].tobytes(), "little")
    slot, distance = divmod(word + _SLOT // 2, _SLOT)
    return f"pointer {file} {offset} {slot - 1} {distance - _SLOT // 2}"


def _unaligned_pointer_lines(file: str, data: Bytes, relocation: Relocation) -> Iterator[str]:
    for offset in sorted(relocation.apply_unaligned(data)):
        yield _pointer_line(file, offset, data[offset:])


class _Files:
    """Writes one snapshot's files in data/, and yields a line for each pointer to a global."""

    def __init__(self, directory: Path, table: BufferTable, relocation: Relocation) -> None:
        self._directory, self._table, self._relocation = directory, table, relocation
        non_zeros = table.non_zeros()
        self._windows = table.whole_words(non_zeros.part(cut_up(non_zeros.sizes, _WINDOW_SIZE)))

    def write(self, file: str, row: int) -> Iterator[str]:
        table, windows = self._table, self._windows[_of_row(self._windows, row)]
        with (self._directory / file).open("wb") as out:
            out.truncate(table.sizes[row])  # Zeros are left as holes.
            for at, (offset, size) in enumerate(zip(windows.offsets, windows.sizes, strict=True)):
                window = windows[at : at + 1]
                packing = pack(window.addresses(table.addresses), window.sizes)
                block = np.empty(packing.size, np.uint8)
                table.read_into(window, packing.places, block)
                data = block[packing.places[0] :][:size]
                out.seek(offset)
                out.write(data.data)
                if row not in table.names:
                    _, found = self._relocation.apply_aligned(block, packing.places, window.sizes)
                    yield from (_pointer_line(file, offset + n, data[n:]) for n in found.tolist())
        if row in table.names:
            data = table.read(row, 0, int(table.sizes[row]))
            yield from _unaligned_pointer_lines(file, data, self._relocation)


def _region_lines(offset: int, region: Region) -> Iterator[str]:
    rule, own = as_rule(region.rule), native_metadata(region.rule)
    numbers = f"{own.builtin} {min(own.threshold, 1e308)!r} {own.threshold_kind} {own.norm}"
    # A report's offsets count from the region's start, which need not be that of its array.
    label = f"{region.place} at {region.address:#x}" if region.place else region.label
    yield f"region {offset} {region.size} {numbers} {_word(printable(label))}"
    if rule.rtol is not None:
        yield f"tolerance {rule.rtol!r} {rule.atol!r}"
    if rule.unordered:
        yield f"unordered {rule.unordered}"
    yield from (flag for flag in ("guessed", "either_half", "ignored") if getattr(rule, flag))


def _memory_lines(record: Open, contents: Contents, directory: Path) -> Iterator[str]:
    launch, policy = record.launch, record.policy
    prologue, epilogue = load_snapshots(launch)
    expected = prologue if epilogue is None else epilogue
    rows = np.flatnonzero(prologue.sizes).tolist()
    variables = [row for row in rows if row in prologue.names]
    buffers = [row for row in rows if row not in prologue.names]
    moves = [
        Move(prologue[row].address, prologue[row].size, slot * _SLOT)
        for slot, row in enumerate(variables, 1)
    ]
    relocation = Relocation(moves, prologue.buffer_extents)

    (directory / "data").mkdir()
    for at, value in enumerate(prologue.arguments):
        file = f"data/argument{at}"
        (directory / file).write_bytes(value)
        yield f"argument {file}"
        yield from _unaligned_pointer_lines(file, np.frombuffer(value, np.uint8).copy(), relocation)

    *tables, changed = contents.tables(prologue, expected)
    before_files, after_files = (_Files(directory, each, relocation) for each in tables)
    counterparts = prologue.counterparts_in(expected).tolist()
    regions = regions_of(policy, LaunchMemory(launch.signature, prologue, epilogue))
    for at, row in enumerate(progress.each("exporting", [*variables, *buffers])):
        before = after = f"data/{at}.before"
        yield from before_files.write(before, row)
        if counterparts[row] in changed:
            after = f"data/{at}.after"
            yield from after_files.write(after, counterparts[row])
        whole = prologue[row]
        yield f"memory {_word(whole.name or '')} {whole.address} {whole.size} {before} {after}"
        for number in range(len(regions))[_of_row(regions.pieces, counterparts[row])]:
            yield from _region_lines(int(regions.pieces.offsets[number]), regions[number])


def write_folder(kernel: Kernel, record: Open, contents: Contents, directory: Path) -> None:
    """`directory` must not exist. Raises RecordError and SnapshotError."""
    launch = record.launch
    if not launch.code:
        raise RecordError(
            f"{launch.record}: holds no machine code, so only its arrays can be exported; give a "
            "name that ends in .npz"
        )
    vendor = VENDORS[launch.details.vendor]
    others = [each.export_target for each in VENDORS.values() if each is not vendor]
    shutil.copytree(
        PREFIX / "share" / "export",
        directory,
        ignore=shutil.ignore_patterns(*others),
        copy_function=shutil.copyfile,
    )
    shutil.copyfile(launch.code, directory / vendor.export_code)
    for name in vendor.export_libraries:
        shutil.copyfile(LIBRARY_DIRECTORY / name, directory / name)
    if launch.ptx:
        shutil.copyfile(launch.ptx, directory / f"kernel{launch.ptx.suffix}")
    if (source := kernel.source) and source.copy:
        shutil.copyfile(source.copy, directory / f"source{source.copy.suffix}")
    lines = [*_launch_lines(launch), *_memory_lines(record, contents, directory), "end"]
    (directory / "launch.txt").write_bytes(encode("".join(f"{line}\n" for line in lines)))
    readme = _README.format(
        kernel=f"`{printable(kernel.demangled_name)}`",
        grid=format_dimensions(launch.shape.grid),
        block=format_dimensions(launch.shape.block),
        shared_mem=launch.shape.shared_mem,
        device=printable(launch.details.device_name or launch.details.architecture),
        needs=vendor.export_needs,
        contents=printable(contents.describe()),
    )
    (directory / "README.md").write_text(readme)

"""How records and snapshots are shown, by `list` and `inspect`."""

import itertools
import re
import shutil
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import asdict

from mneme._support.strict_json import dimensions_json
from mneme._support.text import counted, format_dimensions, format_size, format_time, shorten
from mneme.arguments.footprint import ArrayMap
from mneme.binary.elf import is_compilers_own, source_name
from mneme.binary.names import short_names
from mneme.cli import output
from mneme.cli.arguments import arguments_json, print_arguments
from mneme.records.chunks import stored_size
from mneme.records.model import (
    Instance,
    Kernel,
    footprint_of,
    memory_of,
    non_finite_of,
    snapshot_paths,
)
from mneme.records.origin import Origin
from mneme.records.sequence import RecordedStep
from mneme.records.shape import shape_json
from mneme.snapshots.rule import rule_json
from mneme.snapshots.snapshot import Buffer, Snapshot

#: More kernels than this get a line each.
_MOST_IN_DETAIL = 12
#: The table of a footprint lists no more arrays than this.
_MOST_ARRAYS = 40


def _stored_bytes(instance: Instance) -> int:
    return stored_size(snapshot_paths(instance))


def _state(instance: Instance) -> str:
    if not all(path.exists() for path in snapshot_paths(instance)):
        return "files missing"
    return "no epilogue" if instance.incomplete else "complete"


def _remarks(instance: Instance) -> list[str]:
    return [_state(instance), *(["trimmed"] if instance.is_trimmed else []), *instance.hazards]


def _forms(kernel: Kernel) -> str:
    """What the kernel can be compiled from again."""
    forms = {"LLVM IR": kernel.has_ir, "PTX": kernel.has_ptx}
    if lengths := sorted({len(each.steps) for each in kernel.instances} - {0}):
        return f"a sequence of {' or '.join(map(str, lengths))} steps"
    return " and ".join(filter(forms.get, forms)) or "machine code only"


def snapshot_json(snapshot: Snapshot) -> dict[str, Any]:
    return {
        "path": snapshot.path,
        "kind": snapshot.layout[0],
        "version": snapshot.layout[1],
        "args": [argument.hex() for argument in snapshot.args],
        "buffers": [
            {
                "address": hex(buffer.address),
                "size": buffer.size,
                "memory_kind": buffer.memory_kind,
                "tag": buffer.metadata.tag,
                "rule": rule_json(buffer.metadata),
            }
            for buffer in snapshot.buffers
        ],
        "globals": [
            {"name": name, "address": hex(variable.address), "size": variable.size}
            for name, variable in snapshot.globals.items()
        ],
    }


def _footprint_json(instance: Instance) -> dict[str, Any] | None:
    if not (found := footprint_of(instance)):
        return None
    arrays = [vars(each) for each in ArrayMap(memory_of(instance)).uses(found)]
    return {"traced": found.is_traced, "arrays": arrays, "unaccounted": found.unaccounted}


def _origin_json(origin: Origin) -> dict[str, Any]:
    return asdict(origin) | {
        "operators": list(map(asdict, origin.operators)),
        "frames": list(map(asdict, origin.frames)),
        "line": origin.line and str(origin.line),
    }


def _step_json(step: RecordedStep) -> dict[str, Any]:
    described = {"kind": step.kind, "label": step.label}
    if not step.shape:
        return described | {"size": len(step.target)}
    names = {"name": step.symbol, "demangled_name": step.demangled_name}
    return described | names | shape_json(step.shape)


def print_steps(steps: Sequence[RecordedStep], times: Sequence[int] = ()) -> None:
    """With the nanoseconds of each, if they are known."""

    def work(step: RecordedStep) -> str:
        if not step.shape:
            return format_size(len(step.target))
        return "grid {}, block {}".format(*map(format_dimensions, step.shape[:2]))

    names = short_names([each.demangled_name for each in steps], 70)
    columns: dict[str, Sequence[object]] = {
        "  Step": [f"  {each.label}" for each in steps],
        **({"Time": list(map(format_time, times))} if times else {}),
        "Work": list(map(work, steps)),
        "Kernel": names,
    }
    output.print_table(tuple(columns), zip(*columns.values(), strict=True))


def _instance_json(instance: Instance, contents: bool) -> dict[str, Any]:
    described = {
        "id": instance.id,
        "grid": dimensions_json(instance.grid),
        "block": dimensions_json(instance.block),
        "shared_mem": instance.shared_mem,
        "launch_number": instance.launch_number,
        "device": instance.device,
        "in_graph": instance.in_graph,
        "occurrences": instance.occurrences,
        "program_time": instance.program_time,
        "origin": _origin_json(instance.origin),
        "steps": list(map(_step_json, instance.steps)),
        "trimmed": instance.is_trimmed,
        "trimmed_bytes": instance.trimmed_bytes,
        "state": _state(instance),
        "incomplete": instance.incomplete,
        "hazards": instance.hazards,
        "capture_mode": instance.capture_mode,
        "left_out_bytes": instance.left_out_bytes,
        "stored_bytes": _stored_bytes(instance),
        "prologue": instance.prologue_path,
        "epilogue": instance.epilogue_path,
    }
    if contents:
        described |= arguments_json(instance)
        described["non_finite"] = non_finite_of(instance)
        described["footprint"] = _footprint_json(instance)
        described["contents"] = snapshot_json(instance.epilogue or instance.prologue)
    return described


def kernel_json(kernel: Kernel, *, contents: bool) -> dict[str, Any]:
    return {
        "path": kernel.path,
        "name": kernel.name,
        "demangled_name": kernel.demangled_name,
        "vendor": kernel.vendor,
        "has_ir": kernel.has_ir,
        "has_ptx": kernel.has_ptx,
        "total_launches": kernel.total_launches,
        "source": vars(kernel.source) if kernel.source else None,
        "instances": [_instance_json(instance, contents) for instance in kernel.instances],
    }


def _print_overview(kernels: Sequence[Kernel]) -> None:
    def rows(kernel: Kernel, name: str) -> Iterator[tuple[object, ...]]:
        remarks = {remark for instance in kernel.instances for remark in _remarks(instance)}
        if rank := re.fullmatch(r"rank(\d+)", kernel.path.parent.name):
            remarks.add(f"rank {rank[1]}")
        yield (
            len(kernel.instances),
            kernel.total_launches,
            format_size(sum(map(_stored_bytes, kernel.instances))),
            "IR" if kernel.has_ir else "PTX" if kernel.has_ptx else "machine",
            name + "".join(f" ({remark})" for remark in sorted(remarks - {"complete"})),
        )
        if origins := list(
            dict.fromkeys(filter(None, (e.origin.brief() for e in kernel.instances)))
        ):
            others = f" (+{len(origins) - 1})" if len(origins) > 1 else ""
            yield None, None, None, None, f"  from {shorten(origins[0], width - 12)}{others}"

    width = max(shutil.get_terminal_size((130, 0)).columns - 39, 40)
    names = short_names([each.demangled_name for each in kernels], width)
    table = itertools.chain.from_iterable(map(rows, kernels, names))
    output.print_table(("Records", "Launches", "Stored", "Code", "Kernel"), table)
    output.print_line(
        f"{counted(len(kernels), 'kernel')}; -k REGEX shows the files and instances of some"
    )


def print_listing(kernels: Sequence[Kernel], *, in_detail: bool) -> None:
    if len(kernels) > _MOST_IN_DETAIL and not in_detail:
        _print_overview(kernels)
        return
    for kernel, name in zip(
        kernels, short_names([each.demangled_name for each in kernels]), strict=True
    ):
        has_origins = any(each.origin != Origin() for each in kernel.instances)
        output.print_line(name)
        output.print_line(f"  {kernel.path} ({_forms(kernel)})")
        output.print_table(
            (
                "  Id",
                "Launch",
                "Grid",
                "Block",
                "Shared",
                "Stored",
                "State",
                *(["From"] if has_origins else []),
            ),
            (
                (
                    f"  {instance.id}",
                    instance.launch_number,
                    format_dimensions(instance.grid),
                    format_dimensions(instance.block),
                    instance.shared_mem,
                    format_size(_stored_bytes(instance)),
                    ", ".join(_remarks(instance)),
                    *([instance.origin.brief()] if has_origins else []),
                )
                for instance in kernel.instances
            ),
        )


def _print_facts(facts: dict[str, object]) -> None:
    for name, value in facts.items():
        if value is not None:
            output.print_line(f"{name + ':':<12} {value}")


def print_snapshot(snapshot: Snapshot) -> None:
    kind, version = snapshot.layout
    _print_facts({"Snapshot": f"{snapshot.path} ({kind}, version {version})"})
    for index, argument in enumerate(snapshot.args):
        value = argument.hex(" ")
        if len(argument) in (1, 2, 4, 8):
            value = hex(int.from_bytes(argument, "little"))
        _print_facts({f"Argument {index}": f"{shorten(value)} ({format_size(len(argument))})"})
    own = [each for name, each in snapshot.globals.items() if not is_compilers_own(name)]
    _print_buffers([*snapshot.buffers, *own])


def _print_buffers(buffers: Sequence[Buffer]) -> None:
    output.print_table(
        ("Address", "Bytes", "Memory", "Tag or global", "Rule"),
        (
            (
                hex(each.address),
                each.size,
                each.memory_kind,
                source_name(each.name) if each.name else each.metadata.tag,
                each.metadata.describe(),
            )
            for each in buffers
        ),
    )


def _print_footprint(instance: Instance) -> None:
    if not (found := _footprint_json(instance)):
        return
    arrays = found["arrays"]
    output.print_line()
    output.print_table(
        ("Array", "Size", "Read" if found["traced"] else "Read at most", "Written"),
        (
            (each["name"], *(format_size(each[key]) for key in ("size", "read", "written")))
            for each in arrays[:_MOST_ARRAYS]
        ),
    )
    if more := len(arrays[_MOST_ARRAYS:]):
        output.print_line(f"and {more:,} more, which --format json lists")
    if found["unaccounted"]:
        output.print_line(f"More may be written in {', '.join(found['unaccounted'])}.")


def print_kernel(kernel: Kernel) -> None:
    _print_facts(
        {
            "Kernel": kernel.demangled_name,
            "Symbol": kernel.name,
            "Record": kernel.path,
            "Vendor": kernel.vendor or "unknown (recorded by LLNL's Mneme)",
            "Code": _forms(kernel),
            "Source": kernel.source,
            "Source copy": kernel.source.copy if kernel.source else None,
            "Launches": kernel.total_launches,
        }
    )
    for instance in kernel.instances:
        grid, block = map(format_dimensions, (instance.grid, instance.block))
        left_out = format_size(instance.left_out_bytes or 0)
        freed = len(memory_of(instance).table.context.freed) if instance.steps else 0
        output.print_line()
        _print_facts(
            {
                "Instance": instance.id,
                "Launch": instance.launch_number,
                "GPU": instance.device,
                "Within": "a CUDA graph" if instance.in_graph else None,
                **instance.origin.facts(),
                "Shape": f"grid {grid}, block {block}, {instance.shared_mem} shared bytes",
                "Time": instance.program_time and format_time(instance.program_time),
                "Capture": instance.capture_mode
                and f"{instance.capture_mode}, {left_out} left out",
                "Trimmed": format_size(instance.trimmed_bytes) if instance.is_trimmed else None,
                "Freed": f"{counted(freed, 'array')}, not compared" if freed else None,
                "No epilogue": instance.incomplete,
                "Kept since": non_finite_of(instance),
            }
        )
        for hazard in instance.hazards.values():
            _print_facts({"Hazard": hazard})
        if instance.steps:
            output.print_line()
            print_steps(instance.steps)
        print_arguments(instance)
        _print_footprint(instance)
        output.print_line()
        _print_buffers((instance.epilogue or instance.prologue).buffers)
    output.print_line()

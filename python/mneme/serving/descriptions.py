"""What a client is told of the recorded kernels."""

from collections.abc import Iterator, Sequence

from mneme._support.text import counted, format_dimensions, format_time
from mneme.binary.names import short_name, short_names
from mneme.records.model import Instance, Kernel, launch_of
from mneme.report.arguments import argument_tables


def kernel_lines(kernels: Sequence[Kernel]) -> Iterator[str]:
    names = short_names([each.demangled_name for each in kernels])
    for kernel, name in zip(kernels, names, strict=True):
        facts = [counted(len(kernel.instances), "instance")]
        if kernel.total_launches:
            facts.append(f"of {counted(kernel.total_launches, 'launch')}")
        if longest := max(each.program_time or 0 for each in kernel.instances):
            facts.append(f"that took up to {format_time(longest)}")
        yield f"{kernel.path.stem} {name}: {' '.join(facts)}"


def _launch_line(instance: Instance) -> str:
    grid, block = map(format_dimensions, (instance.grid, instance.block))
    shape = f"grid {grid}, block {block}, {instance.shared_mem} shared bytes"
    if instance.steps:
        shape = "; ".join(short_name(e.demangled_name or e.kind, 60) for e in instance.steps)
    return f"instance {instance.id}: {shape}"


def launch_lines(instances: Sequence[Instance]) -> Iterator[str]:
    """The signature, and each instance with those of its arguments that differ from the first's."""
    kernel, shown = instances[0].kernel, set[tuple[str, ...]]()
    vendor = launch_of(instances[0]).details.vendor
    yield f"{short_name(kernel.demangled_name, 300)}, for {vendor}"
    for instance in instances:
        yield _launch_line(instance)
        rows = [row for table in argument_tables(instance) for row in table.rows]
        yield from (f"  {row[0]} ({row[1]}): {row[2]}" for row in rows if row not in shown)
        shown = shown or {*rows}

"""Says which launches a replacement is for."""

import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from mneme._support.text import counted, format_dimensions, listed, shorten
from mneme.binary.elf import function_name
from mneme.binary.names import short_name
from mneme.replacement.model import Aligned, Apart, Case, Original, SameAs
from mneme.replacement.store import Replacement, open_replacement

HANDLE_IN_ARRAY = (
    "the handle of a texture or a surface lies in an array, where it cannot be checked"
)


def describe_shape(original: Original) -> str:
    grid, block, shared_mem = original.launch.shape
    text = f"grid {format_dimensions(grid)}, block {format_dimensions(block)}"
    if shared_mem:
        text += f", {shared_mem} bytes of shared memory"
    if any(original.cluster):
        text += f", clusters of {format_dimensions(original.cluster)}"
    return f"{text}, cooperative" if original.cooperative else text


def describe_alignments(pointers: Mapping[int, Sequence[str]]) -> Iterator[str]:
    """The names are by their alignments. Every pointer has an alignment of 1, so that is unsaid."""
    for size, names in pointers.items():
        if size > 1:
            yield f"{listed(names)} {'are' if names[1:] else 'is'} aligned to {size} bytes"


def _demands(original: Original) -> Iterator[str]:
    aligned: dict[int, list[str]] = {}
    for each in original.conditions:
        if isinstance(each, Aligned) and not each.remainder:
            aligned.setdefault(each.divisor, []).append(each.name)
        else:
            yield each.text
    yield from describe_alignments(aligned)


def _describe_chain(original: Original) -> str:
    free = {each.span for each in original.free}
    demands = [*original.assumptions]
    demands += [e.text for e in original.conditions if e.span in free and not isinstance(e, SameAs)]
    if original.dropped:
        demands.append(f"the program frees {counted(len(original.dropped), 'intermediate array')}")
    line = f"{original.kernel} as a chain of {counted(len(original.steps), 'step')}, the last with "
    line += describe_shape(original) + (" or smaller" if original.varying else "")
    return line + (f", where {shorten('; '.join(demands), 600)}" if demands else "")


def describe_saved(directory: Path) -> list[str]:
    """A line for each case, on the launches that it replaces. Raises InputError."""
    return list(_describe(open_replacement(directory).manifest.cases))


def _describe(cases: Iterable[Case]) -> Iterator[str]:
    for original in (each.original for each in cases):
        shape = describe_shape(original) + (" or smaller" if original.varying else "")
        name = short_name(function_name(original.kernel), 60)
        line = f"{name} with {shape}"
        if any(each.has_handle_in_array for each in original.textures):
            yield f"none of {name}, since {HANDLE_IN_ARRAY}"
            continue
        if original.steps:  # Most of its conditions only say that the steps are the recorded ones.
            yield _describe_chain(original)
            continue
        texts = dict.fromkeys([*original.assumptions, *_demands(original)])
        if demands := shorten("; ".join(texts), 600):
            line += f", where {demands}"
        limited = {
            span for e in original.conditions if not isinstance(e, Apart) for span in e.spans
        }
        if names := [each.name for each in original.free if each.span not in limited]:
            line += f"; {shorten(listed(names))} may have any value"
        yield line if original.is_guarded else f"{line}; but it must be saved again"


def saving_again(replacement: Replacement, records: Path | str) -> str:
    """The command that gives a replacement new conditions."""
    directory = str(replacement.directory)
    words = "-rdb", str(records), "--variant", directory, "--save", directory
    return f"mneme replay {shlex.join(words)}"

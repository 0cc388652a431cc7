"""Puts a launch's arguments and globals into tables."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from mneme._support.dtypes import DType
from mneme._support.text import format_size
from mneme.arguments.description import (
    Argument,
    ArrayInfo,
    describe_gemm,
    describe_globals,
    describe_textures,
    format_argument,
)
from mneme.arguments.memory import LaunchMemory
from mneme.arguments.value_range import value_range
from mneme.binary.names import short_name
from mneme.records.model import Instance, memory_of, sequence_of
from mneme.records.sequence import Steps

#: The table lists no more fields of one argument than this.
_MOST_FIELDS = 40
#: Of a structure of more bytes, only the size is shown.
_LONG = 256


class Table(NamedTuple):
    heading: str
    #: Each has a name, a type and a value.
    rows: list[tuple[str, ...]]
    #: A sentence to follow it, or nothing.
    remark: str = ""


def _array_phrases(memory: LaunchMemory, array: ArrayInfo) -> Iterator[str]:
    written, values = array.written_elements, value_range(memory, array)
    is_untyped = array.guessed and array.dtype is DType.U8
    size = f"{array.count:,} x {array.dtype}" + (" (guessed)" if array.guessed else "")
    yield from [f"view '{array.view}'"] if array.view else []
    yield format_size(array.size) if is_untyped else size
    yield from [f"shape {list(array.shape)}"] if array.shape else []
    if array.written:
        # An element at either end may have been written with the value that it had.
        is_all = len(written) >= array.count - array.count // 100
        yield "written" if is_all else f"written from [{written.start}] to [{written[-1]}]"
    if values.minimum is not None:
        ends = (values.minimum, values.maximum)
        texts = [f"{each:.4g}" if array.dtype.is_float else f"{each:,}" for each in ends]
        is_part = len(values.elements) < len(written or range(array.count))
        part = f" in the first {len(values.elements):,}" if is_part else ""
        is_constant = values.minimum == values.maximum
        yield (
            ("all " if len(values.elements) > 1 else "") + texts[0]
            if is_constant
            else " to ".join(texts)
        ) + part
    for count, name in ((values.nans, "NaN"), (values.infinities, "infinite")):
        yield from [f"{count:,} {name}"] if count else []


def _rows(memory: LaunchMemory, argument: Argument, indent: str = "") -> Iterator[tuple[str, ...]]:
    value = format_argument(argument)
    if argument.array and argument.index is None and argument.fields:
        value = format_size(argument.array.size) + (", written" if argument.array.written else "")
    elif argument.array:
        value = ", ".join(_array_phrases(memory, argument.array))
    elif isinstance(argument.value, bytes) and (argument.fields or argument.value[_LONG:]):
        value = format_size(len(argument.value))
    is_guess = argument.guessed and argument.dtype is not None
    yield (
        indent + argument.name,
        short_name(argument.type, 60) + (" (guessed)" if is_guess else ""),
        value,
    )
    for each in argument.fields[:_MOST_FIELDS]:
        yield from _rows(memory, each, "  ")
    if more := len(argument.fields[_MOST_FIELDS:]):
        yield "  ...", "", f"{more:,} more, which --format json lists"


def _table_of_call(sequence: Steps) -> Table:
    rows: list[tuple[str, ...]] = [
        (", ".join(each.names), each.dtype or "", f"shape {list(each.shape)}")
        for each in sequence.tensors
    ]
    rows += [(name, type(each).__name__, str(each)) for name, each in sequence.numbers.items()]
    return Table("Of the module", rows)


def argument_tables(instance: Instance) -> Iterator[Table]:
    """None of them is empty. Raises SnapshotError."""
    memory, sequence = memory_of(instance), sequence_of(instance)
    if sequence and sequence.tensors:  # The arguments of PyTorch's kernels would only hide them.
        yield _table_of_call(sequence)
        return
    arguments, gemm = instance.arguments, describe_gemm(memory)
    if gemm:  # Its many other pointers would only hide the three that matter.
        arguments = [replace(each, fields=[]) for each in arguments]
    product = f"It computes {memory.gemm.describe()}." if memory.gemm else ""
    tables = ("Argument", arguments), ("GEMM", gemm), ("Global", describe_globals(memory))
    for heading, own in tables:
        if rows := [row for each in own for row in _rows(memory, each)]:
            yield Table(heading, rows, product if own is gemm else "")
    if textures := describe_textures(memory):
        rows = [(each.name, each.type, next(_rows(memory, each))[-1]) for each in textures]
        yield Table("Texture or surface", rows)

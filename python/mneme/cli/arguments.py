"""How `inspect` shows a launch's arguments and globals."""

from typing import Any

from mneme.arguments.description import (
    Argument,
    ArrayInfo,
    describe_gemm,
    describe_globals,
    describe_textures,
)
from mneme.arguments.memory import LaunchMemory
from mneme.arguments.value_range import value_range
from mneme.cli import output
from mneme.errors import SnapshotError
from mneme.records.model import Instance, memory_of, sequence_of
from mneme.records.sequence import Steps
from mneme.report.arguments import argument_tables


def _array_json(memory: LaunchMemory, array: ArrayInfo) -> dict[str, Any]:
    values, written = value_range(memory, array), array.written_elements
    return vars(array) | {
        "address": hex(array.address),
        "count": array.count,
        "written_elements": [written.start, written.stop] if written else None,
        "values": vars(values) | {"elements": [values.elements.start, values.elements.stop]},
    }


def _argument_json(memory: LaunchMemory, argument: Argument) -> dict[str, Any]:
    value: object = argument.value
    if isinstance(value, bytes):
        value = value.hex()
    elif isinstance(value, int) and argument.dtype is None:
        value = hex(value)
    return vars(argument) | {
        "value": value,
        "array": argument.array and _array_json(memory, argument.array),
        "fields": [_argument_json(memory, each) for each in argument.fields],
    }


def _warn_of_damage(instance: Instance, error: SnapshotError) -> None:
    """The rest of a record can be shown without its stored bytes."""
    output.warn(f"the arguments of instance {instance.id} cannot be shown: {error}")


def _call_json(sequence: Steps | None) -> dict[str, Any]:
    if not (sequence and sequence.tensors):
        return {}
    tensors = [vars(each) | {"address": hex(each.address)} for each in sequence.tensors]
    return {"module": {"tensors": tensors, "numbers": sequence.numbers}}


def arguments_json(instance: Instance) -> dict[str, Any]:
    memory = memory_of(instance)
    try:
        gemm = [_argument_json(memory, each) for each in describe_gemm(memory)]
        return {
            "arguments": [_argument_json(memory, each) for each in instance.arguments],
            "globals": [_argument_json(memory, each) for each in describe_globals(memory)],
            "textures": [_argument_json(memory, each) for each in describe_textures(memory)],
        } | ({"gemm": gemm} if gemm else _call_json(sequence_of(instance)))
    except SnapshotError as error:
        _warn_of_damage(instance, error)
        return {"arguments": None, "globals": None, "textures": None}


def print_arguments(instance: Instance) -> None:
    try:
        for table in argument_tables(instance):
            output.print_line()
            output.print_table((table.heading, "Type", "Value"), table.rows)
            if table.remark:
                output.print_line(table.remark)
    except SnapshotError as error:
        _warn_of_damage(instance, error)

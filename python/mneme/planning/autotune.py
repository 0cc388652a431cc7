"""Reads the configurations of a Triton kernel's `@triton.autotune`."""

from pathlib import Path

from mneme.building.builder import Builder
from mneme.building.tools import CompileError
from mneme.building.triton_job import Failed, ListConfigs
from mneme.building.variant_file import VariantFile
from mneme.errors import MachineError
from mneme.planning.python_source import PythonSource, only_configs


def autotune_configs(
    builder: Builder, file: VariantFile, source: PythonSource
) -> list[dict[str, str]]:
    """The constants and options of each, as Python text. Raises CompileError and MachineError."""
    if not (part := only_configs(source)):
        return []
    path, name = Path(file.path).absolute(), f"{file.path}:{source.name}"
    job = ListConfigs(
        str(path), source.text, part, [str(path.parent), *file.import_path], source.name
    )
    answer: list[dict[str, str]] | Failed = builder.triton.ask(name, job)
    if not isinstance(answer, Failed):
        return answer
    if answer.lacks_triton:
        raise MachineError(answer.message)
    raise CompileError(f"the configurations of {name} cannot be read", answer.log)

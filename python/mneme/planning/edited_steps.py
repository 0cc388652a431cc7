"""Plans a variant that edits a sequence's kernels one by one, as a rebuilt program does."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from mneme._support.text import encode
from mneme.binary.elf import unqualified_name
from mneme.building.builder import Build, Target
from mneme.building.variant_file import VariantFile
from mneme.errors import MissingKernelError, UnfitError
from mneme.model.config import Config
from mneme.model.finding import Note
from mneme.model.schedule import Code, EditedSteps, Schedule
from mneme.planning.declared import declared_parameters
from mneme.planning.plan import Context, Plan
from mneme.records.sequence import RecordedStep


def _may_have(file: VariantFile, symbol: str) -> bool:
    """It spares a source a build for each of a library's kernels."""
    texts = file.contents, *(text for _, text in file.headers)
    is_named = any(encode(unqualified_name(symbol)) in each for each in texts)
    return is_named or not file.is_source or bool(file.database)


def _has_parameters_of(step: RecordedStep, build: Build, file: VariantFile) -> bool:
    """Otherwise it only has the step's name, and is meant for the whole sequence."""
    assert step.details
    own = declared_parameters(build, file, step.details.hidden_parameters) or []
    recorded = [each.name for each in step.signature.parameters]
    return all(recorded) and recorded == [each.name for each in own]


def plan_edited_steps(
    context: Context, file: VariantFile, build: Callable[[VariantFile, Target], Build]
) -> Plan | None:
    """None if the variant stands for the whole sequence. Raises as `Planner.plan` does."""
    sequence, builds = context.launch.sequence, dict[str, Build]()
    if not sequence or file.kernel or file.args is not None:
        return None
    steps = {each.symbol: each for each in sequence.launches}
    for step in (each for each in steps.values() if _may_have(file, each.symbol)):
        target = replace(context.target, kernel=step.symbol, recorded_code=step.code)
        with suppress(MissingKernelError):
            builds[step.symbol] = build(replace(file, needs_namesake=True), target)
    if file.needs_namesake and not builds:
        raise MissingKernelError(f"{file.path} has none of the kernels of {sequence.name}")
    is_fused = not any(_has_parameters_of(steps[name], own, file) for name, own in builds.items())
    if len(builds) < 2 and is_fused and not file.needs_namesake:
        return None
    if context.config != Config():
        raise UnfitError(
            f"{file.path} edits the sequence's kernels one by one, so it takes no grid, block or "
            f"limits; to fuse them, name the fused kernel as {file.path}:NAME"
        )
    codes = {name: Code(each.path, each.symbol, each.invoker) for name, each in builds.items()}
    edit = EditedSteps(tuple(codes.get(each.symbol) for each in sequence.all))
    note = Note.EDITED_STEPS(kernels=list(dict.fromkeys(map(unqualified_name, builds))))
    log = "".join(dict.fromkeys(each.log for each in builds.values()))
    return Plan(Schedule.of(edit, context.launch.shape), log, remarks=(note,))

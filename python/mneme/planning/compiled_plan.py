"""Plans the trial of a variant that is, or becomes, one compiled kernel."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from mneme.binary.elf import has_lambda, unqualified_name
from mneme.binary.signature.triton import HIDDEN_PARAMETERS
from mneme.building.builder import Build, Target
from mneme.building.ptx import Rewrite
from mneme.building.variant_file import VariantFile, as_utf8
from mneme.errors import UnfitError
from mneme.model.config import Config, options_needing_ptx, ptx_settings
from mneme.model.finding import Finding, Hint, Note
from mneme.model.operands import Constant, Converted, Operand, Part
from mneme.model.schedule import Code, Schedule
from mneme.planning.declared import declared_parameters, machine_code_of
from mneme.planning.expressions import Names, constants_of, macros_of
from mneme.planning.matching import Match, match, operands_for
from mneme.planning.plan import Context, Plan, as_fallback, hints_on_maps, remarks_on_match
from mneme.planning.scalars import Scalars
from mneme.planning.values import Declared, Value, null
from mneme.records.launch import RecordedLaunch
from mneme.records.shape import Shape
from mneme.replacement.formula import AS_LAUNCHED


def _fixed_value(operand: Operand, steady: Mapping[Operand, bytes]) -> bytes | None:
    if isinstance(operand, Converted):
        number = _fixed_value(operand.number, steady)
        return number and operand.convert(np.frombuffer(number, np.uint8)).tobytes()
    return operand.data if isinstance(operand, Constant) else steady.get(operand)


def with_settings(
    target: Target,
    config: Config,
    shape: Shape,
    scalars: Callable[[], Scalars],
    operands: Sequence[Operand] | None = None,
) -> Target:
    """With what the configuration asks of the PTX."""
    bounded = config.launch_bounds or config.max_threads or config.min_blocks
    constants = scalars().steady if config.specialize else None
    if constants is not None and operands is not None:
        steady: dict[Operand, bytes] = {
            Part(at, 0, len(value)): value for at, value in constants.items()
        }
        values = (_fixed_value(each, steady) for each in operands)
        constants = {at: value for at, value in enumerate(values) if value}
    rewrite = Rewrite(
        max_threads=config.max_threads or shape.threads if bounded else None,
        min_blocks=config.min_blocks,
        max_registers=config.max_registers,
        constants=constants,
        dimensions=(shape.grid, shape.block) if config.specialize_dims else None,
    )
    return replace(target, rewrite=rewrite, level=config.opt_level)


def _shared_memory_by_triton(file: VariantFile) -> int | None:
    """Triton's cache has it beside each cubin and each PTX file."""
    with suppress(OSError, KeyError, TypeError, ValueError):
        metadata = json.loads(Path(file.path).with_suffix(".json").read_bytes())
        return int(metadata["shared"]) if "num_warps" in metadata and not file.is_source else None
    return None


def _is_older(path: Path, launch: RecordedLaunch) -> bool:
    with suppress(OSError):
        return path.stat().st_mtime_ns <= launch.prologue.stat().st_mtime_ns
    return False


def _has_contents(path: Path | None, contents: bytes) -> bool:
    with suppress(OSError):
        return bool(path and path.is_file() and as_utf8(path.read_bytes()) == contents)
    return False


def _other_options(file: VariantFile, launch: RecordedLaunch, symbol: str) -> Iterator[Finding]:
    """Says why a source that nobody has edited may not give the recorded result.

    `symbol` is that of the variant's kernel.
    """
    if not file.is_source or file.defines or not all(_is_older(p, launch) for p, _ in file.headers):
        return
    source = launch.source_file
    recorded = launch.source_copy or (source if source and _is_older(source, launch) else None)
    if any(_has_contents(recorded, text) for text in (file.contents, *dict(file.headers).values())):
        if _has_contents(recorded, file.contents) or _is_older(Path(file.path), launch):
            yield Hint.OTHER_COMPILER_OPTIONS(is_certain=True)
    elif symbol == launch.kernel_name and file.is_on_disk and _is_older(Path(file.path), launch):
        yield Hint.OTHER_COMPILER_OPTIONS(is_certain=False)


class CompiledPlanner:
    """Its methods raise as `Planner.plan` does."""

    def __init__(
        self,
        context: Context,
        file: VariantFile,
        build: Build,
        build_source: Callable[[str], Build],
        scalars: Callable[[], Scalars],
    ) -> None:
        """`build_source` builds another file, as if it were the variant."""
        self._context, self._file, self._launch = context, file, context.launch
        self._build_source, self._scalars = build_source, scalars
        self._build = build
        self._parameters = declared_parameters(build, file, self._launch.details.hidden_parameters)
        self._shared_mem = _shared_memory_by_triton(file)

    def _with_debug_info(self) -> Build | None:
        """A program cannot be built again, but the source that its line table names can."""
        from mneme.planning.captures import files_with_lambdas

        builds = [self._build]
        if not self._file.is_source:
            builds = list(map(self._build_source, files_with_lambdas(self._build)[:1]))
        return next((each.with_debug_info() for each in builds if each.with_debug_info), None)

    def _for_lambda(self, parameters: list[Declared]) -> Plan:
        from mneme.planning.captures import match_captures

        file, recorded = self._file, self._context.recorded
        captures = match_captures(
            self._launch,
            self._build,
            (recorded.sizes, [each.size for each in parameters]),
            self._with_debug_info,
            is_fresh=file.is_on_disk if file.is_source else None,
        )
        plan = self._plan(captures.operands) if captures.operands else self._matched(parameters)
        return plan.with_remarks(*captures.remarks)

    def _match(self, parameters: list[Declared]) -> Match:
        args, recorded = self._file.args, self._context.recorded
        try:
            return match(parameters, args, recorded, partial(macros_of, self._file))
        except UnfitError:
            if self._shared_mem is None:
                raise
        found = match(
            parameters[: -len(HIDDEN_PARAMETERS)], args, recorded, partial(macros_of, self._file)
        )
        return Match([*found.values, *map(null, HIDDEN_PARAMETERS)])

    def _matched(self, parameters: list[Declared]) -> Plan:
        found, arguments = self._match(parameters), self._context.recorded.arguments

        def plan_with(values: list[Value], *, converts: bool) -> Plan:
            raw = tuple(each.operand for each in values)
            operands = operands_for(parameters, values) if converts else raw
            is_same = operands == tuple(each.operand for each in arguments)
            return self._plan(None if is_same else operands, parameters, values)

        plan = plan_with(found.values, converts=found.is_by_name or self._file.args is not None)
        fallback = None
        if found.by_position:
            fallback = as_fallback(plan_with(found.by_position, converts=False), found)
        return replace(plan, fallback=fallback).with_remarks(*remarks_on_match(found))

    def _likely_causes(self) -> Iterator[Finding]:
        """With the program's own command, the options are right and the edit is in a header."""
        has_own_options = any(each.code is Note.OWN_COMMAND for each in self._build.notes)
        is_plain = self._context.config == Config() and self._file.args is None
        if is_plain and not has_own_options and not self._launch.sequence:
            kernel = self._build.kernel or self._build.symbol
            yield from _other_options(self._file, self._launch, kernel)

    def _clusters_for(self, shape: Shape) -> int | None:
        """Another kernel than the recorded one does without clusters that its grid does not fit."""
        launch = self._launch
        is_edit = unqualified_name(self._build.symbol) == unqualified_name(launch.kernel_name)
        sizes = zip(shape.grid, launch.details.cluster, strict=True)
        return 1 if not is_edit and any(grid % (own or 1) for grid, own in sizes) else None

    def _plan(
        self,
        operands: tuple[Operand, ...] | None,
        parameters: Sequence[Declared] = (),
        values: Sequence[Value] = (),
    ) -> Plan:
        context, file, build = self._context, self._file, self._build
        config, notes = context.config, build.notes

        def names() -> Names:
            return {**constants_of(file), **context.scalars(parameters, values), **file.defines}

        required = machine_code_of(build.path).required_block(build.symbol)
        grid, block, shared_mem = AS_LAUNCHED[:3], AS_LAUNCHED[3:6], AS_LAUNCHED[6]
        usual = *grid, *(required or block), self._shared_mem or shared_mem
        shape, formulas = context.shape_for(usual, names)
        if required and shape.block == required != self._launch.shape.block:
            notes += (Note.REQUIRED_BLOCK(block=required),)
        if ptx_settings(config):
            if not build.reassemble:
                raise UnfitError(
                    f"{options_needing_ptx(config)} cannot apply, since {file.path} has no PTX; "
                    "build it with PTX, or give its source as the --variant"
                )
            settings = with_settings(context.target, config, shape, self._scalars, operands)
            build = build.reassemble(settings)
        code = Code(build.path, build.symbol, build.invoker, self._clusters_for(shape))
        notes += tuple(hints_on_maps(values, context.recorded))
        takers = {value.operand: each for each, value in zip(parameters, values, strict=True)}
        whole = enumerate(each.operand for each in context.recorded.arguments if takers)
        return Plan(
            Schedule.of(code, shape, operands, formulas),
            build.log,
            build.spills,
            notes,
            likely_causes=self._likely_causes,
            parameters={at: takers[operand] for at, operand in whole if operand in takers},
            names=names,
            places={each.name: value.name for each, value in zip(parameters, values, strict=True)},
            times=build.times,
        )

    def plan(self) -> Plan:
        if self._parameters is None and self._file.args is not None:
            raise UnfitError(f"--args: the parameters of {self._file.path} cannot be read")
        if self._parameters is None and self._launch.sequence:
            raise UnfitError(f"the parameters of {self._file.path} cannot be read")
        if self._parameters is None:  # The worker checks their sizes.
            return self._plan(None)
        is_lambda = has_lambda(self._build.symbol) and has_lambda(self._launch.name)
        if is_lambda and self._file.args is None and not self._build.invoker:
            return self._for_lambda(self._parameters)
        return self._matched(self._parameters)

"""Makes a replacement out of verified candidates."""

import hashlib
import math
import statistics
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from mneme._support.files import read_file
from mneme.arguments.memory import LaunchMemory
from mneme.binary.elf import is_compilers_own, is_constant_of_compiler, source_name
from mneme.binary.names import short_name
from mneme.building.launchers import device_variables
from mneme.building.tools import CompileError
from mneme.devices.vendors import VENDORS
from mneme.errors import InputError, UnfitError
from mneme.judge.session import Session
from mneme.judge.trials import Judged, run_plan
from mneme.model.config import Config
from mneme.model.messages import Globals
from mneme.model.operands import AddressOf, Part
from mneme.model.schedule import Code, EditedSteps, Function, Step
from mneme.model.timing import Timing
from mneme.planning.saved import chain_of, digest_of, pieces_of
from mneme.records.details import HostDetails
from mneme.records.model import Instance
from mneme.replacement import model
from mneme.replacement.rules import places_for_addresses, rules_of
from mneme.replacement.store import write_replacement
from mneme.replacement.variables import link
from mneme.rules.policy import ComparePolicy


@dataclass(frozen=True)
class Draft:
    """One instance's part of a replacement."""

    case: model.Case
    #: The case's code, if it has any.
    image: bytes
    policy: ComparePolicy


def _variables(step: Step, found: Globals, memory: LaunchMemory) -> list[model.SharedVariable]:
    """Raises InputError."""
    for symbol in found.edited:
        if not is_constant_of_compiler(symbol):
            raise InputError(
                f"it has another initialiser of the global {source_name(symbol)}, and a "
                "replacement must see the program's value; give its own another name"
            )
    # The placeholders of NVIDIA's headers are empty structures, of one byte.
    shared = {
        name: model.SharedVariable(name, size, symbol)
        for symbol, (name, size) in found.shared.items()
        if not is_constant_of_compiler(symbol) and not (size == 1 and is_compilers_own(symbol))
    }
    for each in step.operands or ():
        if isinstance(each, AddressOf) and (name := memory.table.names.get(each.row)):
            shared.setdefault(name, model.SharedVariable(name, memory.table[each.row].size))
    return list(shared.values())


def _has_state(found: Globals) -> bool:
    own = (s for s in found.scratch if not is_compilers_own(s) and not is_constant_of_compiler(s))
    return found.remembers or any(own)


def _check_copies(step: Step, variables: list[model.SharedVariable], memory: LaunchMemory) -> None:
    """A host kernel works on copies of the globals, to which the program's pointers do not lead."""
    rows = {each.row for each in memory.arrays.pointers}
    rows |= {each.row for each in step.operands or () if isinstance(each, AddressOf)}
    copied = {each.name for each in variables if each.symbol}
    for row in sorted(row for row in rows if memory.table.names.get(row) in copied):
        if any(map(memory.written, memory.arrays.in_row(row))):
            raise InputError(
                f"it writes the global {source_name(memory.table.names[row])}, which it can also "
                "reach through a pointer, and a host kernel's replacement works on a copy of that"
            )


def _evidence(judged: Judged, instance: Instance) -> model.Evidence:
    variant, config = judged.request.variant, judged.request.config
    result, usual = judged.result, vars(Config())
    speedup = result.speedup
    return model.Evidence(
        str(instance.kernel.path),
        instance.id,
        result.device,
        result.checks,
        variant.name if variant else None,
        {name: str(value) for name, value in vars(config).items() if value != usual[name]}
        | {f"-D{name}": str(value) for name, value in (variant.defines if variant else {}).items()},
        *((speedup.ratio, speedup.low, speedup.high) if speedup else ()),
    )


def _draft(session: Session, instance: Instance, judged: Judged) -> Draft:
    assert judged.result.verified
    assert judged.plan
    assert judged.globals
    launch, recorded = session.launch, session.planner.recorded
    step, memory, vendor = judged.plan.schedule.step, recorded.memory, launch.details.vendor
    if isinstance(step.code, Function):
        raise InputError("it is a Python function, which cannot run inside another program")
    if isinstance(step.code, EditedSteps):
        raise InputError(
            "it edits the sequence's kernels one by one; record and save each of those"
        )
    if launch.sequence and not VENDORS[vendor].can_hold_launches:
        raise InputError(
            f"a {vendor} program reads its memory without any call, so its launches cannot be held "
            "back until a chain is whole"
        )
    if not session.planner.launch.code:
        raise InputError("a record of LLNL's Mneme has no machine code to know the kernel by")
    if launch.is_rebuilt or not launch.code:
        raise InputError(
            "the record is from another architecture than this GPU; record the program on the GPU "
            "that is to run the replacement"
        )
    variables, image, code = _variables(step, judged.globals, memory), b"", None
    if isinstance(step.code, Code):
        image = read_file(step.code.path)
        link(image, variables, vendor)
        digest = hashlib.sha256(image).hexdigest()
        has_state, clusters = _has_state(judged.globals), step.code.clusters
        if step.is_launcher and device_variables(step.code.path, launch.details.architecture):
            has_state = True
        if (clusters or 0, 1, 1) == tuple(each or 1 for each in launch.details.cluster):
            clusters = None  # It keeps the original's.
        names = step.code.symbol, step.code.invoker
        code = model.StoredCode(digest, *names, has_state, step.is_launcher, clusters)
    if vendor == HostDetails.vendor:
        _check_copies(step, variables, memory)
    if not (admission := judged.admission):
        raise InputError("its checks could not run")
    if admission.obstacle:
        raise InputError(admission.obstacle)
    arguments, table, twins = None, memory.table, admission.twins
    if step.operands is not None:
        operands = (twins.get(e, e) if isinstance(e, Part) else e for e in step.operands)
        arguments = tuple(
            tuple(pieces_of(each, table.arguments, launch.shape, table.names)) for each in operands
        )
    times = judged.result.baseline_time if launch.sequence else []
    premises = judged.plan.premises
    original = model.Original(
        vendor,
        launch.details.architecture,
        launch.name,
        digest_of(launch),
        model.Launch(*launch.shape),
        tuple(recorded.sizes),
        admission.conditions,
        launch.details.cluster,
        launch.details.is_cooperative,
        is_guarded=True,
        free=admission.free,
        watched=admission.watched,
        textures=admission.textures,
        varying=admission.varying,
        assumptions=tuple(each.text for each in premises.promises),
        steps=chain_of(launch),
        dropped=admission.dropped,
        nanoseconds=statistics.median_low(times or [0]),
    )
    evidence = (_evidence(judged, instance),)
    case = model.Case(
        original,
        model.Launch(*step.shape),
        code,
        arguments,
        tuple(variables),
        evidence,
        formulas=step.formulas,
        premises=premises.conditions,
    )
    policy = session.record.policy
    return Draft(case, image, policy.with_places(places_for_addresses(policy, memory)))


def _general_build(session: Session, judged: Judged) -> Judged | None:
    """For the sizes that a verified Triton kernel was not compiled for, if it is right there."""
    assert judged.plan
    with suppress(CompileError, UnfitError):
        if judged.plan.general:
            found = run_plan(
                session, replace(judged.request, timing=Timing(1)), judged.plan.general()
            )
            is_wider = found.result.verified and found.result.domain != judged.result.domain
            return found if is_wider else None
    return None


def _size_of(case: model.Case) -> tuple[int, int]:
    """A launch takes the first case that it fits, which is best the one recorded nearest to it."""
    original = case.original
    bounds = (each for each in original.conditions if isinstance(each, model.Between))
    threads = math.prod((*original.launch.grid, *original.launch.block))
    return threads, sum(each.most for each in bounds)


def why_too_slow(speedup: float) -> str:
    return (
        f"it takes {1 / speedup:.2f} times as long as the original; to save it all the same, add "
        "--save-slower"
    )


class Drafts:
    """Gathers the parts of one replacement. Any thread may add to it."""

    def __init__(self, *, takes_slower: bool = True) -> None:
        self._takes_slower = takes_slower
        self.all: list[Draft] = []
        #: Why a candidate that was added cannot replace its kernel. Empty if all can.
        self.refusal = ""

    def add(self, session: Session, instance: Instance, judged: Judged) -> None:
        """For the candidate that the session has just verified."""
        speedup = judged.result.speedup
        try:
            draft = _draft(session, instance, judged)  # No option would lift its refusals.
            if speedup and speedup.verdict == "slower" and not self._takes_slower:
                raise InputError(f"on instance {instance.id}, {why_too_slow(speedup.ratio)}")
            self.all.append(draft)
            if general := _general_build(session, judged):
                self.all.append(_draft(session, instance, general))
        except InputError as error:
            variant = judged.request.variant
            what = variant.name if variant else "the candidate"
            self.refusal = (
                f"{what} cannot replace {short_name(instance.kernel.demangled_name)}: {error}"
            )

    def _rules_of(self, case: model.Case) -> model.Rules:
        """All cases of a kernel get the same."""
        own = [e.policy for e in self.all if e.case.original.kernel == case.original.kernel]
        return rules_of(replace(own[0], places=tuple(e for each in own for e in each.places)))

    def write(self, directory: Path) -> None:
        """There must be a draft or a refusal. Raises InputError and OSError."""
        if self.refusal:
            raise InputError(self.refusal)
        alike: list[tuple[model.Case, list[model.Evidence]]] = []
        for each in self.all:
            bare = msgspec.structs.replace(each.case, evidence=())
            if not (known := [evidence for case, evidence in alike if case == bare]):
                alike.append((bare, [*each.case.evidence]))
            else:
                known[0] += each.case.evidence
        cases = [
            msgspec.structs.replace(case, evidence=tuple(own), rules=self._rules_of(case))
            for case, own in sorted(alike, key=lambda each: _size_of(each[0]))
        ]
        code = {each.case.code.sha256: each.image for each in self.all if each.case.code}
        write_replacement(directory, cases, code)

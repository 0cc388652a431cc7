"""Makes a replacement out of verified candidates."""

import hashlib
import struct
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from mneme._support.files import read_file
from mneme.arguments.memory import LaunchMemory
from mneme.binary.elf import MachineCode, is_compilers_own, is_constant_of_compiler, source_name
from mneme.binary.names import short_name
from mneme.errors import InputError
from mneme.judge.saving.conditions import guard_of
from mneme.judge.session import Judged, Session
from mneme.model.config import Config
from mneme.model.messages import Code, Function, Globals
from mneme.model.operands import AddressOf
from mneme.model.variant import Variant
from mneme.planning.plan import Plan
from mneme.planning.saved import pieces_of
from mneme.records.details import HostDetails
from mneme.records.launch import RecordedLaunch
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


def _attribute(launch: RecordedLaunch, name: str, words: int) -> tuple[int, ...]:
    value = bytes.fromhex(launch.details.attributes.get(f"CU_LAUNCH_ATTRIBUTE_{name}", ""))
    return struct.unpack_from(f"<{words}I", value.ljust(4 * words, b"\0"))


def _variables(plan: Plan, found: Globals, memory: LaunchMemory) -> list[model.SharedVariable]:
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
    for each in plan.operands or ():
        if isinstance(each, AddressOf) and (name := memory.table.names.get(each.row)):
            shared.setdefault(name, model.SharedVariable(name, memory.table[each.row].size))
    return list(shared.values())


def _has_state(found: Globals) -> bool:
    own = (s for s in found.scratch if not is_compilers_own(s) and not is_constant_of_compiler(s))
    return found.remembers or any(own)


def _check_copies(plan: Plan, variables: list[model.SharedVariable], memory: LaunchMemory) -> None:
    """A host kernel works on copies of the globals, to which the program's pointers do not lead."""
    rows = {each.row for each in memory.arrays.pointers}
    rows |= {each.row for each in plan.operands or () if isinstance(each, AddressOf)}
    copied = {each.name for each in variables if each.symbol}
    for row in sorted(row for row in rows if memory.table.names.get(row) in copied):
        if any(map(memory.written, memory.arrays.in_row(row))):
            raise InputError(
                f"it writes the global {source_name(memory.table.names[row])}, which it can also "
                "reach through a pointer, and a host kernel's replacement works on a copy of that"
            )


def _evidence(
    judged: Judged, instance: Instance, variant: Variant | None, config: Config
) -> model.Evidence:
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


def _draft(session: Session, instance: Instance, variant: Variant | None, config: Config) -> Draft:
    judged, launch, recorded = session.last, session.record.launch, session.candidates.recorded
    assert judged
    assert judged.result.verified
    plan, memory, vendor = judged.plan, recorded.memory, launch.details.vendor
    if isinstance(plan.code, Function):
        raise InputError("it is a Python function, which cannot run inside another program")
    if not session.candidates.launch.code:
        raise InputError("a record of LLNL's Mneme has no machine code to know the kernel by")
    if launch.rebuilt or not launch.code:
        raise InputError(
            "the record is from another architecture than this GPU; record the program on the GPU "
            "that is to run the replacement"
        )
    x, y, z = _attribute(launch, "CLUSTER_DIMENSION", 3)
    if plan.code and plan.code.clusters not in (None, max(x * y * z, 1)):
        raise InputError("it has other clusters than the recorded launch; keep num_ctas")
    variables, image, code = _variables(plan, judged.globals, memory), b"", None
    if isinstance(plan.code, Code):
        image = read_file(plan.code.path)
        link(image, variables, vendor)
        digest = hashlib.sha256(image).hexdigest()
        code = model.StoredCode(
            digest, plan.code.symbol, plan.code.invoker, _has_state(judged.globals)
        )
    if vendor == HostDetails.vendor:
        _check_copies(plan, variables, memory)
    arguments = None
    if plan.operands is not None:
        table = memory.table
        arguments = tuple(
            tuple(pieces_of(each, table.arguments, table.names)) for each in plan.operands
        )
    specialised = session.candidates.scalars.steady if config.specialize else ()
    recorded_code = MachineCode(read_file(launch.code))
    constants = {each.symbol for each in recorded_code.all_variables if each.is_constant}
    guard = guard_of(session, judged, specialised, constants)
    original = model.Original(
        vendor,
        launch.details.architecture,
        launch.kernel_name,
        recorded_code.digest_of_code(launch.kernel_name),
        model.Launch(*launch.shape),
        tuple(recorded.sizes),
        guard.conditions,
        (x, y, z) if x * y * z > 1 else (0, 0, 0),
        bool(*_attribute(launch, "COOPERATIVE", 1)),
        is_guarded=True,
        free=guard.free,
        watched=guard.watched,
    )
    evidence = (_evidence(judged, instance, variant, config),)
    case = model.Case(
        original, model.Launch(*plan.shape), code, arguments, tuple(variables), evidence
    )
    policy = session.record.policy
    return Draft(case, image, policy.with_places(places_for_addresses(policy, memory)))


class Drafts:
    """Gathers the parts of one replacement. Any thread may add to it."""

    def __init__(self) -> None:
        self.all: list[Draft] = []
        #: Why a candidate that was added cannot replace its kernel. Empty if all can.
        self.refusal = ""

    def add(
        self, session: Session, instance: Instance, variant: Variant | None, config: Config
    ) -> None:
        """For the candidate that the session has just verified."""
        try:
            self.all.append(_draft(session, instance, variant, config))
        except InputError as error:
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
            for case, own in alike
        ]
        code = {each.case.code.sha256: each.image for each in self.all if each.case.code}
        write_replacement(directory, cases, code)

"""Finds a variant that keeps its answer from one launch to the next."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from mneme.arguments import tensor_maps
from mneme.devices.interface import Device, Launcher, read_from
from mneme.model.finding import Check, Failure, StoppedError, TrialError
from mneme.model.problem import Problem
from mneme.worker.function import FunctionProgram
from mneme.worker.memory.state import ReplayState
from mneme.worker.memory.variables import OwnVariable
from mneme.worker.runnable import PRIVATE_POISONS, Runnable

#: Of more variables, those that changed most are tried.
_MOST_VARIABLES = 16
#: If more bytes of a variable changed, only their middle half is damaged. A key or a flag beside
#: the answer so stays valid. For the same reason, the variables are damaged one at a time.
_FEW_BYTES = 64
_POISON_BYTES = [each % 256 for each in PRIVATE_POISONS]


def _workspaces(launcher: Launcher, device: Device) -> Iterator[OwnVariable]:
    """Zeros, poison and tensor maps are no answer, and so count as what it started with."""
    for start, stop in [] if launcher.kept is None else launcher.kept.tolist():
        now = read_from(device, start, stop - start)
        maps = now.reshape(-1, tensor_maps.SIZE) if now.size % tensor_maps.SIZE == 0 else [now]
        if not all(tensor_maps.decode_map(e.tobytes(), 2**62, is_declared=False) for e in maps):
            yield OwnVariable("its workspace", start, now * np.isin(now, _POISON_BYTES))


def _variable_relied_on(
    candidate: Runnable, own: Sequence[OwnVariable], state: ReplayState, device: Device
) -> str | None:
    """The variable of its own in which the candidate remembers its answer, if there is one.

    Other inputs expose a remembered answer, but not every input can be changed. So what the
    candidate remembers is damaged instead, and put back afterwards. Raises TrialError.
    """
    kept = [read_from(device, each.address, each.initial.size) for each in own]
    changes = [np.flatnonzero(now != each.initial) for each, now in zip(own, kept, strict=True)]
    for number in sorted(range(len(own)), key=lambda at: -changes[at].size)[:_MOST_VARIABLES]:
        if not (changed := changes[number]).size:
            break
        margin = changed.size // 4 if changed.size > _FEW_BYTES else 0
        damaged = kept[number].copy()
        damaged[changed[margin : changed.size - margin]] ^= 1
        device.write(own[number].address, damaged)
        is_unharmed = False
        with suppress(StoppedError):
            candidate.launch(0, Problem(Check.INPUTS, name=f"with variable {number} damaged"))
            is_unharmed = state.verify().passed
        for each, values in zip(own, kept, strict=True):
            device.write(each.address, values)
        if not is_unharmed:
            return own[number].name
    return None


def refuse_remembered(candidate: Runnable, state: ReplayState, device: Device) -> None:
    """Raises TrialError."""
    name, is_certain = None, True
    if isinstance(candidate.program, FunctionProgram):
        name, is_certain = candidate.program.remembered, False
    elif isinstance(candidate.program, Launcher):
        own = list(_workspaces(candidate.program, device))
        name = _variable_relied_on(candidate, own, state, device)
    elif candidate.variables and candidate.variables.remembers:
        name = _variable_relied_on(candidate, candidate.variables.own(), state, device)
    if name:
        raise TrialError(Failure.REMEMBERS(Check.INPUTS, name=name, is_certain=is_certain))

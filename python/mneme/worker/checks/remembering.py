"""Whether a variant's result depends on what its earlier launches left in its own variables.

Other inputs expose a remembered answer. Integers cannot be changed, though, since they may be
indices. For a kernel that reads them, what the variant remembers is changed instead.
"""

import numpy as np

from mneme.devices.interface import Device, read_from
from mneme.model.checks import Check
from mneme.worker.launcher import Launcher
from mneme.worker.memory.alterations import Setup
from mneme.worker.memory.state import ReplayState

#: Of more variables, those that changed most are tried.
_MOST_VARIABLES = 16
#: If more bytes of a variable changed, only their middle half is damaged. A key or a flag beside
#: the answer so stays valid. For the same reason, the variables are damaged one at a time.
_FEW_BYTES = 64

_DAMAGED = Setup(Check.INPUTS)


def variable_relied_on(candidate: Launcher, state: ReplayState, device: Device) -> str | None:
    """The name of such a variable. They all keep their values. Raises TrialError."""
    own = candidate.variables.own() if candidate.variables else []
    kept = [read_from(device, each.address, each.initial.size) for each in own]
    changes = [np.flatnonzero(now != each.initial) for each, now in zip(own, kept, strict=True)]
    for number in sorted(range(len(own)), key=lambda at: -changes[at].size)[:_MOST_VARIABLES]:
        if not (changed := changes[number]).size:
            break
        margin = changed.size // 4 if changed.size > _FEW_BYTES else 0
        damaged = kept[number].copy()
        damaged[changed[margin : changed.size - margin]] ^= 1
        device.write(own[number].address, damaged)
        candidate.launch(0, _DAMAGED)
        passed = state.verify().passed
        for each, values in zip(own, kept, strict=True):
            device.write(each.address, values)
        if not passed:
            return own[number].name
    return None

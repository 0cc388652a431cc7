"""Sampling through Optuna: its TPE, and studies that several machines share.

A machine *claims* a point by adding a running trial for it. The storage numbers the trials, so all
machines agree on which claim of a point came first, and the others withdraw.
"""

import os
import socket
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from mneme.tune.space import Space
from mneme.tune.storage import open_study, storage_error

# isort: split
import optuna
from optuna.trial import FrozenTrial, TrialState

#: TPE often suggests a point that was tried already. After this many such points in a row, an
#: untried one is taken.
_MOST_REPEATS = 5
#: After this many seconds, a claim from another machine counts as that of a killed search.
_LIFE_OF_A_CLAIM = 900
_OWNER = "owner"
#: With a point's index, it names the study's attribute that has the key of that point's code.
_CODE = "code "


def _is_alive(owner: dict[str, Any]) -> bool:
    if owner["machine"] == socket.gethostname():
        return Path(f"/proc/{owner['process']}").exists()
    return bool(time.time() - owner["time"] < _LIFE_OF_A_CLAIM)


class Study:
    """A point that was not verified counts as a speed-up of 0, so that TPE learns to avoid it.

    Its methods raise InputError.
    """

    def __init__(
        self,
        space: Space,
        order: Iterable[int],
        *,
        tpe: bool,
        storage: str | None,
        name: str,
        seed: int,
        fingerprint: str,
        waived: list[str],
    ) -> None:
        """`order` has each point once. `waived` are the checks that its trials do not get."""
        self._space, self._order, self._tpe, self._storage = space, iter(order), tpe, storage
        self._study = open_study(
            storage, name, seed, {"fingerprint": fingerprint, "waived": waived}
        )
        self._axes: dict[str, Any] = {
            axis: optuna.distributions.CategoricalDistribution(values)
            for axis, values in space.axes.items()
        }
        #: The number of the trial by which it has claimed each point that is under way.
        self._claims: dict[int, int] = {}
        #: Points that another machine had claimed. That machine may yet be killed.
        self._passed_over: list[int] = []

    @contextmanager
    def _using_storage(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each database has errors of its own.
            if not self._storage:
                raise
            raise storage_error("failed; go on with --resume", self._storage, error) from None

    def _trials(self, *states: TrialState) -> list[tuple[int, FrozenTrial]]:
        """Each with its point, the earliest first."""
        found = self._study.get_trials(deepcopy=False, states=states)
        return [(self._space.index(t.params), t) for t in found if len(t.params) == len(self._axes)]

    def _holders(self) -> dict[int, FrozenTrial]:
        """For each point that is done or claimed, the first trial that counts."""
        return {
            index: trial
            for index, trial in reversed(self._trials(TrialState.COMPLETE, TrialState.RUNNING))
            if trial.state is TrialState.COMPLETE
            or (_OWNER in trial.user_attrs and _is_alive(trial.user_attrs[_OWNER]))
        }

    def _add(self, index: int, **fields: Any) -> None:
        point = self._space.point(index)
        self._study.add_trial(
            optuna.trial.create_trial(params=point, distributions=self._axes, **fields)
        )

    def _claim(self, index: int) -> bool:
        owner = {"machine": socket.gethostname(), "process": os.getpid(), "time": time.time()}
        owner["token"] = uuid.uuid4().hex
        self._add(index, state=TrialState.RUNNING, user_attrs={_OWNER: owner})
        running = (trial for _, trial in self._trials(TrialState.RUNNING))
        number = next(each.number for each in running if each.user_attrs.get(_OWNER) == owner)
        if self._holders()[index].number != number:
            self._study.tell(number, state=TrialState.FAIL)
            return False
        self._claims[index] = number
        return True

    def _suggestions(self) -> Iterator[int]:
        for _ in range(_MOST_REPEATS):
            trial = self._study.ask(self._axes)
            self._study.tell(trial, state=TrialState.FAIL)
            yield self._space.index(trial.params)

    def ask(self) -> int | None:
        with self._using_storage():
            taken = self._holders()
            for index in self._suggestions() if self._tpe and taken else ():
                if index not in taken and self._claim(index):
                    return index
            for index in self._order:
                if index not in taken and self._claim(index):
                    return index
                self._passed_over.append(index)
            taken = self._holders()
            left = (index for index in self._passed_over if index not in taken)
            return next(filter(self._claim, left), None)

    def tell(self, index: int, speedup: float | None, code: str = "") -> None:
        with self._using_storage():
            if code and self._storage and index in self._claims:
                self._study.set_user_attr(f"{_CODE}{index}", code)
            if index in self._claims:
                self._study.tell(self._claims.pop(index), speedup or 0, skip_if_finished=True)
            elif index not in dict(self._trials(TrialState.COMPLETE)):
                self._add(index, value=speedup or 0)

    def code_elsewhere(self) -> dict[int, str]:
        with self._using_storage():
            attributes = self._study.user_attrs.items()
        return {int(k.removeprefix(_CODE)): code for k, code in attributes if k.startswith(_CODE)}

    def release(self) -> None:
        with suppress(Exception):  # The storage may be what has failed.
            for number in self._claims.values():
                self._study.tell(number, state=TrialState.FAIL)

    def found_elsewhere(self) -> dict[int, float]:
        with self._using_storage():
            return {at: each.value for at, each in self._trials(TrialState.COMPLETE) if each.value}

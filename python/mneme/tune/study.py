"""Sampling through Optuna: its TPE, and studies that several machines share."""

import warnings
from collections.abc import Iterable
from typing import Any

from mneme.errors import InputError, MachineError
from mneme.tune.space import Space

try:
    import optuna
    from optuna.storages import journal
    from optuna.trial import TrialState
except ImportError:
    raise MachineError(
        "--sampler tpe and --optuna-storage need Optuna; install the extra `mneme-gpu[optuna]`"
    ) from None

#: TPE often suggests a point that was tried already. After this many such points in a row, an
#: untried one is taken.
_MOST_REPEATS = 5


def _open(storage: str | None, name: str, seed: int) -> optuna.Study:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    backend: Any = storage
    try:
        if storage and "://" not in storage:
            lock = journal.JournalFileOpenLock(storage)
            backend = optuna.storages.JournalStorage(journal.JournalFileBackend(storage, lock))
        with warnings.catch_warnings(action="ignore"):  # That an option is experimental.
            sampler = optuna.samplers.TPESampler(seed=seed % 2**32, constant_liar=True)
        return optuna.create_study(
            storage=backend,
            study_name=name,
            sampler=sampler,
            direction="maximize",
            load_if_exists=True,
        )
    except Exception as error:  # Each database has errors of its own.
        # Their text may repeat the URL, and so its password.
        cause = (str(error) or repr(error)).splitlines()[0].replace(storage or "\0", "it")
        raise InputError(f"--optuna-storage cannot be opened: {cause}") from None


class Study:
    """A point that was not verified counts as a speed-up of 0, so that TPE learns to avoid it."""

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
    ) -> None:
        """`order` has each point once. Raises InputError."""
        self._space, self._order, self._tpe = space, iter(order), tpe
        self._study = _open(storage, name, seed)
        if self._study.user_attrs.get("fingerprint", fingerprint) != fingerprint:
            raise InputError(
                f"the study {name!r} is of another record, variant or space; choose another "
                "--study-name"
            )
        self._study.set_user_attr("fingerprint", fingerprint)
        self._axes: dict[str, Any] = {
            axis: optuna.distributions.CategoricalDistribution(values)
            for axis, values in space.axes.items()
        }
        self._asked: dict[int, optuna.Trial] = {}
        #: Points that another machine had begun. They are tried last, in case that machine was
        #: killed.
        self._passed_over: list[int] = []

    def _in_state(self, state: TrialState) -> dict[int, float]:
        return {
            self._space.index(trial.params): trial.value or 0
            for trial in self._study.get_trials(deepcopy=False, states=[state])
            if len(trial.params) == len(self._axes)
        }

    def _next_in_order(self, done: Iterable[int]) -> int | None:
        taken, running = {*done, *self._asked}, self._in_state(TrialState.RUNNING)
        for index in (index for index in self._order if index not in taken):
            if index not in running:
                return index
            self._passed_over.append(index)
        return next((index for index in self._passed_over if index not in taken), None)

    def ask(self) -> int | None:
        done = self._in_state(TrialState.COMPLETE)
        repeats = 0
        while True:
            if not self._tpe or repeats >= _MOST_REPEATS or not (done or self._asked):
                if (index := self._next_in_order(done)) is None:
                    return None
                self._study.enqueue_trial(self._space.point(index))
            # It may be one that another machine has just queued, which then gets ours.
            trial = self._study.ask(self._axes)
            index = self._space.index(trial.params)
            if index not in done and index not in self._asked:
                self._asked[index] = trial
                return index
            self._study.tell(trial, state=TrialState.FAIL)
            repeats += 1

    def tell(self, index: int, speedup: float | None) -> None:
        if index in self._asked:
            self._study.tell(self._asked[index], speedup or 0, skip_if_finished=True)
        elif index not in self._in_state(TrialState.COMPLETE):
            self._study.add_trial(
                optuna.trial.create_trial(
                    params=self._space.point(index), distributions=self._axes, value=speedup or 0
                )
            )

    def found_elsewhere(self) -> dict[int, float]:
        return {at: value for at, value in self._in_state(TrialState.COMPLETE).items() if value}

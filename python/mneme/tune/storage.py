"""Opens an Optuna study, which other machines may be creating at the same moment."""

import importlib.util
import random
import re
import time
import warnings
from typing import Any

from mneme.errors import InputError, MachineError

try:
    import optuna
    from optuna.storages import journal
except ImportError:
    raise MachineError(
        "--sampler tpe and --optuna-storage need Optuna; install the extra `mneme-gpu[optuna]`"
    ) from None

#: Of two processes that create a database's tables at once, one fails, and finds them later.
_ATTEMPTS, _LONGEST_PAUSE = 8, 1.0
#: Seconds for which SQLite waits for another process's transaction.
_SQLITE_PATIENCE = 60


def _backend(storage: str | None) -> Any:
    if not storage:
        return None
    if "://" not in storage:
        lock = journal.JournalFileOpenLock(storage)
        return optuna.storages.JournalStorage(journal.JournalFileBackend(storage, lock))
    driver = "+psycopg" if importlib.util.find_spec("psycopg") else ""
    url = re.sub(r"^postgres(ql)?://", f"postgresql{driver}://", storage)
    patience = {"connect_args": {"timeout": _SQLITE_PATIENCE}} if url.startswith("sqlite") else {}
    return optuna.storages.RDBStorage(url, {"pool_pre_ping": True, **patience})


def _open(storage: str | None, name: str, seed: int, terms: dict[str, object]) -> optuna.Study:
    with warnings.catch_warnings(action="ignore"):  # That an option is experimental.
        sampler = optuna.samplers.TPESampler(seed=seed % 2**32, constant_liar=True)
    study = optuna.create_study(
        storage=_backend(storage),
        study_name=name,
        sampler=sampler,
        direction="maximize",
        load_if_exists=True,
    )
    for key in terms.keys() - study.user_attrs.keys():
        study.set_user_attr(key, terms[key])
    return study


def storage_error(what: str, storage: str | None, error: BaseException) -> InputError:
    """A database's own text may repeat the URL, and so its password."""
    while (
        isinstance(error, ImportError | optuna.exceptions.StorageInternalError) and error.__cause__
    ):
        error = error.__cause__
    cause = (str(error) or repr(error)).splitlines()[0].replace(storage or "\0", "it")
    cause = re.sub(r"://\S*@", "://", cause)
    if isinstance(error, ImportError) and "psycopg" in cause:
        cause += "; install the extra `mneme-gpu[postgresql]`"
    return InputError(f"--optuna-storage {what}: {cause}")


def open_study(storage: str | None, name: str, seed: int, terms: dict[str, object]) -> optuna.Study:
    """`terms` are what all of its trials must share. Raises InputError."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for attempt in range(1, _ATTEMPTS + 1):
        try:
            study = _open(storage, name, seed, terms)
            break
        except Exception as error:  # Each database has errors of its own.
            if attempt == _ATTEMPTS or isinstance(error, ImportError | OSError):
                raise storage_error("cannot be opened", storage, error) from None
            time.sleep(random.uniform(0, _LONGEST_PAUSE))
    if any(study.user_attrs[key] != value for key, value in terms.items()):
        raise InputError(
            f"the study {name!r} is of another record, variant or space, or waives other checks; "
            "choose another --study-name"
        )
    return study

import fcntl
import hashlib
import os
import shutil
import signal

import pytest

import mneme

pytest.register_assert_rewrite(
    "advice_suite",
    "check_suite",
    "condition_suite",
    "edit_suite",
    "many_records_suite",
    "privacy_suite",
    "launcher_suite",
    "replacement_suite",
    "rule_suite",
    "search_suite",
    "support",
    "variant_suite",
)

from check_suite import second_launches  # noqa: E402
from support import by_name, record  # noqa: E402

# A shell's background job ignores SIGINT, and so would the commands that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The tests start many short commands. In each, NumPy's idle threads would spin on the other cores.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def pytest_addoption(parser):
    parser.addoption("--moments", type=int, default=6, help="Kills and full disks of each command")


@pytest.fixture(scope="session", autouse=True)
def own_cache(shared):
    """One for all of pytest's workers."""
    os.environ.pop("MNEME_CACHE_DIR", None)
    os.environ["XDG_CACHE_HOME"] = str(shared / "cache")


@pytest.fixture(scope="session")
def shared(tmp_path_factory):
    """A directory that all of pytest's workers have."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session")
def once(shared):
    """Has a function make a path, once for each key and for all of pytest's workers."""

    def made(key, make):
        path = shared / hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                make(path)
        return path

    return made


@pytest.fixture
def records(tmp_path):
    """A record directory that does not exist yet."""
    return tmp_path / "records"


@pytest.fixture(scope="session")
def copy_of_recording(once, tmp_path_factory):
    """Records a command once, and gives each caller a directory of its own."""

    def copy(command, *flags):
        original = once((command, flags), lambda directory: record(directory, command, *flags))
        return shutil.copytree(original, tmp_path_factory.mktemp("recorded"), dirs_exist_ok=True)

    return copy


@pytest.fixture(scope="module")
def fresh(variant_program, copy_of_recording):
    """The first launch of the program's kernel `relax`, by name."""
    return by_name(copy_of_recording([variant_program, "variants"], "-k", "relax"))


@pytest.fixture(scope="module")
def settled(variant_program, copy_of_recording):
    """The second launch of each kernel, whose outputs are in place before it."""
    return by_name(copy_of_recording([variant_program, "variants"], "-sr", "1"))


@pytest.fixture
def replayer(settled):
    with mneme.Replayer(settled["relax"], timeout=20) as replayer:
        yield replayer


@pytest.fixture(scope="module")
def looped(check_program, tmp_path_factory):
    return second_launches(check_program, tmp_path_factory.mktemp("looped"))


@pytest.fixture(scope="module")
def racing(build, once):
    """The launches of programs/races.cu, by their kernels' names."""
    program = build("races.cu")
    return by_name(once(("races", program), lambda to: record(to, [program])))

"""Searches on several machines, through each kind of storage that the manual names."""

import os
import shutil
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest

import mneme
from mneme.records.shape import Shape
from mneme.tune.choices import Keep, Knob
from mneme.tune.space import make_space
from support import needs, run, run_mneme
from variant_suite import trials_in

pytestmark = needs("optuna")


@contextmanager
def postgresql():
    """Starts a server, and yields its URL. It refuses to run as root."""
    pytest.importorskip("psycopg")
    folders = [*map(str, Path("/usr/lib/postgresql").glob("*/bin")), os.environ["PATH"]]
    control = shutil.which("pg_ctl", path=os.pathsep.join(folders))
    if not control:
        pytest.skip("PostgreSQL is not installed")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory(dir="/tmp") as root:
        owner = {"user": "nobody", "cwd": root} if os.getuid() == 0 else {}
        if owner:
            shutil.chown(root, "nobody")
        command = control, "--pgdata", f"{root}/data", "--silent"
        run(*command, "init", "-o", "--username=mneme --auth=trust --no-sync", **owner)
        options = f"-p {port} -h 127.0.0.1 -k {root} -F"
        run(*command, "start", "--wait", "--log", f"{root}/log", "-o", options, **owner)
        try:
            yield f"postgresql://mneme@127.0.0.1:{port}/postgres"
        finally:
            run(*command, "stop", "--mode", "immediate", **owner)


@pytest.fixture
def storage(request, tmp_path):
    if request.param == "postgresql":
        with postgresql() as url:
            yield url
    else:
        yield request.param.format(tmp_path)


@pytest.mark.parametrize(
    ("storage", "sampler"),
    [("sqlite:///{}/study.db", "grid"), ("{}/study.log", "tpe"), ("postgresql", "random")],
    indirect=["storage"],
)
def test_four_that_start_at_once_try_each_point_once(settled, tmp_path, storage, sampler):
    command = "tune", "-rdb", settled["relax"].kernel.path, "-it", "1", "--sampler", sampler
    command += "--optuna-storage", storage, "--study-name", "shared"

    def search(name):
        run_mneme(*command, "--results-dir", tmp_path / name, status=None)
        return [each["params"]["block"] for each in trials_in(tmp_path / name)]

    with ThreadPoolExecutor() as pool:
        tried = [block for blocks in pool.map(search, "abcd") for block in blocks]
    assert len(tried) == len(set(tried)) == 10
    assert storage not in (tmp_path / "a" / "config.json").read_text()


def test_a_point_is_taken_over_only_from_a_search_that_has_ended(tmp_path, monkeypatch):
    from mneme.tune.study import Study

    def study(fingerprint="same"):
        space = make_space(
            Shape((1, 1, 1), (8, 1, 1), 0), None, [Knob.BLOCK], Keep.GRID, [(4, 1, 1)], {}
        )
        options = {"storage": str(tmp_path / "log"), "name": "a", "fingerprint": fingerprint}
        return Study(space, range(2), tpe=False, seed=0, waived=[], **options)

    with monkeypatch.context() as patched:
        patched.setattr("os.getpid", lambda: 2**31 - 1)
        with pytest.raises(mneme.InputError, match="is of another record, variant or space"):
            study(), study("other")
        killed = study()
        patched.setattr("mneme.tune.study._is_alive", lambda _: True)
        assert killed.ask() == 0
    first, second = study(), study()
    assert (first.ask(), second.ask(), second.ask()) == (0, 1, None)
    first.release()
    assert second.ask() == 0

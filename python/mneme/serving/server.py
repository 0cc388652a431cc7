"""`serve`: checks what the user has given, and runs the server."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Unpack

from mneme._support.defaults import SERVER_TIMEOUT
from mneme._support.files import scratch_directory
from mneme.judge.requests import check_keywords, request_of
from mneme.model.request import ReplayRules
from mneme.records.claims import reading
from mneme.replacement.store import check_destination
from mneme.serving.terms import Terms
from mneme.serving.tools import Tools
from mneme.snapshots.snapshot import StrPath


def serve(
    records: StrPath,
    *,
    save_dir: StrPath | None = None,
    save_slower: bool = False,
    include_dirs: Sequence[StrPath] = (),
    flags: Sequence[str] = (),
    timeout: float = SERVER_TIMEOUT,
    assume: str | Iterable[str] = (),
    **rules: Unpack[ReplayRules],
) -> None:
    """Serves one client until it closes standard input, as `mneme serve` does.

    Before it serves, it may raise InputError, or MachineError if the extra `agent` is missing.
    """
    from mneme.serving.protocol import Server

    check_keywords(rules, ReplayRules.__annotations__)
    request = request_of(timeout=timeout, assume=assume, save_slower=save_slower, **rules)
    if destination := None if save_dir is None else Path(save_dir):
        check_destination(destination)
    with reading(Path(records)), scratch_directory() as scratch:
        terms = Terms(Path(records), request, [*map(Path, include_dirs)], flags, scratch)
        tools = Tools(terms, destination)
        try:
            offered = (
                tools.kernels,
                tools.describe,
                tools.judge,
                tools.explain,
                tools.tune,
                tools.save,
            )
            Server(offered, scratch).run("stdio")
        finally:
            tools.release()

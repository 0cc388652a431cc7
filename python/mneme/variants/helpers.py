"""Processes that hold a compiler, so that a source that crashes or hangs it costs nothing else."""

from typing import Any

from mneme._support.child import Child
from mneme.variants.tools import TIME_LIMIT, CompileError


class Helpers:
    """Any thread may use it. Each compilation that is under way has a process."""

    def __init__(self, compiler: str, module: str) -> None:
        """`module` answers each job that it is sent."""
        self._compiler, self._module = compiler, module
        self._idle: list[Child] = []
        self._all: list[Child] = []

    def _new(self) -> Child:
        self._all.append(helper := Child(self._module))
        return helper

    def start(self, count: int) -> None:
        """Lets that many load their compiler, while the caller does something else."""
        self._idle += [self._new() for _ in range(count - len(self._all))]

    def ask(self, what: str, job: object) -> Any:
        """`what` names the source. Raises CompileError."""
        try:
            helper = self._idle.pop()
        except IndexError:
            helper = self._new()
        try:
            helper.connection.send(job)
            if not helper.connection.poll(TIME_LIMIT):
                helper.kill()
                raise CompileError(f"{self._compiler} did not finish {what} within {TIME_LIMIT} s")
            answer = helper.connection.recv()
        except (EOFError, OSError):
            raise CompileError(f"{self._compiler} died of {what}: {helper.wait()}") from None
        self._idle.append(helper)
        return answer

    def interrupt(self) -> None:
        """Ends the compilations that are under way."""
        for helper in self._all:
            helper.kill()

    def close(self) -> None:
        self.interrupt()
        self._idle.clear()
        while self._all:
            self._all.pop().close()

"""Offers the tools through the SDK of the Model Context Protocol."""

import functools
import inspect
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import mneme
from mneme._support.text import CONTINUATION, shorten
from mneme.errors import MachineError, MnemeError, as_internal_error
from mneme.serving.answers import answer

try:
    from mcp.server.mcpserver import MCPServer
    from mcp.server.mcpserver.exceptions import ToolError
except ImportError:
    raise MachineError("serving needs the MCP SDK; install the extra `mneme-gpu[agent]`") from None

_INSTRUCTIONS = """Mneme judges edits of recorded GPU kernels. Call kernels, describe and explain,
then judge each edit, and last save the best. An edit must agree with the recorded kernel on other
values and sizes too, and have no race. A verdict holds only in its domain. The user has fixed the
tolerances and the assumptions. Where an answer names an option such as --grid, give the tool's
parameter of that name; if it has none, only the user can set it."""


class Server(MCPServer[None]):
    """Calls take turns, so that none disturbs the times of another."""

    def __init__(self, tools: Sequence[Callable[..., str]], scratch: Path) -> None:
        """Answers name a file in `scratch` without that directory."""
        super().__init__(
            "mneme", instructions=_INSTRUCTIONS, version=mneme.__version__, log_level="WARNING"
        )
        self._turn, self._prefix = threading.Lock(), f"{scratch}/"
        self._parameters = {each.__name__: inspect.signature(each).parameters for each in tools}
        for each in tools:
            self.add_tool(
                self._offered(each), description=inspect.getdoc(each), structured_output=False
            )

    def _offered(self, tool: Callable[..., str]) -> Callable[..., str]:
        @functools.wraps(tool)
        def call(**arguments: object) -> str:
            try:
                with self._turn:
                    return tool(**arguments).replace(self._prefix, "")
            except Exception as error:
                is_known = isinstance(error, MnemeError | OSError)
                text = str(error if is_known else as_internal_error(error))
                lines = text.replace(self._prefix, "").split(CONTINUATION)
                raise ToolError(answer(lines)) from error

        return call

    async def call_tool(self, name: str, arguments: dict[str, Any], *rest: Any, **more: Any) -> Any:
        """The SDK would drop an unknown argument, and the client would take it to be in force."""
        known = self._parameters.get(name, arguments)
        for each in sorted({*arguments} - {*known}):
            raise ToolError(f"{name} has no parameter {shorten(each)!r}; it has {', '.join(known)}")
        return await super().call_tool(name, arguments, *rest, **more)

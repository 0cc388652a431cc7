"""The process that holds NVRTC, so that a source that crashes or hangs it costs nothing else.

For each (source, name, options, template instance) it answers with (PTX or None, log), or with a
string if NVRTC is missing.
"""

from collections.abc import Callable
from typing import Any

from mneme._support.child import connect


def _text(program: Any, size_of: Callable[..., Any], get: Callable[..., Any]) -> bytes:
    data = bytearray(size_of(program)[1])
    get(program, data)
    return bytes(data).rstrip(b"\0")


def _compile(
    nvrtc: Any, source: bytes, name: bytes, options: list[bytes], instance: bytes
) -> tuple[bytes | None, bytes]:
    _, program = nvrtc.nvrtcCreateProgram(source, name, 0, [], [])
    if instance:
        nvrtc.nvrtcAddNameExpression(program, instance)
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = _text(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
    ptx = None
    if status == nvrtc.nvrtcResult.NVRTC_SUCCESS:
        ptx = _text(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    nvrtc.nvrtcDestroyProgram(program)
    return ptx, log or (b"" if ptx else status.name.encode())


def main() -> None:
    connection = connect()
    missing = None
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, OSError, RuntimeError) as error:
        missing = type(error).__name__
    try:
        while True:
            job = connection.recv()
            connection.send(missing or _compile(nvrtc, *job))
    except (EOFError, ConnectionError):
        return


if __name__ == "__main__":
    main()

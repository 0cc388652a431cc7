"""A worker process: `python -m mneme.worker.main CONNECTION HEARTBEAT VENDOR`.

The vendor's driver starts on a thread while the rest is imported, since each takes tenths of a
second.
"""

import gc
import os
import pkgutil
import sys
import threading
from contextlib import suppress

from mneme._support.child import connect
from mneme.devices.vendors import VENDORS
from mneme.errors import MachineError


def _start_early(function: str) -> None:
    with suppress(MachineError):  # It occurs again when the device is opened, and is reported then.
        pkgutil.resolve_name(function)()


def main() -> None:
    connection = connect()
    # Uploads on several threads must share one stream with the launches.
    os.environ.pop("CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM", None)
    # With it, the CPU's time to launch a kernel would count as the kernel's.
    os.environ.pop("CUDA_LAUNCH_BLOCKING", None)
    if function := VENDORS[sys.argv[3]].early_start:
        threading.Thread(target=_start_early, args=(function,), daemon=True).start()

    gc.disable()  # Imports leave no garbage, and searching for it would slow them by a fifth.
    from mneme.model.heartbeat import Heartbeat
    from mneme.worker.service import serve

    gc.freeze()
    gc.enable()
    with suppress(EOFError, ConnectionError):
        serve(connection, Heartbeat(int(sys.argv[2])))
    # A saved library's destructors would follow pointers into the recorded process.
    os._exit(0)


if __name__ == "__main__":
    main()

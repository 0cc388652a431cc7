"""The process that runs recorded code: `python -m mneme.worker.main CONNECTION WATCH gpu|cpu`.

The driver starts on a thread while the rest is imported, since each takes tenths of a second.
"""

import os
import sys
import threading
from contextlib import suppress

from mneme._support.child import connect
from mneme.errors import MachineError


def _start_driver() -> None:
    """What goes wrong here goes wrong again when the device is opened, and is reported then."""
    with suppress(MachineError):
        from mneme.devices.cuda.driver import call, cu, device_count

        if device_count() == 1:
            call(cu.cuDevicePrimaryCtxRetain, 0)


def main() -> None:
    connection = connect()
    if sys.argv[3] == "gpu":
        threading.Thread(target=_start_driver, daemon=True).start()

    from mneme.trial.heartbeat import Watch
    from mneme.worker.service import serve

    with suppress(EOFError, ConnectionError):
        serve(connection, Watch(int(sys.argv[2])))
    # A saved library's destructors would follow pointers into the recorded process.
    os._exit(0)


if __name__ == "__main__":
    main()

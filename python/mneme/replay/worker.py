"""The process that runs recorded code: `python -m mneme.replay.worker CONNECTION WATCH gpu|cpu`.

The driver starts on a thread while the rest is imported, since each takes tenths of a second.
"""

import os
import sys
import threading
from contextlib import suppress

from mneme.child import connect
from mneme.errors import MachineError


def _start_driver() -> None:
    """What goes wrong here goes wrong again when the device is opened, and is reported then."""
    with suppress(MachineError):
        from mneme.replay.cuda_driver import call, cu, device_count

        if device_count() == 1:
            call(cu.cuDevicePrimaryCtxRetain, 0)


def main() -> None:
    connection = connect()
    if sys.argv[3] == "gpu":
        threading.Thread(target=_start_driver, daemon=True).start()

    from mneme.replay.service import serve
    from mneme.replay.watch import Watch

    with suppress(EOFError, ConnectionError):
        serve(connection, Watch(int(sys.argv[2])))
    # A saved library's destructors would follow pointers into the recorded process.
    os._exit(0)


if __name__ == "__main__":
    main()

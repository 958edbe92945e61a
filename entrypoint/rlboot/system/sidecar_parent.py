"""sidecar_parent.py COMMAND...: run the command, label its output, and stay while any process that it started does.

A server that makes itself a daemon would otherwise become rlboot's orphan, like the work that a job leaves running.
"""

import ctypes
import os
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress

_PR_SET_CHILD_SUBREAPER = 36
_SECONDS_FOR_LAST_LINES = 0.1


def main(command: list[str]) -> int:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    child = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
    relay = threading.Thread(target=_label, args=[child.stdout], daemon=True)
    relay.start()
    pid = code = 0
    with suppress(ChildProcessError):
        while pid != child.pid or not code:
            pid, status = os.wait()
            code = os.waitstatus_to_exitcode(status)
    relay.join(_SECONDS_FOR_LAST_LINES)
    return code if code >= 0 else 128 - code


def _label(lines: Iterable[str]) -> None:
    for line in lines:
        os.write(1, f"(sidecar) {line.rstrip()}\n".encode())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

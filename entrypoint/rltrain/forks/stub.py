"""In a Python that is just starting: ask the fork server to run this program, and end as the fork ends."""

import json
import os
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

STUB = "RLBOOT_STUB"  # in a fork, its stub's pid
FORKED_DRIVER = "RLBOOT_FORKED_DRIVER"  # in the workers of a driver that was forked, its working folder
LARGEST_MESSAGE = 1 << 20
STREAMS = (0, 1, 2)
PASSED_ON = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)


def hand_over(address: str, words: list[str]) -> None:
    """Returns if the server is gone or declines. The process then starts as usual."""
    os.umask(umask := os.umask(0))
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as server:
        try:
            request = {"words": words, "env": dict(os.environ), "folder": str(Path.cwd()), "path": sys.path}
            server.connect(address)
            socket.send_fds(server, [json.dumps(request | {"pid": os.getpid(), "umask": umask}).encode()], STREAMS)
            answer = json.loads(server.recv(LARGEST_MESSAGE))
        except (OSError, ValueError):
            return
        if isinstance(answer, int):
            _stand_in(answer, server)
    if answer:
        print(f"rlboot: not using the fork server, so the job starts more slowly: {answer}", file=sys.stderr)


def _stand_in(fork: int, server: socket.socket) -> NoReturn:
    def pass_on(number: int, _frame: object) -> None:
        with suppress(ProcessLookupError):
            os.kill(fork, number)

    for number in PASSED_ON:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, pass_on)
    with suppress(OSError):
        Path("/proc/self/comm").write_text(f"stub:{fork}")  # by this, rlboot counts the fork as this process's child
    code = json.loads(server.recv(LARGEST_MESSAGE) or str(-signal.SIGKILL))
    if code < 0:
        with suppress(OSError):  # SIGKILL has no handler to remove
            signal.signal(-code, signal.SIG_DFL)
        os.kill(os.getpid(), -code)
    os._exit(code)

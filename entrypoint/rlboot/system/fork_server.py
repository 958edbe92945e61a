"""This node's fork server, which is in rltrain.forks. It outlives an attempt, so that a restart imports nothing."""

import socket
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from subprocess import DEVNULL

from rlboot.system.processes import Processes

VARIABLE = "RLBOOT_FORK_SOCKET"
_START = "import sys; del sys.path[0]; from rltrain.forks.server import main; main()"
_ROOM_FOR_A_TITLE = 256  # a process's title cannot be longer than its command line


def command(modules: Sequence[str]) -> list[str]:
    return [sys.executable, "-c", _START, " ".join(modules).ljust(_ROOM_FOR_A_TITLE)]


class ForkServer:
    def __init__(self, processes: Processes) -> None:
        self._processes = processes
        self._folder = tempfile.TemporaryDirectory(prefix="rlboot-", ignore_cleanup_errors=True)
        self.address = f"{self._folder.name}/forks"

    def start(self, modules: Sequence[str], env: Mapping[str, str]) -> None:
        """Only the first call does anything. Stubs can connect at once, and then wait for the imports."""
        if Path(self.address).exists():
            return
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener, suppress(OSError):
            listener.bind(self.address)
            listener.listen(socket.SOMAXCONN)
            server = self._processes.spawn(command(modules), env, DEVNULL, DEVNULL, listener.fileno())
            self._processes.spare(server.pid)

"""The fork server. Its arguments are the modules to import, and its stdin is the socket on which stubs call."""

import json
import os
import select
import signal
import socket
import sys
from contextlib import suppress

from rlboot.system.processes import end_with_the_parent
from rltrain.forks import fork
from rltrain.forks.fork import Request
from rltrain.forks.imports import Imports
from rltrain.forks.stub import FORKED_DRIVER, LARGEST_MESSAGE, PASSED_ON, STREAMS


class Server:
    def __init__(self, listener: socket.socket, imports: Imports) -> None:
        self._listener, self._imports = listener, imports
        self._forks: dict[socket.socket, int] = {}  # by the connection to each one's stub
        self._objections_made: set[tuple[str, str | None]] = set()  # each with its Ray job, whose log has it

    def serve(self) -> Request:
        """Returns only in a fork."""
        woken, waker = socket.socketpair()
        with self._listener, woken, waker:
            waker.setblocking(False)
            signal.signal(signal.SIGCHLD, lambda *_: None)
            signal.set_wakeup_fd(waker.fileno())
            while True:
                ready = select.select([self._listener, woken, *self._forks], [], [])[0]
                for stub in self._forks.keys() & ready:  # a stub says nothing more, so it was killed
                    os.kill(self._forks.pop(stub), signal.SIGKILL)
                    stub.close()
                if woken in ready:
                    woken.recv(LARGEST_MESSAGE)
                    self._report_exits()
                if self._listener in ready and (request := self._answer(self._listener.accept()[0])):
                    signal.set_wakeup_fd(-1)
                    for stub in self._forks:
                        stub.close()
                    return request

    def _answer(self, stub: socket.socket) -> Request | None:
        message, streams, _flags, _address = socket.recv_fds(stub, LARGEST_MESSAGE, len(STREAMS))
        if not message or select.select([stub], [], [], 0)[0]:  # it was killed while the imports ran
            stub.close()
        elif objection := self._objection(request := Request(**json.loads(message), streams=streams)):
            made = (objection, request.env.get("RAY_JOB_ID"))
            _tell(stub, "" if made in self._objections_made else objection)
            self._objections_made.add(made)
            stub.close()
        elif pid := os.fork():
            self._forks[stub] = pid
            _tell(stub, pid)
        else:
            stub.close()
            return request
        for stream in streams:
            os.close(stream)
        return None

    def _objection(self, request: Request) -> str | None:
        folder = request.env.get(FORKED_DRIVER, request.folder)  # Ray puts the driver's on its workers' path
        return next(self._imports.objections(request.env, request.path, folder), None)

    def _report_exits(self) -> None:
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                for stub in [stub for stub, pid in self._forks.items() if pid == ended[0]]:
                    _tell(stub, os.waitstatus_to_exitcode(ended[1]))
                    del self._forks[stub]
                    stub.close()


def _tell(stub: socket.socket, answer: int | str) -> None:
    with suppress(OSError):
        stub.send(json.dumps(answer).encode())


def main() -> None:
    end_with_the_parent()
    for number in PASSED_ON:  # Slurm signals every process, and the forks need their server while they save
        signal.signal(number, signal.SIG_IGN)
    imports = Imports.load(sys.argv[1].split())
    fork.run(Server(socket.socket(fileno=os.dup(0)), imports).serve(), imports.written)

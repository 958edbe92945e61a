"""Run the shell command that a setting holds, apart from the job."""

import shutil
from collections.abc import Sequence

from rlboot.preflight import fixes
from rlboot.runtimes.base import node_variables
from rlboot.specs.settings import variable_of
from rlboot.state import Attempt
from rlboot.system.job import JobProcess
from rlboot.system.processes import last_lines
from rlboot.util.lines import plain

_BYTES_KEPT = 16 * 1024


class ShellCommand:
    """Its output is shown, but is no sign of the job's progress or of its failure. It ends with the attempt."""

    def __init__(self, attempt: Attempt, setting: str, wrapper: Sequence[str] = ()) -> None:
        node, variable = attempt.node, variable_of(setting)
        _settle_the_home(attempt)
        env = {**node.env, **node_variables(attempt), "RLBOOT_ATTEMPT": str(attempt.number), "RLBOOT_LAUNCHED": "1"}
        env[variable] = getattr(node.settings, setting).replace("\r\n", "\n")
        # By the variable's name: the command may hold a secret, and anyone can read a command line.
        shell = [shutil.which("bash") or "sh", "-c", f'exec </dev/null; eval "${variable}"', variable]
        self._tail = b""
        self.process = attempt.resources.enter_context(JobProcess(node.processes, [*wrapper, *shell], env, self._keep))

    async def last_lines(self) -> str:
        await self.process.last_output(0)
        return last_lines(plain(self._tail).decode(errors="replace"))

    def _keep(self, block: bytes) -> None:
        self._tail = (self._tail + block)[-_BYTES_KEPT:]


def _settle_the_home(attempt: Attempt) -> None:
    """pip may install under HOME, so every attempt must have the same one as this command."""
    attempt.env = dict(attempt.node.env)
    fixes.apply(attempt, fixes.HOME)
    attempt.node.env = dict(attempt.env)

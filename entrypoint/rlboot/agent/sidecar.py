"""RLBOOT_SIDECAR: a server that runs on each node for as long as the attempt does."""

import asyncio
import sys
from contextlib import suppress

from rlboot.agent.shell import ShellCommand
from rlboot.specs.verdict import Outcome, VerdictError
from rlboot.state import Attempt
from rlboot.system import sidecar_parent
from rlboot.system.network import is_listening
from rlboot.system.processes import describe_exit
from rlboot.util.console import say
from rlboot.util.deadline import within

_SECONDS_BETWEEN_LOOKS = 0.25
SECONDS_TO_REOPEN = 30  # a server may close its port to reload
_SECONDS_FOR_A_LATE_STOP = 0.1  # Slurm signals every process, so the sidecar can end before rlboot gets the signal


async def start(attempt: Attempt) -> None:
    """Returns when its port is open."""
    settings = attempt.node.settings
    if not settings.sidecar:
        return
    port = settings.sidecar_port
    if port and is_listening(port):
        say(f"warning: port {port} is open before RLBOOT_SIDECAR has started, so the job will not wait for it")
    say("starting RLBOOT_SIDECAR")
    sidecar = ShellCommand(attempt, "sidecar", [sys.executable, "-I", "-S", sidecar_parent.__file__])
    attempt.background(_watch_processes(attempt, sidecar, port))
    if port:
        await _await_port(attempt, sidecar, port)
        attempt.background(_watch_port(attempt, sidecar, port))


async def _await_port(attempt: Attempt, sidecar: ShellCommand, port: int) -> None:
    node = attempt.node
    timeout = node.settings.sidecar_timeout
    try:
        with attempt.reminding(lambda: f"still waiting for RLBOOT_SIDECAR to open port {port}"):
            await within(timeout, _until(port, is_open=True))
    except TimeoutError:
        message = f"RLBOOT_SIDECAR did not open port {port} on {node.facts.label} within {timeout:g} s."
        fix = "Check RLBOOT_SIDECAR_PORT. If it was still loading, raise RLBOOT_SIDECAR_TIMEOUT."
        evidence = await sidecar.last_lines()
        raise VerdictError(
            Outcome.NOT_FORMED.because(message, fix, cause="sidecar-silent", evidence=evidence)
        ) from None
    say(f"the sidecar has opened port {port}")


async def _watch_processes(attempt: Attempt, sidecar: ShellCommand, port: int | None) -> None:
    exit_code = await sidecar.process.exit_code()
    if port and not exit_code:  # it may have had another program start the server, as `docker run -d` does
        await _until(port, is_open=False)
    await _fail(attempt, sidecar, describe_exit(exit_code))


async def _watch_port(attempt: Attempt, sidecar: ShellCommand, port: int) -> None:
    """The server may be only one of the sidecar's processes."""
    with suppress(TimeoutError):
        while True:
            await _until(port, is_open=False)
            await within(SECONDS_TO_REOPEN, _until(port, is_open=True))
    await _fail(attempt, sidecar, f"has kept port {port} closed for {SECONDS_TO_REOPEN} s")


async def _until(port: int, *, is_open: bool) -> None:
    while is_listening(port) != is_open:
        await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)


async def _fail(attempt: Attempt, sidecar: ShellCommand, ending: str) -> None:
    message = f"RLBOOT_SIDECAR {ending} on {attempt.node.facts.label}."
    fix = "It must run for as long as the job. Its output is in that node's log, behind `(sidecar)`."
    verdict = Outcome.LOST.because(message, fix, cause="sidecar-died", evidence=await sidecar.last_lines())
    attempt.suspect = verdict
    await asyncio.sleep(_SECONDS_FOR_A_LATE_STOP)
    raise VerdictError(verdict)

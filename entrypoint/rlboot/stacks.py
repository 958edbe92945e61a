"""Where each process on this node stands, for the post-mortem of a stalled job."""

import asyncio
import atexit
import os
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from rlboot import stack_hook
from rlboot.node import Node
from rlboot.processes import Process

SECONDS_ALLOWED = 8
_SECONDS_FOR_PY_SPY = 4
_SECONDS_FOR_THE_HOOK = 0.5
_AT_ONCE = 8
_LONGEST_STACK, _LONGEST_DUMP = 24_000, 150_000  # characters; even escaped, a dump then fits one message
_RAYS_OWN = ("raylet", "gcs_server", "ray::IDLE", "ray::Dashboard", "ray::RuntimeEnv", "ray-dashboard")


def prepare(node: Node) -> None:
    """Name the file to which this node's Python processes will write their stacks, when they are asked."""
    with suppress(OSError):
        handle, node.env[stack_hook.VARIABLE] = tempfile.mkstemp(prefix="rlboot-stacks-")
        os.close(handle)
        atexit.register(Path(node.env[stack_hook.VARIABLE]).unlink, missing_ok=True)


async def dump(node: Node) -> str:
    titles = {process: _title(process) for process in node.processes.descendants()}
    wanted = [process for process, title in titles.items() if not title.startswith(_RAYS_OWN) and "/ray/" not in title]
    stacks = {process: _kernel_view(process) for process in wanted}
    slots, hook_file = asyncio.Semaphore(_AT_ONCE), asyncio.Lock()

    async def look_at(process: Process) -> None:
        async with slots:
            stack = await _from_py_spy(node, process)
        async with hook_file:
            stacks[process] = stack or await _from_hook(node, process) or stacks[process]

    with suppress(asyncio.TimeoutError):
        await asyncio.wait_for(asyncio.gather(*map(look_at, wanted)), SECONDS_ALLOWED)
    room = min(_LONGEST_STACK, _LONGEST_DUMP // max(1, len(stacks)))
    sections = [f"=== {titles[process]} (pid {process.pid})\n{stack[:room]}\n" for process, stack in stacks.items()]
    return "\n".join([f"Processes on {node.facts.label}\n", *sections])[: _LONGEST_DUMP + 10_000]


async def _from_py_spy(node: Node, process: Process) -> str:
    if program := shutil.which("py-spy"):
        spied = await node.processes.run([program, "dump", f"--pid={process.pid}"], node.env, _SECONDS_FOR_PY_SPY)
        if spied.exit_code == 0:
            return spied.output[max(0, spied.output.find("\nThread ")) :].strip()  # its header has the command line
    return ""


async def _from_hook(node: Node, process: Process) -> str:
    folder = Path("/proc", str(process.pid))
    with suppress(OSError, KeyError):
        file = Path(node.env[stack_hook.VARIABLE])
        caught = int((folder / "status").read_text().partition("SigCgt:")[2].split()[0], 16)
        if not caught >> (stack_hook.SIGNAL - 1) & 1:  # the signal would kill it
            return ""
        file.write_bytes(b"")
        os.kill(process.pid, stack_hook.SIGNAL)
        size, deadline = 0, time.monotonic() + _SECONDS_FOR_THE_HOOK
        while time.monotonic() < deadline and (not size or size != file.stat().st_size):
            size = file.stat().st_size
            await asyncio.sleep(0.03)
        return file.read_text(errors="replace").strip()
    return ""


def _kernel_view(process: Process) -> str:
    with suppress(OSError):
        return f"No Python stack. The kernel has it in: {Path('/proc', str(process.pid), 'wchan').read_text()}"
    return "No Python stack."


def _title(process: Process) -> str:
    """The program and its script, without arguments, which may hold a secret. Ray's actors name themselves here."""
    with suppress(OSError):
        program, *arguments = Path("/proc", str(process.pid), "cmdline").read_text(errors="replace").split("\0")
        return " ".join([program, *(word for word in arguments[:2] if word.endswith((".py", ".sh")))])[:200]
    return process.name

"""Where each process on this node stands, for the post-mortem of a stalled job."""

import asyncio
import atexit
import os
import re
import shutil
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from rlboot.link.wire import LARGEST_MESSAGE
from rlboot.state import Node
from rlboot.system import stack_hook
from rlboot.system.processes import Process, command_line
from rlboot.util.deadline import within

SECONDS_ALLOWED = 8
_SECONDS_FOR_PY_SPY = 4
_SECONDS_FOR_THE_HOOK = 0.5
_AT_ONCE = 8
_LONGEST_DUMP = LARGEST_MESSAGE * 2 // 5
_RAYS_OWN = re.compile(r"^ray(::IDLE|::Dashboard|::RuntimeEnv|-dashboard)|-packages/ray/")


def prepare(node: Node) -> None:
    """Name the file to which this node's Python processes will write their stacks, when they are asked."""
    with suppress(OSError):
        handle, node.env[stack_hook.VARIABLE] = tempfile.mkstemp(prefix="rlboot-stacks-")
        os.close(handle)
        atexit.register(Path(node.env[stack_hook.VARIABLE]).unlink, missing_ok=True)


async def dump(node: Node) -> str:
    titles = {process: _title(process) for process in node.processes.descendants()}
    titles = {process: title for process, title in titles.items() if not _RAYS_OWN.search(title)}
    stacks = {process: _kernel_view(process) for process in titles}
    slots, hook_file = asyncio.Semaphore(_AT_ONCE), asyncio.Lock()

    async def look_at(process: Process) -> None:
        async with slots:
            stack = await _from_py_spy(node, process)
        if not stack:
            async with hook_file:
                stack = await _from_hook(node, process)
        stacks[process] = stack or stacks[process]

    async def look_at_all() -> None:
        # If time runs out, let it be on one of many alike.
        alike = Counter(titles.values())
        await asyncio.gather(*map(look_at, sorted(titles, key=lambda process: alike[titles[process]])))

    with suppress(TimeoutError):
        await within(SECONDS_ALLOWED, look_at_all())
    sections = [f"=== {titles[process]} (pid {process.pid})\n{stack}\n" for process, stack in stacks.items()]
    return "\n".join([f"Processes on {node.facts.label}\n", *_fitted(sections)])


def _fitted(sections: list[str]) -> list[str]:
    """Cut only the longest, and only as far as needed for the dump to fit one message."""
    sections = [re.sub(r"[^\n -~]", "?", section) for section in sections]  # nothing that JSON would spell out long
    limit = _LONGEST_DUMP
    while sum(min(len(section), limit) for section in sections) > _LONGEST_DUMP:
        limit = limit * 9 // 10
    return [section[:limit] for section in sections]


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
    program, *arguments = command_line(process)
    return " ".join([program, *(word for word in arguments[:2] if word.endswith((".py", ".sh")))])[:200]

"""The stack of each process on this node, for the post-mortem of a stalled job."""

import asyncio
import re
import shutil
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from rlboot.link.wire import LARGEST_MESSAGE
from rlboot.state import Attempt
from rlboot.system import ray_traces, stack_hook
from rlboot.system.procfs import Process
from rlboot.util.deadline import within

SECONDS_ALLOWED = 8
_SECONDS_FOR_PY_SPY = 4
_SECONDS_FOR_THE_HOOK = 0.5
_AT_ONCE = 8
_LONGEST_DUMP = LARGEST_MESSAGE * 2 // 5


async def dump(attempt: Attempt) -> str:
    processes = attempt.node.processes.descendants()
    titles = {each: each.title for each in processes if not (each.is_a_stub or ray_traces.is_rays_own(each))}
    stacks = {process: _kernel_view(process) for process in titles}
    slots, hook_file = asyncio.Semaphore(_AT_ONCE), asyncio.Lock()

    async def look_at(process: Process) -> None:
        async with slots:
            stack = await _from_py_spy(attempt, process)
        if not stack:
            async with hook_file:
                stack = await _from_hook(attempt, process)
        stacks[process] = stack or stacks[process]

    async def look_at_all() -> None:
        # If time runs out, let it be on one of many alike.
        alike = Counter(titles.values())
        await asyncio.gather(*map(look_at, sorted(titles, key=lambda process: alike[titles[process]])))

    with suppress(TimeoutError):
        await within(SECONDS_ALLOWED, look_at_all())
    sections = [f"=== {titles[process]} (pid {process.pid})\n{stack}\n" for process, stack in stacks.items()]
    return "\n".join([f"Processes on {attempt.node.facts.label}\n", *_fitted(sections)])


def _fitted(sections: list[str]) -> list[str]:
    """Cut only the longest, and only as far as needed for the dump to fit one message."""
    sections = [re.sub(r"[^\n -~]", "?", section) for section in sections]  # nothing that JSON would spell out long
    limit = _LONGEST_DUMP
    while sum(min(len(section), limit) for section in sections) > _LONGEST_DUMP:
        limit = limit * 9 // 10
    return [section[:limit] for section in sections]


async def _from_py_spy(attempt: Attempt, process: Process) -> str:
    if program := shutil.which("py-spy"):
        spied = await attempt.node.processes.run(
            [program, "dump", f"--pid={process.pid}"], attempt.env, _SECONDS_FOR_PY_SPY
        )
        if spied.exit_code == 0:
            return spied.output[max(0, spied.output.find("\nThread ")) :].strip()  # its header has the command line
    return ""


async def _from_hook(attempt: Attempt, process: Process) -> str:
    with suppress(OSError, KeyError):
        file = Path(attempt.env[stack_hook.VARIABLE])
        if not process.catches(stack_hook.SIGNAL):  # the signal would kill it
            return ""
        file.write_bytes(b"")
        process.send(stack_hook.SIGNAL)
        size, deadline = 0, time.monotonic() + _SECONDS_FOR_THE_HOOK
        while time.monotonic() < deadline and (not size or size != file.stat().st_size):
            size = file.stat().st_size
            await asyncio.sleep(0.03)
        return file.read_text(errors="replace").strip()
    return ""


def _kernel_view(process: Process) -> str:
    waits_in = process.read("wchan")
    return f"No Python stack. It waits in the kernel's {waits_in}." if waits_in else "No Python stack."

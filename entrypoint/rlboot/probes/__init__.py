"""Scripts that rlboot runs as child processes, because they import Ray, torch or a platform's library.

One that has something to tell calls `answer`, and the last answer counts. It goes to a file of its own, where nothing
that a library prints can be taken for it.
"""

import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from rlboot.system.processes import Processes, last_lines
from rlboot.util.files import save

_VARIABLE = "RLBOOT_ANSWER"


@dataclass(frozen=True)
class Reply:
    answer: object  # None if the probe never got that far
    exit_code: int
    last_words: str


def answer(value: object) -> None:
    if path := os.environ.get(_VARIABLE):
        save(Path(path), json.dumps(value))


async def run(processes: Processes, env: Mapping[str, str], timeout: float, name: str, *arguments: str) -> Reply:
    with asking(env) as (env, read_answer):
        done = await processes.run([*command(name), *arguments], env, timeout)
        return Reply(read_answer(), done.exit_code, last_lines(done.output))


def command(name: str) -> list[str]:
    """By its path, so that the job's PYTHONPATH counts, but its working folder cannot stand in for a module."""
    return [sys.executable, str(Path(__file__).with_name(f"{name}.py"))]


@contextmanager
def asking(env: Mapping[str, str]) -> Iterator[tuple[Mapping[str, str], Callable[[], object]]]:
    """A probe's environment, and a function that reads its answer."""
    with tempfile.TemporaryDirectory(prefix="rlboot-probe-", ignore_cleanup_errors=True) as folder:
        file = Path(folder, "answer.json")
        yield {**env, _VARIABLE: str(file)}, lambda: json.loads(file.read_bytes()) if file.exists() else None

"""Scripts that rlboot runs as child processes, because they import Ray, torch or a platform's library.

One that has something to tell ends by printing `ANSWER ` and one line of JSON.
"""

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rlboot.system.processes import Processes, last_lines


@dataclass(frozen=True)
class Reply:
    answer: object  # None if the probe never got that far
    last_words: str


async def run(processes: Processes, env: Mapping[str, str], timeout: float, name: str, *arguments: str) -> Reply:
    return reply_in((await processes.run([*command(name), *arguments], env, timeout)).output)


def command(name: str) -> list[str]:
    """By its path, so that the job's PYTHONPATH counts, but its working folder cannot stand in for a module."""
    return [sys.executable, str(Path(__file__).with_name(f"{name}.py"))]


def reply_in(output: str) -> Reply:
    _, marker, answer = output.rpartition("ANSWER ")
    return Reply(json.JSONDecoder().raw_decode(answer)[0] if marker else None, last_lines(output))

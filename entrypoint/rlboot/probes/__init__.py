"""Scripts that rlboot runs as child processes, because they import Ray, torch or a platform's library.

Each stands alone, and ends by printing `ANSWER ` and one line of JSON.
"""

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rlboot.processes import Processes, last_lines


@dataclass(frozen=True)
class Reply:
    answer: object  # None if the probe never got that far
    last_words: str


async def run(processes: Processes, env: Mapping[str, str], timeout: float, name: str, *arguments: str) -> Reply:
    done = await processes.run([sys.executable, str(Path(__file__).with_name(f"{name}.py")), *arguments], env, timeout)
    _, marker, answer = done.output.rpartition("ANSWER ")
    return Reply(json.JSONDecoder().raw_decode(answer)[0] if marker else None, last_lines(done.output))

"""What a smoke check is, and how one starts a program."""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rlboot import probes
from rlboot.explain.explainer import explain_text
from rlboot.system.processes import describe_exit
from rlboot.util import console
from rlboot.util.lines import plain
from rlboot.util.redaction import redacted

SECONDS_ALLOWED = 1800  # an engine may have to compile its kernels first
_last_deadline = float("inf")
_SECONDS_TO_END = 15
_POLL_SECONDS = 0.05
# A traceback's last line. The first is the cause, and the rest are Ray's or torchrun's reports of it.
_ERROR = re.compile(r"(?m)^(?:\S+: |\(.*?\) )*(?:ERROR .*?\] )?([\w.]+(?:Error|Exception): .*)")


class FailedError(Exception):
    """Says what is wrong."""


@dataclass(frozen=True)
class Check:
    name: str
    run: Callable[[], str]  # says what it found, or raises FailedError
    is_prerequisite: bool = False  # of all that follow


def end_all_within(seconds: float) -> None:
    """No program that a check starts from now on may run past this."""
    global _last_deadline
    _last_deadline = time.monotonic() + seconds


def is_on_the_head() -> bool:
    """Under torchrun the checks run on every node, but only the head hears the trainer."""
    return os.environ.get("RLBOOT_RANK", "0") == "0"


def output_of(command: Sequence[str], env: Mapping[str, str] | None = None, *, show: bool = True) -> str:
    """Run a program that has to succeed. What it prints also goes to stderr, as it comes."""
    output, deadline = bytearray(), min(time.monotonic() + SECONDS_ALLOWED, _last_deadline)
    # A file, not a pipe, because daemons that the program leaves behind would hold a pipe open.
    with tempfile.NamedTemporaryFile() as log, Path(log.name).open("rb") as reader:
        child = subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        is_running = True
        while is_running:
            with suppress(subprocess.TimeoutExpired):
                child.wait(_POLL_SECONDS)
            is_running = child.returncode is None
            output += (fresh := reader.read())
            if fresh and show:
                console.stderr().write(fresh)
            if is_running and time.monotonic() > deadline:
                child.terminate()  # an rlboot then ends all that it has started
                with suppress(subprocess.TimeoutExpired):
                    child.wait(_SECONDS_TO_END)
                child.kill()
                raise FailedError("it had not ended in the time allowed")
    text = plain(bytes(output)).decode(errors="replace")
    if child.returncode:
        raise FailedError(f"it {describe_exit(child.returncode)}: {_last_words(text)}")
    return text


def answer_of(probe: str, *arguments: str) -> object:
    with probes.asking(os.environ) as (env, read_answer):
        output_of([*probes.command(probe), *arguments], env)
        return read_answer()


def _last_words(output: str) -> str:
    known, errors = explain_text(output), _ERROR.findall(output)
    return redacted((known.evidence if known else errors[0] if errors else output).strip().rpartition("\n")[2])[:500]

"""What may give the real job a file, a module or a command that is missing under `check`, which has no network."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from rlboot.specs.check import SUPPLIER
from rlboot.system.scripts import calls_in

_FETCHES = re.compile(
    r"(python[\d.]* -m )?(pip3?|uv|apt(-get)?|curl|wget|aws|gsutil|s5cmd|rclone|rsync|scp|hdfs|hf|huggingface-cli"
    r"|modelscope|git (clone|pull|submodule|lfs))( |$)"
)
_SEARCH_PATHS = ("PATH", "PYTHONPATH")
_FAILED_FOR_WANT_OF_SOMETHING = re.compile(
    r"name resolution|Network is unreachable|Could not resolve|ConnectionError|No such file or directory|cannot open"
)


def in_the_job(job: Sequence[str], env: Mapping[str, str]) -> str | None:
    """As the subject of a sentence."""
    if env.get(SUPPLIER):
        return env[SUPPLIER]
    if env.get("RLBOOT_SETUP", "").strip():
        return "RLBOOT_SETUP"
    searched = [env.get("PYTHONPATH", "")]
    for call in calls_in(job):
        if _FETCHES.match(" ".join([call.program, *call.words[1:3]])):
            return f"`{call.program}`{f' at {call.line}' if call.line else ''}"
        exported = dict(word.partition("=")[::2] for word in call.words[1:] if call.program == "export")
        searched += [value for name, value in {**call.env, **exported}.items() if name in _SEARCH_PATHS]
    named = (re.sub(r"^(~|\$\{?HOME\}?)", env.get("HOME", "/"), each) for each in ":".join(searched).split(":"))
    absent = (each for each in named if each.startswith("/") and not Path(each).is_dir())
    return next((f"a mount at {each}" for each in absent), None)


def in_the_output(output: str) -> str | None:
    return "an earlier line, which failed here," if _FAILED_FOR_WANT_OF_SOMETHING.search(output) else None

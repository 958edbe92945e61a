"""What may give the real job a file, a module or a command that is missing under `check`, which has no network."""

import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from string import Template

from rlboot.check import reading
from rlboot.specs.check import SUPPLIER
from rlboot.system.scripts import calls_in

_FETCHES_ANYTHING = re.compile(r"(apt(-get)?|curl|wget|aws|gsutil|s5cmd|rclone|rsync|scp|hdfs)( |$)")
_FETCHES_CODE_OR_DATA = re.compile(
    r"((python[\d.]* -m )?pip3? (-\S+ )*(install|download)|uv|hf|huggingface-cli|modelscope"
    r"|git (clone|pull|submodule|lfs))( |$)"
)
_SEARCH_PATHS = ("PATH", "PYTHONPATH")
_ADDED_TO_SYS_PATH = re.compile(r"""sys\.path\.\w+\((?:\d+, *)?["'](/[^"']+)""")
_FAILED_FOR_WANT_OF_SOMETHING = re.compile(
    r"^(?!(tee|rm): ).*"
    r"(name resolution|Network is unreachable|Could not resolve|ConnectionError|No such file or directory|cannot open)",
    re.MULTILINE,
)


def in_the_job(job: Sequence[str], env: Mapping[str, str], *, of_a_system_tool: bool = False) -> str | None:
    """As the subject of a sentence."""
    if env.get(SUPPLIER):
        return env[SUPPLIER]
    if env.get("RLBOOT_SETUP", "").strip():
        return "RLBOOT_SETUP"
    for call in calls_in(job):
        words = " ".join([call.program, *call.words[1:]])
        if _FETCHES_ANYTHING.match(words) or (_FETCHES_CODE_OR_DATA.match(words) and not of_a_system_tool):
            return f"`{call.program}`{f' at {call.line}' if call.line else ''}"
    variables = {**reading.assignments(job), **env}
    named = (each for value in _places_of_code(job, env) for each in _expanded(value, variables).split(":"))
    known = (re.sub(r"[^/]*\$.*", "", each) for each in named)  # up to a variable that did not expand
    absent = (each for each in known if each.startswith("/") and not Path(each).exists())
    return next((f"a mount at {each}" for each in absent), None)


def in_the_output(output: str) -> str | None:
    return "an earlier line, which failed here," if _FAILED_FOR_WANT_OF_SOMETHING.search(output) else None


def _places_of_code(job: Sequence[str], env: Mapping[str, str]) -> Iterator[str]:
    yield env.get("PYTHONPATH", "")
    for call in calls_in(job):
        exported = dict(word.partition("=")[::2] for word in call.words[1:] if call.program == "export")
        yield from (value for name, value in {**call.env, **exported}.items() if name in _SEARCH_PATHS)
        yield from call.words[1:2] if call.words[0] in ("source", ".") else ()
        yield from _ADDED_TO_SYS_PATH.findall(reading.python_of(call))


def _expanded(value: str, variables: Mapping[str, str]) -> str:
    """The image's own PATH names folders that need not exist."""
    known = {name: each for name, each in variables.items() if name not in _SEARCH_PATHS}
    value = re.sub(r"(?<![^:])~", "$HOME", value)
    return Template(Template(value).safe_substitute(known)).safe_substitute(known)

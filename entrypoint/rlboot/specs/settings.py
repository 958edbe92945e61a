"""The RLBOOT_* variables that tune rlboot, each declared once. The docs' table is made from this."""

import math
import re
import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from rlboot.specs import folders
from rlboot.specs.verdict import UsageError
from rlboot.util.redaction import redacted

ON = ("1", "true", "yes", "on")
ALARMS = ("nan-gradients", "no-reward-signal", "responses-truncated", "entropy-collapse")
SHUTDOWN_SECONDS = 30  # what rlboot needs after the job's stop timeout, to stop Ray and write the report


def _port(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 5 and 0 < int(text) < 65536):
        raise ValueError("a port from 1 to 65535")
    return int(text)


def _seconds(least: float) -> Callable[[str], float]:
    def parse(text: str) -> float:
        try:
            seconds = float(text)
        except ValueError:
            seconds = math.nan
        if not least <= seconds < math.inf:
            raise ValueError(f"a number of seconds, {least:g} or more")
        return seconds

    return parse


def _switch(text: str) -> bool:
    if text.lower() not in (*ON, "0", "false", "no", "off"):
        raise ValueError("1 or 0")
    return text.lower() in ON


def _whole(text: str) -> int:
    if not (text.isascii() and text.isdigit() and len(text) <= 6):
        raise ValueError("a whole number")
    return int(text)


def _unix_time(text: str) -> float:
    with suppress(ValueError):
        if (time := float(text)) == 0 or 1e9 <= time < 1e11:  # neither a duration nor milliseconds
            return time
    raise ValueError("a time in Unix seconds, as from `date -d '+8 hours' +%s`, or 0")


def _s3_uri(text: str) -> str:
    if not (found := re.fullmatch(r"s3://([\w.-]+(/.*?)?)/*", text, re.ASCII | re.IGNORECASE)):
        raise ValueError("of the form s3://BUCKET/PREFIX")
    return f"s3://{found[1]}"


def _runtime(text: str) -> str:
    if text.lower() not in ("ray", "torchrun"):
        raise ValueError("ray or torchrun")
    return text.lower()


def _words(text: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError:
        raise ValueError("words with all their quotes closed") from None


def _names(text: str) -> frozenset[str]:
    return frozenset(text.lower().replace(",", " ").replace("_", "-").split())


def _alarms(text: str) -> frozenset[str]:
    if not (names := _names(text)) <= {*ALARMS, "all"}:
        raise ValueError(f"all, or some of {', '.join(ALARMS)}")
    return frozenset(ALARMS) if "all" in names else names


def _setting(default: object, parse: Callable[[str], object], meaning: str, *, shown: str | None = None) -> Any:
    return field(default=default, metadata={"parse": parse, "meaning": meaning, "default": shown or str(default)})


@dataclass(frozen=True, repr=False)
class Settings:
    port: int = _setting(7654, _port, "The head's TCP port for the link.")
    token: str | None = _setting(
        None, str, "A secret that nodes must prove to each other. Ray's token derives from it.", shown="none"
    )
    job: str | None = _setting(
        None, str, "A name for the job. Nodes of another job are refused.", shown="the platform's"
    )
    runtime: str | None = _setting(
        None,
        _runtime,
        "`ray` runs the job once, on the head. `torchrun` runs it on every node.",
        shown="by the image and the command",
    )
    setup: str | None = _setting(
        None, str, "A shell command that every node runs once, before its runtime starts.", shown="none"
    )
    sidecar: str | None = _setting(None, str, "A shell command that runs on every node, beside the job.", shown="none")
    sidecar_port: int | None = _setting(
        None, _port, "The sidecar's TCP port. The job starts when it is open on every node.", shown="none"
    )
    sidecar_timeout: float = _setting(1800, _seconds(1), "Seconds to wait for the sidecar's port.")
    join_timeout: float = _setting(1200, _seconds(1), "Seconds to wait for all nodes, or for a replacement.")
    lost_timeout: float = _setting(60, _seconds(2), "Seconds without a heartbeat after which a node is lost.")
    stall_timeout: float | None = _setting(
        None,
        _seconds(0),
        "Seconds of silence that end the job; 0 is never. Unset, only a trainer that rlboot has heard from is ended.",
        shown="the longer of 2 h and 5 times the longest silence so far",
    )
    stop_timeout: float = _setting(90, _seconds(0), "Seconds that a job gets to end after a stop signal.")
    deadline: float | None = _setting(
        None,
        _unix_time,
        "When the platform will end the job, in Unix seconds; 0 is never. The job saves and stops before that.",
        shown="the platform's",
    )
    time_limit: float | None = _setting(
        None, _seconds(1), "A deadline, as seconds from this node's start. The earlier of the two counts.", shown="none"
    )
    checkpoint_uri: str | None = _setting(
        None, _s3_uri, "An S3 prefix for checkpoints, model and report. A start resumes from there.", shown="none"
    )
    upload_timeout: float = _setting(900, _seconds(0), "Seconds that a node waits at its end for each upload to S3.")
    restarts: int = _setting(
        0, _whole, "How often the job is tried again in place, after a lost worker or a fault that is not its own."
    )
    min_nodes: int | None = _setting(
        None, _whole, "How few nodes a later attempt may have, if a lost one is not replaced in time.", shown="all"
    )
    output: Path | None = _setting(
        None, Path, "The folder for report.json, on every node.", shown="the platform's, else a temporary folder"
    )
    keep_mb: int = _setting(256, _whole, "How many MB of the working folder's new files each node copies there.")
    end_on: frozenset[str] = _setting(
        frozenset(), _alarms, "Alarms that end the job, with commas between, or `all`.", shown="none"
    )
    log_dir: Path | None = _setting(
        None, Path, "A folder in which each node also appends its output to node-RANK.log.", shown="none"
    )
    model_dir: Path = _setting(folders.MODEL, Path, "The folder for the trained model, on the head.")
    rehearse: bool = _setting(False, _switch, "1 runs the job on CPUs.", shown="0")
    fork_server: bool | None = _setting(
        None,
        _switch,
        "1 forks verl's processes from one on each node that has done their imports. The head's value counts.",
        shown="1 in a rehearsal of verl, else 0",
    )
    skip: frozenset[str] = _setting(frozenset(), _names, "Checks to skip, with commas between.", shown="none")
    traceback: bool = _setting(False, _switch, "1 shows where each of rlboot's errors was raised.", shown="0")
    dashboard: str | None = _setting(
        None, str, "The address for Ray's whole dashboard on the head. `ray job submit` does not need it.", shown="off"
    )
    server_gpus: int | None = _setting(
        None, _whole, "TRL: how many GPUs the vLLM server gets. 0 is no server.", shown="by the cluster's shape"
    )
    uneven: bool = _setting(False, _switch, "TRL: 1 lets the rest of a split node train beside whole ones.", shown="0")
    server_args: tuple[str, ...] = _setting((), _words, "TRL: further options of `vllm serve`.", shown="none")
    server_timeout: float = _setting(1800, _seconds(1), "TRL: seconds to wait for the server's health.")
    server_port: int = _setting(8000, _port, "TRL: the server's HTTP port.")
    server_peer_port: int = _setting(29501, _port, "TRL: where the nodes of one server meet, on the first of them.")
    sync_port: int = _setting(51216, _port, "TRL: the head's port for sending weights to the server.")
    trainer_port: int = _setting(29500, _port, "Where torchrun's nodes meet, on the head.")

    @classmethod
    def read(cls, env: Mapping[str, str]) -> "Settings":
        values, problems = {}, []
        for setting in fields(cls):
            variable = variable_of(setting.name)
            if text := env.get(variable, "").strip():
                try:
                    values[setting.name] = setting.metadata["parse"](text)
                except ValueError as wanted:
                    problems.append(f"{variable} is {_quoted(text)}, but must be {wanted}.")
        if problems:
            raise UsageError(" ".join(problems), "Correct or unset it.")
        return cls(**values)


def _quoted(text: str) -> str:
    return repr(redacted(text)[:40])


def variable_of(setting: str) -> str:
    return f"RLBOOT_{setting.upper()}"

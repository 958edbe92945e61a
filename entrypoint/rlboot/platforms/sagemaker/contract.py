"""SageMaker's container contract, and the part of its training toolkit that scripts rely on."""

import asyncio
import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlboot import probes, trainers
from rlboot.platforms.base import Cluster, Contract, Surroundings, json_object
from rlboot.platforms.sagemaker import ending, hyperparameters
from rlboot.specs.facts import Facts
from rlboot.specs.folders import ML
from rlboot.specs.image import Image
from rlboot.specs.settings import Settings
from rlboot.specs.verdict import Outcome, Verdict, VerdictError
from rlboot.system import command
from rlboot.system.processes import Processes, last_lines
from rlboot.system.resources import usable_cpus
from rlboot.util.console import say
from rlboot.util.files import save_or_warn
from rlboot.util.redaction import redacted

_SECONDS_TO_FETCH = 900
_SECONDS_TO_INSTALL = 1800
_COMPILED_TOGETHER = ("torch", "vllm", "sglang", "flash-attn")
_LONGEST_VARIABLE = 100_000  # with one over 128 KiB, no program can start


class SageMaker(Contract):
    def __init__(self) -> None:
        self._since = time.time()

    async def prepare(self, cluster: Cluster, facts: Facts, env: dict[str, str], processes: Processes) -> None:
        given = _config("hyperparameters")
        for name, value in _variables(cluster, facts, given).items():
            if len(value) < _LONGEST_VARIABLE:
                env.setdefault(name, value)
        if source := _setting("sagemaker_submit_directory", given, env):
            region = env.get("AWS_REGION") or _setting("sagemaker_region", given, env)
            code = await _fetch(source, region, facts, env, processes)
            os.chdir(code)
            env["PYTHONPATH"] = ":".join(filter(None, [str(code), env.get("PYTHONPATH")]))
            if (code / "requirements.txt").is_file():
                await _install(code / "requirements.txt", facts, env, processes)

    def job(self, arguments: Sequence[str], env: Mapping[str, str]) -> list[str]:
        given = _config("hyperparameters")
        is_left_open = not arguments or arguments[0] == "train"
        words = (hyperparameters.unpacked(given) if is_left_open else None) or arguments
        program = _setting("sagemaker_program", given, env)
        is_script_mode = (
            bool(program) and is_left_open and words is arguments and not env.get("TRAIN_SCRIPT", "").strip()
        )
        if is_script_mode:
            script = next(filter(Path.is_file, (Path.cwd() / program, ML / "code" / program)), program)
            words = [*[sys.executable] * program.endswith(".py"), str(script), *arguments[1:]]  # whatever its shebang
        as_flags = is_script_mode or trainers.of(Image.load()).takes_flags
        return [*command.resolve(words, env), *hyperparameters.as_arguments(given, flags=as_flags)]

    def record(self, verdict: Verdict) -> None:
        """SageMaker shows only the start of this file, and may take any node's."""
        if not verdict.exit_code:
            return
        path, jobs_own = ML / "output/failure", ""
        with suppress(OSError):
            jobs_own = redacted(path.read_text(errors="replace").strip()) if verdict.outcome == "failed" else ""
        ours = f"{verdict.cause or verdict.outcome} (exit {verdict.exit_code}): {verdict.message}"
        parts = [jobs_own, ours] if not verdict.cause else [ours, jobs_own]
        save_or_warn(path, "\n".join(filter(None, [*parts, verdict.evidence[-500:], verdict.fix])) + "\n")

    async def linger(self, settings: Settings, must_leave: "asyncio.Future[None]") -> None:
        await ending.await_uploads(self._since, settings.upload_timeout, must_leave)


def _config(name: str) -> dict[str, Any]:
    path, files = str(ML / f"input/config/{name}.json"), Surroundings({}, Path("/"), "")
    return json_object(files.json_file(path, path), path) if files.has_file(path) else {}


def _setting(key: str, given: Mapping[str, object], env: Mapping[str, str]) -> str:
    """One of the SDK's own. An image may also give it as a variable."""
    return hyperparameters.text_of(given[key]) if key in given else env.get(key.upper(), "").strip()


def _variables(cluster: Cluster, facts: Facts, given: Mapping[str, object]) -> dict[str, str]:
    resources, channels = _config("resourceconfig"), _config("inputdataconfig")
    own = hyperparameters.users(given)
    values = {key: hyperparameters.value_of(value) if isinstance(value, str) else value for key, value in own.items()}
    folders = {name: str(ML / "input/data" / name) for name in sorted(channels)}
    about = {
        "hosts": sorted(cluster.hosts),
        "current_host": facts.name,
        "master_hostname": cluster.head,
        "current_instance_type": resources.get("current_instance_type"),
        "current_instance_group": resources.get("current_group_name"),
        "network_interface_name": cluster.interface,
        "num_gpus": facts.ray_gpus,
        "num_cpus": usable_cpus(),
        "input_dir": str(ML / "input"),
        "input_config_dir": str(ML / "input/config"),
        "model_dir": str(ML / "model"),
        "output_dir": str(ML / "output"),
        "output_data_dir": str(ML / "output/data"),
        "input_data_config": channels,
        "resource_config": resources or None,
        "user_entry_point": _setting("sagemaker_program", given, {}) or None,
    }
    named = {
        **about,
        "host_count": cluster.nodes,
        "master_addr": cluster.head,
        "channels": list(folders),
        "hps": values,
        "user_args": hyperparameters.as_arguments(given, flags=True),
        "training_env": {**about, "job_name": cluster.job, "channel_input_dirs": folders, "hyperparameters": values},
        **{f"channel_{name}": folder for name, folder in folders.items()},
        **{f"hp_{key}": hyperparameters.text_of(value) for key, value in own.items()},
    }
    return {
        "SM_" + re.sub(r"\W", "_", name, flags=re.ASCII).upper(): value if isinstance(value, str) else json.dumps(value)
        for name, value in named.items()
        if value is not None
    }


async def _fetch(source: str, region: str, facts: Facts, env: Mapping[str, str], processes: Processes) -> Path:
    source = source.removeprefix("file://")
    if Path(source).is_dir():
        return Path(source)
    say(f"unpacking {source} into {ML / 'code'}")
    reply = await probes.run(processes, env, _SECONDS_TO_FETCH, "fetch_code", source, str(ML / "code"), region)
    if reply.answer is not True:
        message = f"Could not get the job's code from {source}, on {facts.label}: {reply.answer or 'see above'}."
        fix = "Check source_dir, and that the job's role may read that object (s3:GetObject)."
        raise VerdictError(Outcome.BAD_USAGE.because(message, fix, evidence="" if reply.answer else reply.last_words))
    return ML / "code"


async def _install(requirements: Path, facts: Facts, env: Mapping[str, str], processes: Processes) -> None:
    say(f"installing {requirements}")
    with tempfile.NamedTemporaryFile("w", suffix=".txt") as held:
        pins = [f"{name}=={version}" for name, version in facts.versions.items() if name in _COMPILED_TOGETHER]
        print(*pins, sep="\n", file=held, flush=True)
        pip = [sys.executable, "-m", "pip", "install", "--no-input", "--disable-pip-version-check"]
        done = await processes.run([*pip, "-c", held.name, "-r", str(requirements)], env, _SECONDS_TO_INSTALL)
    if done.exit_code:
        message = f"pip could not install {requirements} on {facts.label}."
        fix = "Correct it, or bake those packages in with `rlbake build --pip`. It may not replace torch or the engine."
        raise VerdictError(Outcome.BAD_USAGE.because(message, fix, evidence=last_lines(done.output)))

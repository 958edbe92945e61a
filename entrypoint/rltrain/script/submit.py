"""`ray job submit`: Ray's own command, with the script's exports and the job's exit code. `check` runs the job here."""

import importlib.util
import os
import secrets
import shlex
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rlboot.specs import check
from rlboot.specs.findings import DEFAULT, NOT_CHECKED, Finding
from rlboot.specs.script import Start
from rlboot.system.processes import shell_exit_code
from rltrain.script import entrypoint, notes
from rltrain.script.exports import Exports

_VERLS_RUNTIME_ENV = "trainer/runtime_env.yaml"
_SUPPLIERS = ("pip", "uv", "conda", "py_modules", "py_executable")


def main(options: Sequence[str]) -> int:
    exports = None if notes.is_check() else Exports.since(Start.load())  # before Ray's import adds its own
    import click
    from ray.dashboard.modules.job.cli import submit

    try:
        context = submit.make_context("ray job submit", list(options))
    except click.exceptions.Exit as done:
        return int(done.exit_code)
    except click.ClickException as error:
        error.show()
        return int(error.exit_code)
    job = context.params
    job["runtime_env"] = job["runtime_env"] and _found(job["runtime_env"])
    job["submission_id"] = job["submission_id"] or job["job_id"] or f"raysubmit_{secrets.token_hex(8)}"
    command, runtime_env = shlex.join(job["entrypoint"]), _runtime_env_of(job)
    if not exports:
        print(f"Job '{job['submission_id']}' submitted successfully", flush=True)
        return _run_here(command, runtime_env)
    job["entrypoint"] = entrypoint.around(command, exports, runtime_env)
    try:
        with context:
            submit.invoke(context)
    except SystemExit as failure:  # Ray says 1, whatever the job said
        return _exit_code_of(job["submission_id"]) if failure.code else 0
    return 0


def _found(named: str) -> str | None:
    """verl's recipes name a file that a checkout of verl has, and its wheel lacks."""
    verl = importlib.util.find_spec("verl")
    if Path(named).exists() or not (Path(named).match(f"verl/{_VERLS_RUNTIME_ENV}") and verl and verl.origin):
        return named
    found = str(shipped) if (shipped := Path(verl.origin).parent / _VERLS_RUNTIME_ENV).exists() else None
    notes.once(
        Finding(DEFAULT, f"{f'--runtime-env={found}' if found else 'no --runtime-env'}, since there is no {named}")
    )
    return found


def _runtime_env_of(job: Mapping[str, Any]) -> dict[str, Any]:
    from ray.dashboard.modules.dashboard_sdk import parse_runtime_env_args

    named = parse_runtime_env_args(job["runtime_env"], job["runtime_env_json"]) or {}
    return {**named, "working_dir": job["working_dir"] or named.get("working_dir")}


def _exit_code_of(submission_id: str) -> int:
    from ray.job_submission import JobSubmissionClient

    return shell_exit_code(JobSubmissionClient().get_job_info(submission_id).driver_exit_code or 1)


def _run_here(command: str, runtime_env: Mapping[str, Any]) -> int:
    from ray.runtime_env import RuntimeEnv

    variables = RuntimeEnv(env_vars=runtime_env.get("env_vars")).env_vars()  # it refuses a value that is not text
    env = {**os.environ, **{name: os.path.expandvars(value) for name, value in variables.items()}}
    absent, folder = [key for key in _SUPPLIERS if runtime_env.get(key)], runtime_env["working_dir"]
    if folder and ("://" in folder or Path(folder).is_file()):  # an archive
        absent, folder = [*absent, "working_dir"], None
    if absent:
        env[check.SUPPLIER] = "the job's runtime env"
        message = f"The job's runtime env has {' and '.join(absent)}, which Ray sets up only in a real run."
        notes.once(Finding(NOT_CHECKED, message, "Bake packages and code in with `rlbake build --pip` and `--src`."))
    if folder and not Path(folder).is_dir():
        sys.exit(f"ValueError: directory {folder} must be an existing directory or a zip package")
    if folder:
        env["PYTHONPATH"] = ":".join(filter(None, [str(Path(folder).absolute()), env.get("PYTHONPATH")]))
    return shell_exit_code(subprocess.call(command, shell=True, env=env, cwd=folder))

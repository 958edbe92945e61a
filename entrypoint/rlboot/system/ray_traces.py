"""What Ray's processes and log files on this node show. Importing Ray to ask it would take seconds."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from rlboot.system import network
from rlboot.system.procfs import Process

_RAYS_OWN = re.compile(
    r"^ray(::IDLE|::Dashboard|::RuntimeEnv|-dashboard)|-packages/ray/|\bray start\b|-m ray\.util\."
    r"|^sleep 1$"  # left by the shell loop with which Ray watches a submitted job
)
# A worker notes each task and actor in its log. These are the job's id, preflight's actor and the launcher's task.
_NO_WORK = re.compile(rb"(:job_id:\w+\n|:(actor|task)_name:(Tester\S*|rlboot_call)\n)*")


def folder(env: Mapping[str, str]) -> Path:
    return Path(env.get("RAY_TMPDIR") or env.get("TMPDIR") or "/tmp", "ray")


def logs(env: Mapping[str, str]) -> Path:
    return folder(env) / "session_latest" / "logs"


def is_rays_own(process: Process) -> bool:
    return bool(_RAYS_OWN.search(" ".join(_as_typed(process)[:3]))) and not process.is_shell


def has_imported_ray(process: Process) -> bool:
    return "/ray/_raylet." in process.read("maps")


def submitted_commands(among: Collection[Process]) -> list[Process]:
    """Those of `ray job submit`. Each has a sibling that kills its group once its supervisor has gone."""
    supervisors = {process.pid for process in among if process.name.startswith("ray::JobSuperv")}
    return [each for each in among if each.parent in supervisors and not each.words[-1].startswith("while kill -s 0")]


def relays_a_jobs_output(process: Process) -> bool:
    return bool(re.search(r"\bray job (submit|logs)\b", " ".join(_as_typed(process)[:4]))) and not process.is_shell


def has_had_a_job(env: Mapping[str, str]) -> bool:
    return any(logs(env).glob("job-driver-*.log"))


def dashboards(among: Collection[Process]) -> list[Process]:
    return [each for each in among if any(word.endswith("/ray/dashboard/dashboard.py") for word in each.words[:3])]


def dashboard_url(among: Collection[Process]) -> str | None:
    """Of the one that takes jobs. With the dashboard off, Ray runs one that serves nothing."""
    for process in dashboards(among):
        options = {name: value for name, _, value in (word.partition("=") for word in process.words)}
        if "--port" in options and not options.keys() & {"--disable-frontend", "--minimal"}:
            host = network.LOOPBACK if options["--host"] == "0.0.0.0" else options["--host"]
            return f"http://{network.endpoint(host, int(options['--port']))}"
    return None


def drivers(env: Mapping[str, str]) -> dict[int, Path]:
    """The log of each process on this node that has called `ray.init`, by its pid."""
    files = {file.stem.rpartition("_")[2]: file for file in logs(env).glob("python-core-driver-*.log")}
    return {int(pid): file for pid, file in files.items() if pid.isdecimal()}


def last_driver_end(env: Mapping[str, str]) -> float:
    """When the last of those that have ended did so, or 0."""
    with suppress(OSError):
        ended = [file for pid, file in drivers(env).items() if not Path("/proc", str(pid)).exists()]
        return max((file.stat().st_mtime for file in ended), default=0)
    return 0


def ran_no_task(env: Mapping[str, str]) -> bool:
    """False unless the logs surely show it."""
    with suppress(OSError):
        files = list(logs(env).glob("worker-*.out*"))
        return logs(env).is_dir() and all(f.stat().st_size < 4096 and _NO_WORK.fullmatch(f.read_bytes()) for f in files)
    return False


def _as_typed(process: Process) -> list[str]:
    """A script's `ray` runs as `python -m rltrain.script ray`."""
    words = process.words
    return words[3:] if words[1:3] == ["-m", "rltrain.script"] else words

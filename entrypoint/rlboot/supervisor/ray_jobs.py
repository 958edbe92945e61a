"""The jobs that `ray job submit` has given to a Ray on this node, as its dashboard lists them."""

import asyncio
import json
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPException
from urllib.request import ProxyHandler, Request, build_opener

from rlboot.specs import script
from rlboot.specs.verdict import Outcome, VerdictError
from rlboot.system import ray_traces
from rlboot.system.processes import Processes, shell_exit_code
from rlboot.util.records import decode

_SECONDS_FOR_AN_ANSWER = 20
_TRIES = 15
_SECONDS_BETWEEN_TRIES = 1


@dataclass(frozen=True)
class RayJob:
    submission_id: str | None = None  # None for a driver that was not submitted
    status: str = ""
    start_time: int | None = None  # in milliseconds
    end_time: int | None = None
    driver_exit_code: int | None = None

    @property
    def is_running(self) -> bool:
        return self.status in ("PENDING", "RUNNING")

    @property
    def exit_code(self) -> int:
        if self.status == "FAILED":
            return shell_exit_code(self.driver_exit_code or 1)
        return Outcome.STOPPED.exit_code if self.status == "STOPPED" else 0


class Dashboard:
    def __init__(self, url: str, env: Mapping[str, str]) -> None:
        self._url = url
        self.env = {**env, "RAY_ADDRESS": url, "RAY_API_SERVER_ADDRESS": url}
        self.env.pop(script.START, None)  # so that the hook leaves rlboot's own `ray job logs` alone

    @classmethod
    def find(cls, processes: Processes, env: Mapping[str, str]) -> "Dashboard | None":
        """With none, no job has been submitted."""
        url = ray_traces.dashboard_url(processes.descendants())
        return cls(url, env) if url else None

    def log_command(self, job: RayJob) -> list[str]:
        return [sys.executable, "-m", "ray.scripts.scripts", "job", "logs", "--follow", job.submission_id or ""]

    async def jobs(self) -> list[RayJob]:
        """Raises VerdictError if it has taken a job and does not answer."""
        for _ in range(_TRIES):
            with suppress(OSError, HTTPException, ValueError):
                return [job for job in await asyncio.to_thread(self._fetch) if job.submission_id]
            if not ray_traces.has_had_a_job(self.env):
                return []
            await asyncio.sleep(_SECONDS_BETWEEN_TRIES)
        message = f"Ray's dashboard at {self._url} does not answer, so rlboot cannot tell how the submitted job ended."
        raise VerdictError(Outcome.LOST.because(message, f"Read dashboard.log in {ray_traces.logs(self.env)}."))

    def _fetch(self) -> list[RayJob]:
        headers = {"Authorization": f"Bearer {token}"} if (token := self.env.get("RAY_AUTH_TOKEN")) else {}
        request = Request(f"{self._url}/api/jobs/", headers=headers)
        with build_opener(ProxyHandler({})).open(request, timeout=_SECONDS_FOR_AN_ANSWER) as answer:
            return [decode(RayJob, job) for job in json.load(answer)]

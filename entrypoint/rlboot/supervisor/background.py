"""After a script has exited 0: wait for the work that it left running, and show that work's output.

The work is any trainer, any submitted Ray job, or else the last Ray driver that the script started. What was already
running when other work finished was only there to serve it, as a reward server is.
"""

import asyncio
import os
import time
from collections.abc import Mapping, Sequence

from rlboot.state import Attempt
from rlboot.supervisor.ending import Failure
from rlboot.supervisor.leftovers import Leftover
from rlboot.supervisor.ray_jobs import Dashboard, RayJob
from rlboot.system import procfs, ray_traces
from rlboot.system.job import JobProcess, Watcher
from rlboot.system.procfs import Process
from rlboot.util.console import say

_SECONDS_BETWEEN_FIRST_LOOKS, _SECONDS_BETWEEN_LOOKS = 0.1, 1
_OLDEST_LATE_STARTER = 60  # seconds. An older process that has not shown itself to be a trainer is none.
_CLOCK_SLACK = 0.05  # a process's start is known only to the kernel's tick
_SECONDS_FOR_A_LOGS_END = 15


class Background:
    def __init__(self, attempt: Attempt, job: JobProcess, env: Mapping[str, str], watcher: Watcher) -> None:
        self._attempt, self._processes, self._job, self._env = attempt, attempt.node.processes, job, env
        self._watcher, self._job_started = watcher, time.time()
        self._script_ended = 0.0
        self._leftovers: dict[Process, Leftover] = {}
        self._settled: set[Leftover] = set()  # waited for, or found to be beside work that was
        self._followers: dict[str, JobProcess] = {}
        self._dashboard: Dashboard | None = None
        self._ray_jobs: list[RayJob] = []
        self.strays: list[str] = []

    async def wait(self) -> Failure | None:
        """Returns the first failure of that work. `strays` then names all else that is still running."""
        self._script_ended = max(each.time for each in self._processes.reaped if each.pid == self._job.pid)
        self._look()
        self._dashboard = Dashboard.find(self._processes, self._env)
        await self._list_ray_jobs()
        failure = self._last_ray_jobs_failure()
        wanted_jobs_since = max([self._last_trainer_end(), *((job.end_time or 0) / 1000 for job in self._ray_jobs)])
        while any(work := await self._find_work(wanted_jobs_since)):
            failure = await self._wait_for(*work) or failure
        self.strays = [each.title for each in self._leftovers.values() if each.is_alive]
        self.strays += [f"Ray job {job.submission_id}" for job in self._ray_jobs if job.is_running]
        for stray in self.strays:
            say(f"warning: the job has left {stray} running. It does not look like the job's work, so it is ended.")
        return failure or await self._early_failure()

    async def last_output(self, seconds: float = 1) -> None:
        if exits := [asyncio.ensure_future(follower.exit_code()) for follower in self._followers.values()]:
            await asyncio.wait(exits, timeout=seconds)
        for follower in self._followers.values():
            await follower.last_output(0)

    async def _find_work(self, wanted_jobs_since: float) -> tuple[list[Leftover], list[RayJob]]:
        """It may take a moment to show itself: `nohup python train.py &` has not even become Python yet."""
        since, now = max(self._last_trainer_end(), ray_traces.last_driver_end(self._env)) - _CLOCK_SLACK, time.time()
        while True:
            trainers = [each for each in self._leftovers.values() if each.has_a_launcher]
            is_training_in_ray = not trainers and any(map(_is_alive, self._attempt.history.running))
            jobs = [job for job in self._ray_jobs if job.is_running]
            jobs = [job for job in jobs if is_training_in_ray or (job.start_time or 0) / 1000 > wanted_jobs_since]
            if trainers or jobs:
                return trainers, jobs
            candidates = [
                each
                for root, each in sorted(self._leftovers.items(), reverse=True)
                if root.started > since and each not in self._settled
                if each.is_work or (each.may_become_work and root.started > now - _OLDEST_LATE_STARTER)
            ]
            if not candidates or candidates[0].is_work:  # with its twins, as a loop over settings leaves them
                return [each for each in candidates if each.title == candidates[0].title], []
            await asyncio.sleep(_SECONDS_BETWEEN_FIRST_LOOKS)
            self._look()
            await self._list_ray_jobs()

    async def _wait_for(self, leftovers: Sequence[Leftover], jobs: Sequence[RayJob]) -> Failure | None:
        self._settled.update(self._leftovers.values())
        ids = [job.submission_id for job in jobs]
        for name in (*(each.title for each in leftovers), *(f"Ray job {each}" for each in ids)):
            say(f"the script has exited, and has left {name} running. Waiting for it.")
        for job in jobs:
            if self._dashboard:
                self._follow(job.submission_id or "", self._dashboard.log_command(job), self._dashboard.env)
        while True:
            for each in leftovers:
                self._follow_logs(each)
            jobs = [job for job in self._ray_jobs if job.submission_id in ids]
            if not any(each.is_alive for each in leftovers) and not any(job.is_running for job in jobs):
                break
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
            self._look()
            if ids or not any(each.is_alive for each in leftovers):
                await self._list_ray_jobs()
        await self.last_output(_SECONDS_FOR_A_LOGS_END)
        endings = [Failure(f"Ray job {job.submission_id}", job.exit_code) for job in jobs]
        endings += [Failure(_subject(each), each.exit_code or 0) for each in leftovers]
        return next((ending for ending in endings if ending.exit_code), None)

    def _look(self) -> None:
        for root in self._job.roots():
            if not ray_traces.is_rays_own(root):
                self._leftovers.setdefault(root, Leftover(root))
        everything, launchers = self._processes.descendants(), self._attempt.history.refresh().running
        self._processes.reap()
        exit_codes = {each.pid: each.exit_code for each in self._processes.reaped if each.time >= self._script_ended}
        for root, leftover in self._leftovers.items():
            leftover.exit_code = exit_codes.get(root.pid, leftover.exit_code)
            leftover.observe(procfs.trees([each for each in everything if each == root], everything), launchers)

    async def _list_ray_jobs(self) -> None:
        self._ray_jobs = await self._dashboard.jobs() if self._dashboard else []

    def _last_trainer_end(self) -> float:
        return max((each.time for each in self._attempt.history.exits), default=0)

    def _last_ray_jobs_failure(self) -> Failure | None:
        """A script need not have noticed it, with --no-wait or behind a pipe."""
        last = max(self._ray_jobs, key=lambda job: job.start_time or 0, default=None)
        return Failure(f"Ray job {last.submission_id}", last.exit_code) if last and last.status == "FAILED" else None

    async def _early_failure(self) -> Failure | None:
        """Where nothing else did any work, what failed straight after the script's end was meant to."""
        if self._settled or max(self._last_trainer_end(), ray_traces.last_driver_end(self._env)) > self._job_started:
            return None
        known = {root.pid: each for root, each in self._leftovers.items()}
        for orphan in self._processes.reaped:
            is_the_jobs = orphan.pid in known or orphan.session == self._job.pid
            if is_the_jobs and orphan.time >= self._script_ended and 0 < orphan.exit_code < 128:  # more is a `kill`
                if leftover := known.get(orphan.pid):
                    self._follow_logs(leftover)
                    await self.last_output()
                return Failure(_subject(leftover), orphan.exit_code)
        return None

    def _follow_logs(self, leftover: Leftover) -> None:
        for path, start in leftover.logs.items():
            options = [f"--bytes=+{start + 1}", "--follow", "--sleep-interval=0.2", f"--pid={leftover.root.pid}"]
            self._follow(path, ["tail", *options, path], self._env)

    def _follow(self, key: str, command: Sequence[str], env: Mapping[str, str]) -> None:
        if key not in self._followers:
            follower = JobProcess(self._processes, command, env, self._watcher)
            self._followers[key] = self._attempt.resources.enter_context(follower)


def _subject(leftover: Leftover | None) -> str:
    return f"The script's background job, {leftover.title}," if leftover else "The script's background job"


def _is_alive(pid: int) -> bool:
    return os.path.exists(f"/proc/{pid}")  # noqa: PTH110

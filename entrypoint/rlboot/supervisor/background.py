"""After a script has exited 0: wait for the work that it left running, and show that work's output.

The work is every trainer and submitted Ray job; or else the last Ray driver that the script started; or else a script
that stays busy. What was already running when other work finished was only there to serve it, as a reward server is.
"""

import asyncio
import signal
import time
from collections.abc import Mapping, Sequence
from itertools import takewhile

from rlboot.state import Attempt
from rlboot.supervisor import leftovers
from rlboot.supervisor.ending import Failure
from rlboot.supervisor.leftovers import Leftover
from rlboot.supervisor.ray_jobs import Dashboard, RayJob
from rlboot.system import procfs, ray_traces
from rlboot.system.job import JobProcess, Watcher
from rlboot.system.procfs import Process
from rlboot.system.signals import STOPS
from rlboot.util.console import say

_SECONDS_BETWEEN_FIRST_LOOKS, _SECONDS_BETWEEN_LOOKS = 0.1, 1
_OLDEST_LATE_STARTER = 60  # seconds. An older process that has not shown itself to be a trainer is none.
_CLOCK_SLACK = 0.05  # a process's start is known only to the kernel's tick
_SECONDS_FOR_A_LOGS_END = 15
_SECONDS_TO_DIE = 5
_CLEAN_EXITS = (0, *(128 + number for number in (*STOPS, signal.SIGPIPE)))


class Background:
    def __init__(self, attempt: Attempt, job: JobProcess, env: Mapping[str, str], watcher: Watcher) -> None:
        self._attempt, self._processes, self._job, self._env = attempt, attempt.node.processes, job, env
        self._watcher = watcher
        self._leftovers: dict[Process, Leftover] = {}
        self._settled: set[Leftover] = set()  # waited for, or found to be beside work that was
        self._followers: dict[str, JobProcess] = {}
        self._dashboard: Dashboard | None = None
        self._ray_jobs: list[RayJob] = []
        self.strays: list[str] = []

    async def wait(self) -> Failure | None:
        """Returns the first failure of that work. `strays` then names all else that is still running."""
        self._look()
        await self._list_ray_jobs()
        failure = self._last_ray_jobs_failure()
        served_until = max([self._last_trainer_end(), *((job.end_time or 0) / 1000 for job in self._ray_jobs)])
        while any(work := await self._find_work(served_until)):
            failure = await self._wait_for(*work) or failure
        self.strays = [each.title for each in self._leftovers.values() if each.is_alive and not each.is_a_relay]
        self.strays += [f"Ray job {job.submission_id}" for job in self._ray_jobs if job.is_running]
        for stray in self.strays:
            say(f"warning: the job has left {stray} running. It does not look like the job's work, so it is ended.")
        return failure or await self._early_failure()

    async def last_output(self, seconds: float = 1) -> None:
        if exits := [asyncio.ensure_future(follower.exit_code()) for follower in self._followers.values()]:
            await asyncio.wait(exits, timeout=seconds)
        for follower in self._followers.values():
            await follower.last_output(0)

    async def _find_work(self, served_until: float) -> tuple[list[Leftover], list[RayJob]]:
        """It may take a while to show itself: `nohup python train.py &` has not even become Python yet."""
        since, began = self._last_work_end(), time.time()
        while True:
            named = [each for each in self._started_after(served_until) if each.has_a_trainers_name]
            trainers = [each for each in self._leftovers.values() if each.has_a_launcher or each in named]
            is_training_in_ray = not trainers and any(map(procfs.read, self._attempt.history.running))
            jobs = [job for job in self._ray_jobs if job.is_running]
            jobs = [job for job in jobs if is_training_in_ray or (job.start_time or 0) / 1000 > served_until]
            if trainers or jobs:
                return trainers, jobs
            drivers = [each for each in self._started_after(since) if each.has_a_driver]
            recent = self._started_after(max(since, began - _OLDEST_LATE_STARTER))
            starting = [each for each in takewhile(lambda each: not each.has_a_driver, recent) if each.is_active]
            if not starting or time.time() - began > leftovers.SECONDS_FOR_A_LIKELY_TRAINER:
                chosen = drivers or starting
                return [each for each in chosen if each.title == chosen[0].title], []  # several, in a sweep
            await asyncio.sleep(_SECONDS_BETWEEN_FIRST_LOOKS)
            self._look()
            await self._list_ray_jobs()

    async def _wait_for(self, work: Sequence[Leftover], jobs: Sequence[RayJob]) -> Failure | None:
        self._settled.update(self._leftovers.values())
        ids = [job.submission_id for job in jobs]
        for name in (*(each.title for each in work), *(f"Ray job {each}" for each in ids)):
            say(f"the script has exited, and has left {name} running. Waiting for it.")
        for job in jobs:
            if self._dashboard:
                self._follow(job.submission_id or "", self._dashboard.log_command(job), self._dashboard.env)
        while True:
            for each in work:
                self._follow_logs(each)
            jobs = [job for job in self._ray_jobs if job.submission_id in ids]
            if not any(each.is_active for each in work) and not any(job.is_running for job in jobs):
                break
            await asyncio.sleep(_SECONDS_BETWEEN_LOOKS)
            self._look()
            if ids or not any(each.is_active for each in work):
                await self._list_ray_jobs()
        await self.last_output(_SECONDS_FOR_A_LOGS_END)
        endings = [Failure(f"Ray job {job.submission_id}", job.exit_code) for job in jobs]
        endings += [Failure(_subject(each), each.exit_code or 0) for each in work]
        return next((ending for ending in endings if ending.exit_code), None)

    def _started_after(self, moment: float) -> list[Leftover]:
        """Those that are not settled yet, the newest first."""
        newest_first = sorted(self._leftovers.items(), reverse=True)
        return [
            each for root, each in newest_first if root.started > moment - _CLOCK_SLACK and each not in self._settled
        ]

    def _look(self) -> None:
        for root in self._job.roots():
            if not ray_traces.is_rays_own(root):
                self._leftovers.setdefault(root, Leftover(root))
        everything, launchers = self._processes.descendants(), self._attempt.history.refresh().running
        drivers = ray_traces.drivers(self._env)
        self._processes.reap()
        exit_codes = {each.process: each.exit_code for each in self._processes.reaped}
        for root, leftover in self._leftovers.items():
            leftover.exit_code = exit_codes.get(root, leftover.exit_code)
            tree = procfs.trees([each for each in everything if each == root], everything)
            leftover.observe(tree, launchers, drivers)

    async def _list_ray_jobs(self) -> None:
        # A `ray job submit` in the background may only now be starting the dashboard.
        self._dashboard = self._dashboard or Dashboard.find(self._processes, self._env)
        self._ray_jobs = await self._dashboard.jobs() if self._dashboard else []

    def _last_trainer_end(self) -> float:
        return max((each.time for each in self._attempt.history.exits), default=0)

    def _last_work_end(self) -> float:
        return max(self._last_trainer_end(), ray_traces.last_driver_end(self._env))

    def _last_ray_jobs_failure(self) -> Failure | None:
        """A script need not have noticed it, with --no-wait or behind a pipe."""
        last = max(self._ray_jobs, key=lambda job: job.start_time or 0, default=None)
        return Failure(f"Ray job {last.submission_id}", last.exit_code) if last and last.status == "FAILED" else None

    async def _early_failure(self) -> Failure | None:
        """The script's last act may have been to start work that failed before it could show itself."""
        if self._settled or self._attempt.history.running:
            return None
        since, reaped = self._last_work_end() - _CLOCK_SLACK, self._processes.reaped
        script_ended = max((each.time for each in reaped if each.process.pid == self._job.pid), default=0)
        for orphan in [each for each in reaped if each.time >= script_ended and each.process.started > since]:
            leftover = self._leftovers.get(orphan.process)
            is_the_jobs = leftover or orphan.process.session == self._job.pid
            # A script's last line is often a `kill` of its server, which may then exit with any code.
            was_killed = orphan.process.started + 1 < script_ended and orphan.time < script_ended + _SECONDS_TO_DIE
            if is_the_jobs and orphan.exit_code not in _CLEAN_EXITS and not was_killed:
                if leftover:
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

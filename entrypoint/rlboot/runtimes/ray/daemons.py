"""Start Ray's daemons on this node, and notice when they die."""

import asyncio
import signal
import time

from rlboot import probes
from rlboot.specs.image import distribution
from rlboot.specs.verdict import Outcome, VerdictError
from rlboot.state import Attempt
from rlboot.system import network, ray_traces
from rlboot.system.processes import TIMED_OUT, Cue, Finished, describe_exit, last_lines
from rlboot.util.console import say

GCS_PORT = 6379
SECONDS_TO_START = 300

# Even with statistics off, a Ray head posts one report. A URL that is none stops it before any connection.
PRIVATE = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "off"}
_TOO_SLOW = "timed out during startup"  # Ray's own limit, of which 30 s cannot be configured


class Daemons:
    def __init__(self, attempt: Attempt) -> None:
        self._attempt, self._node = attempt, attempt.node

    async def start_head(self, port: int, options: list[str]) -> None:
        dashboard = self._node.settings.dashboard
        has_client_server = distribution("grpcio")  # a bare `pip install ray` has none
        head = [
            "--head",
            f"--port={port}",
            *([f"--ray-client-server-port={network.free_port()}"] if has_client_server else []),
            *([f"--dashboard-host={dashboard}"] if dashboard else ["--include-dashboard=false"]),
        ]
        await self._start([*head, *options], ("gcs_server", "raylet"), cue=lambda: asyncio.sleep(0))

    async def start_worker(self, address: str, options: list[str], cue: Cue) -> None:
        """Ray is imported at once, while the head's still starts. It joins on the cue."""
        await self._start([f"--address={address}", *options], ("raylet",), cue)

    async def _start(self, options: list[str], daemons: tuple[str, ...], cue: Cue) -> None:
        processes, label = self._node.processes, self._node.facts.label
        started = await self._ray_start(options, cue)
        # `ray start` has exited, so its daemons are now rlboot's own children, and their deaths come as signals.
        running = {process.name: process.pid for process in processes.descendants(started.pid)}
        if started.exit_code != 0 or not running.keys() >= set(daemons):
            message = f"Ray did not start on {label}."
            fix = "See what Ray said above. Nodes need all TCP ports open to each other."
            if started.exit_code == TIMED_OUT or _TOO_SLOW in started.output:
                message = f"Ray did not start on {label} within {SECONDS_TO_START} s."
                fix = f"Check that node's load, memory and disk, and read {ray_traces.logs(self._attempt.env)} there."
            raise VerdictError(Outcome.NOT_FORMED.because(message, fix, evidence=last_lines(started.output)))
        for daemon in daemons:
            self._attempt.background(self._watch_daemon(daemon, processes.exit_of(running[daemon])))

    async def _ray_start(self, options: list[str], cue: Cue) -> Finished:
        """On a busy node Ray gives up long before rlboot would, so it gets more tries."""
        processes, deadline = self._node.processes, time.monotonic() + SECONDS_TO_START
        command = [*probes.command("ray_cli"), "start", f"--node-ip-address={self._node.facts.address}"]
        # Ports of the system's choosing never clash with another Ray on the same host.
        command += ["--dashboard-agent-listen-port=0", "--min-worker-port=0", "--max-worker-port=0", *options]
        env = {name: value for name, value in self._attempt.env.items() if name != "RAY_ADDRESS"}
        while True:
            started = await processes.run(command, env, SECONDS_TO_START, cue)
            if not started.exit_code or _TOO_SLOW not in started.output or time.monotonic() > deadline:
                return started
            say("warning: Ray timed out during its start, as it does on a busy node. Starting it again.")
            await processes.end(started.pid, signal.SIGKILL, 0)

    async def _watch_daemon(self, daemon: str, exit_code: "asyncio.Future[int]") -> None:
        message = f"Ray's {daemon} {describe_exit(await exit_code)} on {self._node.facts.label}."
        log = ray_traces.logs(self._attempt.env) / f"{daemon}.out"
        fix = f"Check whether that node ran out of memory, and read {log} there."
        raise VerdictError(Outcome.LOST.because(message, fix, cause="node-lost"))

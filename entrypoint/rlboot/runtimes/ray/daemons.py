"""Start Ray on this node, and notice when it dies."""

import asyncio
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from rlboot import probes
from rlboot.specs.image import distribution
from rlboot.specs.verdict import Outcome, VerdictError
from rlboot.state import Node
from rlboot.system import network, resources
from rlboot.system.processes import Cue, command_line, describe_exit, last_lines
from rlboot.util.wording import count

GCS_PORT = 6379
SECONDS_TO_START = 300

# Even with statistics off, a Ray head posts one report. A URL that is none stops it before any connection.
PRIVATE = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "off"}


@dataclass(frozen=True)
class Invitation:
    """How to join the head's Ray. The token is None when every node can work it out for itself."""

    address: str
    auth_mode: str
    token: str | None


async def start_head(node: Node, port: int, options: list[str]) -> None:
    dashboard, has_client_server = node.settings.dashboard, distribution("grpcio")  # a bare `pip install ray` has none
    head = [
        "--head",
        f"--port={port}",
        *([f"--ray-client-server-port={network.free_port()}"] if has_client_server else []),
        *([f"--dashboard-host={dashboard}"] if dashboard else ["--include-dashboard=false"]),
    ]
    await _start(node, [*head, *options], ("gcs_server", "raylet"), cue=lambda: asyncio.sleep(0))


async def start_worker(node: Node, address: str, options: list[str], cue: Cue) -> None:
    """Ray is imported at once, while the head's still starts. It joins on the cue."""
    await _start(node, [f"--address={address}", *options], ("raylet",), cue)


async def await_cluster(node: Node, nodes: int, gpus: int) -> list[int]:
    """Wait until Ray itself counts that many living nodes and GPUs. Returns each node's GPUs."""
    census = await probes.run(node.processes, node.env, SECONDS_TO_START, "nodes", str(nodes), str(gpus))
    if not isinstance(found := census.answer, list):
        raise VerdictError(
            Outcome.NOT_FORMED.because(
                f"Ray at {node.env['RAY_ADDRESS']} did not come to have {count(nodes, 'node')}.",
                "Check that nodes have all TCP ports open to each other.",
                evidence=census.last_words,
            )
        )
    return found


async def _start(node: Node, options: list[str], daemons: tuple[str, ...], cue: Cue) -> None:
    command = [*probes.command("ray_cli"), "start", f"--node-ip-address={node.facts.address}"]
    # Ports of the system's choosing never clash with another Ray on the same host.
    command += ["--dashboard-agent-listen-port=0", "--min-worker-port=0", "--max-worker-port=0", *options]
    env = {name: value for name, value in node.env.items() if name != "RAY_ADDRESS"}
    started = await node.processes.run(command, env, SECONDS_TO_START, cue)
    # `ray start` has exited, so its daemons are now rlboot's own children, and their deaths come as signals.
    running = {process.name: process.pid for process in node.processes.descendants(started.pid)}
    if started.exit_code != 0 or not running.keys() >= set(daemons):
        raise VerdictError(
            Outcome.NOT_FORMED.because(
                f"Ray did not start on {node.facts.label}.",
                "See what Ray said above. Nodes need all TCP ports open to each other.",
                evidence=last_lines(started.output),
            )
        )
    for daemon in daemons:
        node.background(_mourn(node, daemon, node.processes.exit_of(running[daemon])))


async def _mourn(node: Node, daemon: str, exit_code: "asyncio.Future[int]") -> None:
    death = describe_exit(await exit_code)
    # Launch scripts often end with `ray stop`, and such a job has not failed.
    if any(
        ("ray", "stop") in pairwise(Path(word).name for word in command_line(p)[:4])
        for p in node.processes.descendants()
    ):
        node.job_stopped_ray.set()
    if node.job_stopped_ray.is_set():
        return
    log = resources.ray_folder(node.env) / "session_latest" / "logs" / f"{daemon}.out"
    raise VerdictError(
        Outcome.LOST.because(
            f"Ray's {daemon} {death} on {node.facts.label}.",
            f"Check that node for a lack of memory, and read {log} there.",
            cause="node-lost",
        )
    )

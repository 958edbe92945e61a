"""Live one node's life, from discovery to the exit code."""

import asyncio
import os
import signal
import socket
from collections.abc import Sequence
from pathlib import Path

from rlboot import probes
from rlboot.agent.attached import Attached
from rlboot.agent.base import Role, announce
from rlboot.agent.on_ray import RayHead, RayWorker
from rlboot.agent.on_torchrun import TorchrunHead, TorchrunWorker
from rlboot.platforms import Cluster, Surroundings, discover, platform_of, ray, tractorun
from rlboot.specs.image import Image
from rlboot.specs.report import Report
from rlboot.specs.settings import Settings
from rlboot.specs.verdict import Outcome, Verdict, VerdictError
from rlboot.state import Node
from rlboot.system.processes import Processes
from rlboot.util.console import say

# The head and the worker, by the trainer's runtime.
_ROLES: dict[str, tuple[type[Role], type[Role]]] = {
    "ray": (RayHead, RayWorker),
    "torchrun": (TorchrunHead, TorchrunWorker),
}


def boot(arguments: Sequence[str]) -> int:
    verdict = asyncio.run(_live(arguments))
    # A launcher sends it when the first node exits, and it would become the exit code.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    return verdict.exit_code


async def _live(arguments: Sequence[str]) -> Verdict:
    # PID 1 ignores a signal for which it has no handler. Until a role takes over, there is nothing to wind down.
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: os._exit(Outcome.STOPPED.exit_code))
    processes = Processes()
    tractorun.open_vault(os.environ)
    try:
        settings = Settings.read(os.environ)
        cluster = await _discover(processes, settings)
    except VerdictError as error:
        if folder := os.environ.get("RLBOOT_OUTPUT", "").strip():
            Report(error.verdict).write(Path(folder))
        announce(error.verdict, platform_of(_surroundings()).contract())
        return error.verdict
    node = Node(cluster, settings, Image.load(), processes)
    if cluster.platform == ray.PLATFORM.name:
        return await Attached(node, arguments).live()
    role = _ROLES[node.trainer.runtime][cluster.rank > 0](node, arguments)
    part = "worker" if cluster.rank else "head"
    say(f"{node.facts.label} of {cluster.nodes}, {part}, on the {cluster.platform} platform")
    return await role.live()


def _surroundings() -> Surroundings:
    return Surroundings(os.environ, Path("/"), socket.gethostname())


async def _discover(processes: Processes, settings: Settings) -> Cluster:
    around = _surroundings()
    try:
        return discover(around)
    except tractorun.HeadUnknownError:
        say("asking tractorun for the head, which takes until every node has started")
    reply = await probes.run(processes, os.environ, settings.join_timeout, "tractorun_head")
    if not reply.answer:
        message = "MASTER_ADDR is not set, and tractorun did not name the head."
        fix = "Check that every node started, and that the image has tractorun: `rlbake build --pip tractorun`."
        raise VerdictError(Outcome.NOT_FORMED.because(message, fix, evidence=reply.last_words))
    return discover(around.with_value("MASTER_ADDR", reply.answer))

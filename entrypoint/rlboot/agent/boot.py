"""From the container's start to a Node, and from its verdict to the last line of the log."""

import asyncio
import os
import socket
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rlboot import probes, runtimes
from rlboot.agent import environment, life
from rlboot.agent.head import Head
from rlboot.agent.worker import Worker
from rlboot.platforms import Cluster, Surroundings, discover, platform_of, tractorun
from rlboot.specs import report as reports
from rlboot.specs.settings import Settings
from rlboot.specs.verdict import Outcome, UsageError, Verdict, VerdictError
from rlboot.state import Node, verdict_of
from rlboot.system.processes import Processes
from rlboot.system.signals import Signals
from rlboot.util import console
from rlboot.util.console import say
from rlboot.util.files import write_error

_SECONDS_FOR_THE_JOBS_LAST_LINES = 1
_SECONDS_FROM_A_STOP_TO_LEAVING = 105  # SageMaker kills after 120


def boot(arguments: Sequence[str]) -> int:
    verdict = asyncio.run(_run(arguments))
    console.stdout().flush(_SECONDS_FOR_THE_JOBS_LAST_LINES)
    console.warn_of_a_short_copy()
    if verdict.evidence:
        say("\n".join(f"| {line}" for line in verdict.evidence.splitlines()))
    cause = f", {verdict.cause}" if verdict.cause else ""
    say(f"{verdict.outcome} (exit {verdict.exit_code}{cause}): {verdict.sentence}")  # `explain` reads this line
    return verdict.exit_code


async def _run(arguments: Sequence[str]) -> Verdict:
    processes = Processes()
    with Signals() as signals:
        try:
            must_leave = asyncio.create_task(_long_after_a_stop(signals))
            verdict = await _live(node := await _make_node(arguments, processes, signals))
            await node.contract.linger(node.settings, must_leave)
            return verdict
        except Exception as error:  # outside any attempt, so there is no other node to tell
            verdict = verdict_of(error, socket.gethostname())
        if folder := os.environ.get("RLBOOT_OUTPUT", "").strip():
            reports.set_aside(Path(folder))
            reports.Report(verdict).write(Path(folder))
        platform_of(_surroundings()).contract().record(verdict)
        return verdict


async def _long_after_a_stop(signals: Signals) -> None:
    await signals.stopped.wait()
    await asyncio.sleep(_SECONDS_FROM_A_STOP_TO_LEAVING)


async def _make_node(arguments: Sequence[str], processes: Processes, signals: Signals) -> Node:
    tractorun.open_vault(os.environ)
    with suppress(UsageError):  # so early that the copy also tells of a bad setting
        _copy_the_output(discover(_surroundings()))
    settings = Settings.read(os.environ)
    require_a_temporary_folder()
    _copy_the_output(cluster := await _discover(processes, settings, signals))
    if cluster.port and not os.environ.get("RLBOOT_PORT", "").strip():
        settings = replace(settings, port=cluster.port)
    node = Node(arguments, cluster, settings, processes, signals)
    node.env = environment.of_node(node)
    return node


def _copy_the_output(cluster: Cluster) -> None:
    if folder := os.environ.get("RLBOOT_LOG_DIR", "").strip():
        console.copy_to(Path(folder, f"node-{cluster.rank}.log").absolute())


async def _live(node: Node) -> Verdict:
    cluster = node.cluster
    if node.settings.sidecar_port and not node.settings.sidecar:
        say("warning: RLBOOT_SIDECAR_PORT is set without RLBOOT_SIDECAR, so nothing waits for that port")
    if runtimes.is_attached(node):  # the other nodes are not rlboot's
        if node.settings.setup or node.settings.sidecar:
            say("warning: RLBOOT_SETUP and RLBOOT_SIDECAR run only here, and not on the nodes of RAY_ADDRESS")
        return await life.live(node, Head(node, nodes=1))
    role, part = (Worker, "worker") if cluster.rank else (Head, "head")
    say(f"{node.facts.label} of {cluster.nodes}, {part}, on the {cluster.platform} platform")
    return await life.live(node, role(node, cluster.nodes or 1))


def require_a_temporary_folder() -> None:
    try:
        tempfile.gettempdir()
    except FileNotFoundError:
        raise UsageError(
            f"This node has no temporary folder that can be written. /tmp: {write_error(Path('/tmp'))}.",
            "Mount /tmp, with --tmpfs /tmp or on Kubernetes an emptyDir, or set TMPDIR.",
        ) from None


def _surroundings() -> Surroundings:
    return Surroundings(os.environ, Path("/"), socket.gethostname())


async def _discover(processes: Processes, settings: Settings, signals: Signals) -> Cluster:
    around = _surroundings()
    try:
        return discover(around)
    except tractorun.HeadUnknownError:
        say("asking tractorun for the head's address. It answers when every node has started.")
    asking = asyncio.create_task(probes.run(processes, os.environ, settings.join_timeout, "tractorun_head"))
    await asyncio.wait([asking, asyncio.create_task(signals.stopped.wait())], return_when=asyncio.FIRST_COMPLETED)
    if not asking.done():
        raise VerdictError(Outcome.STOPPED.because(f"Stopped by {signals.stop_signal.name} to {around.hostname}."))
    if not (reply := asking.result()).answer:
        message = "MASTER_ADDR is not set, and tractorun did not name the head."
        fix = "Check that every node started, and that the image has tractorun: `rlbake build --pip tractorun`."
        raise VerdictError(Outcome.NOT_FORMED.because(message, fix, evidence=reply.last_words))
    address, _, port = str(reply.answer).partition(" ")
    return replace(discover(around.with_value("MASTER_ADDR", address)), port=int(port) if port.isdecimal() else None)

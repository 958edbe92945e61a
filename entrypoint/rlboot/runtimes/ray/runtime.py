"""Form the Ray cluster, and run the job on its head."""

import asyncio
import re
import secrets
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from rlboot import preflight, probes
from rlboot.link.channel import Channel, Topic
from rlboot.link.handshake import derive
from rlboot.link.hub import Hub
from rlboot.preflight import devices, fixes
from rlboot.runtimes.base import gpu_variables, node_variables
from rlboot.runtimes.ray.daemons import GCS_PORT, SECONDS_TO_START, Daemons
from rlboot.specs.image import distribution
from rlboot.specs.script import OWN_RAY, Start
from rlboot.specs.verdict import Outcome, Verdict, VerdictError
from rlboot.state import Attempt
from rlboot.supervisor import Supervisor
from rlboot.system import fork_server, network, ray_traces, resources
from rlboot.util.console import say
from rlboot.util.wording import count


@dataclass(frozen=True)
class Invitation:
    """How to join the head's Ray. The token is None when every node can work it out for itself."""

    address: str
    auth_mode: str
    token: str | None
    preloads: tuple[str, ...] = ()  # for each node's fork server. With none, it has none.


_INVITATION = Topic("ray", Invitation)  # head: this is where my Ray will be
_JOIN = Topic("join", bool)  # head: my Ray is up, so join it
_READY = Topic("ready", bool)  # worker: my Ray is up, and I am watching it
_TOKENS_SINCE = [2, 52]
_SECONDS_FOR_THE_IMPORTS = 600


class RayRuntime:
    def __init__(self, attempt: Attempt, supervisor: Supervisor) -> None:
        self._attempt, self._node, self._supervisor = attempt, attempt.node, supervisor
        self._daemons = Daemons(attempt)
        self._gpus: list[int] = []  # on each of Ray's nodes

    async def start(self) -> None:
        match self._node.link:
            case Hub() as hub:
                await self._start_head(hub)
            case Channel() as channel:
                await self._start_worker(channel)

    async def run(self) -> Verdict | None:
        if (attempt := self._attempt).rank:
            return None
        env = Start(attempt.env, str(Path.cwd())).save(attempt.env) | {OWN_RAY: attempt.env["RAY_ADDRESS"]}
        return await run_driver(attempt, self._supervisor, env, self._gpus)

    async def stop(self, verdict: Verdict) -> bool:
        await self._supervisor.stop(verdict)
        return bool(self._attempt.rank) and ray_traces.ran_no_task(self._attempt.env)

    async def _start_head(self, hub: Hub) -> None:
        """Ray starts with the first worker's call, which shows the head its own address, while the rest still come."""
        attempt, node = self._attempt, self._node
        node.set_address(await asyncio.shield(hub.first_contact) if node.cluster.nodes != 1 else None)
        port = network.free_port(GCS_PORT)
        invitation = Invitation(
            address=network.endpoint(node.facts.address, port),
            auth_mode=attempt.env.get("RAY_AUTH_MODE") or "token",
            token=None if node.settings.token or attempt.env.get("RAY_AUTH_TOKEN") else secrets.token_hex(32),
            preloads=self._preloads(),
        )
        hub.announce(_INVITATION, invitation)
        if node.cluster.nodes != 1 and (version := _ray_without_tokens()):
            say(f"warning: Ray {version} has no token authentication. Whoever reaches its ports can run code here.")
        own_ray = attempt.background(self._daemons.start_head(port, self._prepare(invitation)))
        await attempt.gathered.wait()
        with attempt.phases.timing("ray"):
            preflight.check(attempt)
            await own_ray
            hub.announce(_JOIN, True)
            self._start_forking(invitation)
            device_tests = attempt.background(devices.test_in_ray(attempt))
            self._gpus = await self._await_every_node()
            await hub.await_all(_READY)
        with attempt.phases.timing("preflight"):
            await device_tests

    async def _start_worker(self, channel: Channel) -> None:
        invitation = await channel.hear(_INVITATION)
        with self._attempt.phases.timing("ray"):
            options = self._prepare(invitation)
            await self._daemons.start_worker(invitation.address, options, lambda: channel.hear(_JOIN))
        self._start_forking(invitation)
        channel.post(_READY, True)
        say(f"Ray is up on {self._node.facts.address}. The job's output is in the head's log.")

    def _prepare(self, invitation: Invitation) -> list[str]:
        """Set up this node's environment, and return its options for `ray start`."""
        attempt, own_token = self._attempt, self._node.settings.token
        attempt.env |= node_variables(attempt)
        attempt.env |= {"RAY_ADDRESS": invitation.address, "RAY_AUTH_MODE": invitation.auth_mode}
        if token := invitation.token or (own_token and derive(own_token, "ray")):
            attempt.env["RAY_AUTH_TOKEN"] = token
        if invitation.preloads:
            attempt.env[fork_server.VARIABLE] = self._node.fork_server.address
            attempt.env.setdefault("RAY_worker_register_timeout_seconds", str(_SECONDS_FOR_THE_IMPORTS))
        options = fixes.apply(attempt)
        # A rehearsal's nodes share one machine, and Ray's start times out if their imports leave it no core.
        is_crowded = self._node.settings.rehearse and (self._node.cluster.nodes or 1) > resources.usable_cpus()
        if not is_crowded or attempt.number > 1:
            self._start_forking(invitation)
        # Unless it finds this file, Ray asks the clouds' metadata services where it runs.
        with suppress(OSError), Path(attempt.env.get("HOME", "/"), "ray_bootstrap_config.yaml").open("x") as file:
            file.write("{}\n")
        return [f"--num-gpus={self._node.facts.ray_gpus}", *options]

    def _preloads(self) -> tuple[str, ...]:
        trainer, settings = self._node.trainer, self._node.settings
        is_usual = settings.rehearse and trainer.is_started_by(self._attempt.job)
        is_wanted = is_usual if settings.fork_server is None else settings.fork_server
        return tuple(trainer.preloads(is_rehearsal=settings.rehearse)) if is_wanted else ()

    def _start_forking(self, invitation: Invitation) -> None:
        if invitation.preloads:
            self._node.fork_server.start(invitation.preloads, self._attempt.env)

    async def _await_every_node(self) -> list[int]:
        """Wait until Ray itself counts every node and GPU. Returns each node's GPUs."""
        env, members = self._attempt.env, self._attempt.members
        nodes, gpus = len(members), sum(member.ray_gpus for member in members)
        reply = await probes.run(self._node.processes, env, SECONDS_TO_START, "nodes", str(nodes), str(gpus))
        found = reply.answer if isinstance(reply.answer, list) else []
        if len(found) >= nodes and sum(found) >= gpus:
            return found
        joined = f"{len(found)} of {nodes} nodes" if len(found) < nodes else f"{sum(found)} of {gpus} GPUs"
        message = f"Only {joined} joined Ray at {env['RAY_ADDRESS']} within {SECONDS_TO_START} s."
        fix = "Check that nodes have all TCP ports open to each other."
        raise VerdictError(Outcome.NOT_FORMED.because(message, fix, evidence=reply.last_words))


def _ray_without_tokens() -> str | None:
    ray = distribution("ray")
    return ray.version if ray and [*map(int, re.findall(r"\d+", ray.version))] < _TOKENS_SINCE else None


async def run_driver(
    attempt: Attempt, supervisor: Supervisor, env: dict[str, str], gpus_by_node: Sequence[int]
) -> Verdict:
    size = count(sum(gpus_by_node), "stand-in GPU" if attempt.node.settings.rehearse else "GPU")
    say(f"Ray has {count(len(gpus_by_node), 'node')} and {size}. Starting the job.")
    with attempt.phases.timing("job"):
        return await supervisor.run(attempt.job, env | gpu_variables(gpus_by_node))

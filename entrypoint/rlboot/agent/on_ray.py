"""The head and the workers of a job that runs once, on a Ray cluster."""

import asyncio
import secrets
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from rlboot.agent import topics
from rlboot.agent.base import Role
from rlboot.agent.head import Head
from rlboot.agent.worker import Worker
from rlboot.link.channel import Channel
from rlboot.link.handshake import derive
from rlboot.preflight import devices, fixes
from rlboot.runtimes.ray import daemons
from rlboot.runtimes.ray.daemons import Invitation
from rlboot.specs.verdict import Verdict
from rlboot.system import network
from rlboot.util.console import say


class RayHead(Head):
    def while_gathering(self) -> None:
        self._own_ray = self.node.background(self._start_ray())

    async def run(self, job: Sequence[str]) -> Verdict:
        node, hub = self.node, self.hub
        with node.phases.timing("ray"):
            self.enforce_checks(job)
            await self._own_ray
            await hub.collect(topics.PREPARED)
            hub.announce(topics.GO, True)
            device_tests = node.background(devices.test(node, self.members))
            gpus = await daemons.await_cluster(node, self.membership.nodes, sum(m.ray_gpus for m in self.members))
            await hub.collect(topics.READY)
        with node.phases.timing("preflight"):
            await device_tests
        node.background(self._tell_of_ray_stop())
        with node.phases.timing("job"):
            return await self.supervisor.run_on_ray(job, gpus, self.members)

    async def _start_ray(self) -> None:
        """Starts with the first worker's call, which shows the head its own address, while the rest still come."""
        node = self.node
        node.settle_on(await asyncio.shield(self.hub.first_contact) if self.membership.nodes > 1 else None)
        port = network.free_port(daemons.GCS_PORT)
        invitation = Invitation(
            address=network.endpoint(node.facts.address, port),
            auth_mode=node.env.get("RAY_AUTH_MODE") or "token",
            token=None if node.settings.token or node.env.get("RAY_AUTH_TOKEN") else secrets.token_hex(32),
        )
        self.hub.announce(topics.RAY, invitation)
        await daemons.start_head(node, port, _prepare(self, invitation))

    async def _tell_of_ray_stop(self) -> None:
        await self.node.job_stopped_ray.wait()
        self.hub.announce(topics.RAY_STOPPED, True)
        say("warning: the job ran `ray stop`, so any other node now idles. Leave starting and stopping Ray to rlboot.")


class RayWorker(Worker):
    async def work(self, channel: Channel) -> None:
        node = self.node
        node.background(self._expect_rays_end(channel))
        invitation = await channel.hear(topics.RAY)
        with node.phases.timing("ray"):
            await daemons.start_worker(
                node, invitation.address, _prepare(self, invitation), lambda: channel.hear(topics.GO)
            )
        channel.post(topics.READY.message(True))
        say(f"Ray is up on {node.facts.address}. The job's output is in the head's log.")

    async def _expect_rays_end(self, channel: Channel) -> None:
        await channel.hear(topics.RAY_STOPPED)
        self.node.job_stopped_ray.set()


def _prepare(role: Role, invitation: Invitation) -> list[str]:
    """Put this node in order, and return its options for `ray start`."""
    node = role.node
    role.introduce()
    node.env |= {"RAY_ADDRESS": invitation.address, "RAY_AUTH_MODE": invitation.auth_mode}
    if token := invitation.token or (node.settings.token and derive(node.settings.token, "ray")):
        node.env["RAY_AUTH_TOKEN"] = token
    options = fixes.apply(node)
    # Unless it finds this file, Ray asks the clouds' metadata services where it runs.
    with suppress(OSError), Path(node.env.get("HOME", "/"), "ray_bootstrap_config.yaml").open("x") as file:
        file.write("{}\n")
    return [f"--num-gpus={node.facts.ray_gpus}", *options]

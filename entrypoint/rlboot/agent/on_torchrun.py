"""The head and the workers of a job that runs on every node, under torchrun, perhaps beside a server."""

import asyncio
import signal
from collections.abc import Sequence
from dataclasses import replace

from rlboot import probes
from rlboot.agent import topics
from rlboot.agent.base import Role
from rlboot.agent.head import Head
from rlboot.agent.worker import Worker
from rlboot.link.channel import Channel
from rlboot.link.hub import Peer
from rlboot.preflight import devices, fixes
from rlboot.runtimes.torchrun import plan as plans
from rlboot.runtimes.torchrun.plan import Plan
from rlboot.runtimes.torchrun.server import Server
from rlboot.specs.settings import variable_of
from rlboot.specs.verdict import Outcome, Verdict, VerdictError
from rlboot.supervisor.supervisor import Supervisor, cluster_variables
from rlboot.system import network
from rlboot.util.console import say
from rlboot.util.wording import count

_SECONDS_TO_READ_THE_MODEL = 60
_SECONDS_FOR_THE_FIRST_FAILURE = 3  # a rank that fails takes the others with it, and its own node knows why


class TorchrunHead(Head):
    async def run(self, job: Sequence[str]) -> Verdict:
        node, hub = self.node, self.hub
        with node.phases.timing("preflight"):
            node.settle_on(await asyncio.shield(hub.first_contact) if hub.peers else None)
            self.enforce_checks(job)
            await hub.collect(topics.PREPARED)
            plan = await self._plan(job)
            say(plan.layout.table([member.name for member in self.members]))
            if idle := sum(len(share.idle) for share in plan.layout.shares):
                say(f"warning: {count(idle, 'GPU')} will do nothing. See RLBOOT_SERVER_GPUS and RLBOOT_UNEVEN.")
            hub.announce(topics.PLAN, plan)
            variables = await _get_ready(self, plan)
            await hub.collect(topics.READY)
        hub.announce(topics.GO, True)
        with node.phases.timing("job"):
            say(f"starting the job, with {count(plan.layout.ranks, 'rank')}")
            own = asyncio.create_task(self.supervisor.run(node.trainer.on_each_node(job), variables, self.members))
            others = [asyncio.create_task(_ending_of(hub.peers[share.node])) for share in plan.layout.trainers[1:]]
            try:
                return await _joint_ending(own, others)
            finally:
                for task in (own, *others):
                    task.cancel()

    async def _plan(self, job: Sequence[str]) -> Plan:
        node, members = self.node, self.members
        settings = replace(node.settings, server_gpus=0) if node.settings.rehearse else node.settings
        model, heads = node.trainer.served_model(job, node.env, settings), None
        if model:
            reply = await probes.run(node.processes, node.env, _SECONDS_TO_READ_THE_MODEL, "model_heads", model)
            heads = plans.heads_in(reply)
        return plans.make([m.ray_gpus for m in members], [m.address for m in members], model, heads, settings)


class TorchrunWorker(Worker):
    _supervisor: Supervisor | None = None

    async def work(self, channel: Channel) -> None:
        node = self.node
        job = node.contract.job(self.arguments, node.env)
        plan = await channel.hear(topics.PLAN)
        with node.phases.timing("preflight"):
            variables = await _get_ready(self, plan)
        channel.post(topics.READY.message(True))
        await channel.hear(topics.GO)
        if plan.layout.shares[node.cluster.rank].trains:
            self._supervisor = Supervisor(node, None)
            ending = await self._supervisor.run(node.trainer.on_each_node(job), variables, [node.facts])
            channel.post(topics.DONE.message(ending))

    async def wind_down(self, verdict: Verdict) -> None:
        if self._supervisor:
            await self._supervisor.end(verdict, self.stop_signal)

    def pass_on(self, number: signal.Signals) -> None:
        if self._supervisor:
            self._supervisor.forward(number)


async def _get_ready(role: Role, plan: Plan) -> dict[str, str]:
    """The server starts while the trainer's GPUs are tested. Returns the environment of this node's trainer."""
    node = role.node
    share, vendor, settings = plan.layout.shares[node.cluster.rank], node.facts.gpus.vendor, node.settings
    role.introduce()
    fixes.apply(node, fixes.FOR_ANY_JOB)
    node.env.setdefault("VLLM_HOST_IP", node.facts.address)  # where the server's workers dial the trainer
    if plan.layout.servers:
        node.env |= {
            name: f"{node.env.get(name, '')},{plan.server_host}".lstrip(",") for name in ("no_proxy", "NO_PROXY")
        }
    _require_free(plans.ports_of(plan, share, settings), node.facts.label)
    server = Server(node, plan, share, plans.seeing_only(share.serves, vendor, node.env)) if share.serves else None
    env = plans.seeing_only(share.trains, vendor, node.env)
    if share.trains:
        gpus = [len(each.trains) for each in plan.layout.shares] if node.facts.ray_gpus else []
        env |= cluster_variables(gpus) | plans.trainer_variables(plan, share, settings)
        await devices.test_with_torch(node, env)
    if server:
        reminder = node.background(role.remind(lambda: server.waiting))
        await server.until_healthy()
        reminder.cancel()
    return env


def _require_free(ports: dict[str, int], label: str) -> None:
    for setting, port in ports.items():
        if not network.is_free(port) or list(ports.values()).count(port) > 1:
            message, fix = (
                f"Port {port} is taken on {label}.",
                f"Set {variable_of(setting)} to a free one, on every node.",
            )
            raise VerdictError(Outcome.NOT_FORMED.because(message, fix, cause="port-in-use"))


async def _ending_of(peer: Peer) -> Verdict:
    return await peer.channel.hear(topics.DONE)


async def _joint_ending(own: "asyncio.Task[Verdict]", others: "list[asyncio.Task[Verdict]]") -> Verdict:
    """A success when all have succeeded. Of several failures, the first that names a cause."""
    for ending in asyncio.as_completed([own, *others]):
        if (first := await ending).exit_code:
            if not first.cause:
                await asyncio.wait([own, *others], timeout=_SECONDS_FOR_THE_FIRST_FAILURE)
            failures = [first, *(task.result() for task in (own, *others) if task.done() and task.result().exit_code)]
            return next((failure for failure in failures if failure.cause), first)
    return own.result()

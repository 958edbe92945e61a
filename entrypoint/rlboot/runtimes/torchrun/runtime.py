"""Give each node its GPUs' roles, start any server, and then run the job on every node that trains."""

import asyncio
from dataclasses import replace

from rlboot import preflight, probes
from rlboot.link.channel import Channel, Topic
from rlboot.link.hub import Hub
from rlboot.preflight import devices, fixes
from rlboot.runtimes.base import gpu_variables, node_variables
from rlboot.runtimes.torchrun import plan as plans
from rlboot.runtimes.torchrun.plan import Plan
from rlboot.runtimes.torchrun.server import Server
from rlboot.specs.findings import refusal
from rlboot.specs.settings import variable_of
from rlboot.specs.verdict import Outcome, Verdict, VerdictError
from rlboot.state import Attempt
from rlboot.supervisor import Supervisor
from rlboot.system import network
from rlboot.util.console import say
from rlboot.util.wording import count

_PLAN = Topic("plan", Plan)  # head: these GPUs train, and these serve
_READY = Topic("ready", bool)  # worker: my GPUs work, and my server is healthy
_GO = Topic("go", bool)  # head: start your ranks
_DONE = Topic("done", Verdict)  # worker: this is how my ranks ended

_SECONDS_TO_READ_THE_SIZES = 120
_SECONDS_FOR_THE_FIRST_FAILURE = 3  # a rank that fails takes the others with it, and its own node knows why


class TorchrunRuntime:
    def __init__(self, attempt: Attempt, supervisor: Supervisor) -> None:
        self._attempt, self._node, self._supervisor = attempt, attempt.node, supervisor
        self._plan: Plan | None = None
        self._trainers_env: dict[str, str] = {}

    async def start(self) -> None:
        await self._attempt.gathered.wait()
        match self._node.link:
            case Hub() as hub:
                await self._start_head(hub)
            case Channel() as channel:
                await self._start_worker(channel)

    async def run(self) -> Verdict | None:
        match self._node.link, self._plan:
            case Hub() as hub, Plan() as plan:
                say(f"starting the job, with {count(plan.layout.ranks, 'rank')}")
                channels = [
                    hub.peers[self._attempt.members[share.node].rank].channel for share in plan.layout.trainers[1:]
                ]
                others = [channel.hear(_DONE) for channel in channels]
                with self._attempt.phases.timing("job"):
                    return await _joint_ending([asyncio.create_task(each) for each in (self._run_ranks(), *others)])
            case Channel() as channel, Plan() as plan if plan.layout.shares[self._attempt.rank].trains:
                with self._attempt.phases.timing("job"):
                    channel.post(_DONE, await self._run_ranks())
        return None

    async def stop(self, verdict: Verdict) -> bool:
        await self._supervisor.stop(verdict)
        share = self._plan.layout.shares[self._attempt.rank] if self._plan else None
        return share is not None and not (share.trains or share.serves)

    async def _start_head(self, hub: Hub) -> None:
        attempt = self._attempt
        with attempt.phases.timing("preflight"):
            self._node.set_address(await asyncio.shield(hub.first_contact) if hub.peers else None)
            preflight.check(attempt)
            plan = await self._make_plan()
            say("\n".join([plan.layout.table([member.name for member in attempt.members]), *map(str, plan.findings)]))
            if idle := sum(len(share.idle) for share in plan.layout.shares):
                say(f"warning: {count(idle, 'GPU')} will do nothing. See RLBOOT_SERVER_GPUS and RLBOOT_UNEVEN.")
            hub.announce(_PLAN, plan)
            await self._get_ready(plan)
            await hub.await_all(_READY)
        hub.announce(_GO, True)

    async def _start_worker(self, channel: Channel) -> None:
        _ = self._attempt.job  # a command that cannot start is refused before any server is
        plan = await channel.hear(_PLAN)
        with self._attempt.phases.timing("preflight"):
            await self._get_ready(plan)
        channel.post(_READY, True)
        await channel.hear(_GO)

    async def _make_plan(self) -> Plan:
        node, env, members = self._node, self._attempt.env, self._attempt.members
        settings = replace(node.settings, server_gpus=0) if node.settings.rehearse else node.settings
        model, sizes = node.trainer.served_model(job := self._attempt.job, env, settings), None
        if node.facts.gpus.count and node.trainer.can_use_a_server:
            reply = await probes.run(node.processes, env, _SECONDS_TO_READ_THE_SIZES, "sizes", *filter(None, [model]))
            sizes = reply.answer
        work = plans.workload(sizes, model, node.trainer.recipe_in(job, env))
        plan = plans.make([m.ray_gpus for m in members], [m.address for m in members], model, work, settings)
        if refused := refusal(plan.findings):
            raise VerdictError(refused)
        return plan

    async def _get_ready(self, plan: Plan) -> None:
        """The server starts while the trainer's GPUs are tested."""
        attempt, node, self._plan = self._attempt, self._node, plan
        share, vendor = plan.layout.shares[attempt.rank], node.facts.gpus.vendor
        attempt.env |= node_variables(attempt)
        fixes.apply(attempt, fixes.FOR_ANY_JOB)
        attempt.env.setdefault("VLLM_HOST_IP", node.facts.address)  # where the server's workers dial the trainer
        for name in ("no_proxy", "NO_PROXY") if plan.layout.servers else ():
            attempt.env[name] = f"{attempt.env.get(name, '')},{plan.server_host}".lstrip(",")
        _require_free(plans.ports_of(plan, share, node.settings), node.facts.label)
        server = None
        if share.serves:
            server = Server(attempt, plan, share, plans.seeing_only(share.serves, vendor, attempt.env))
        if share.trains:
            gpus = [len(each.trains) for each in plan.layout.shares] if node.facts.ray_gpus else []
            self._trainers_env = plans.seeing_only(share.trains, vendor, attempt.env) | gpu_variables(gpus)
            self._trainers_env |= plans.trainer_variables(plan, share, node.settings)
            if own_port := attempt.env.get("MASTER_PORT"):  # it may be the only one that is open
                self._trainers_env["MASTER_PORT"] = own_port
            await devices.test_with_torch(attempt, self._trainers_env, plan.layout.ranks_of(share))
        if server:
            await server.until_healthy()

    async def _run_ranks(self) -> Verdict:
        return await self._supervisor.run(self._node.trainer.on_each_node(self._attempt.job), self._trainers_env)


def _require_free(ports: dict[str, int], label: str) -> None:
    for setting, port in ports.items():
        if not network.is_free(port) or list(ports.values()).count(port) > 1:
            message = f"Port {port} is already in use on {label}."
            fix = f"Set {variable_of(setting)} to a free port, on every node."
            raise VerdictError(Outcome.NOT_FORMED.because(message, fix, cause="port-in-use"))


async def _joint_ending(nodes: "list[asyncio.Task[Verdict]]") -> Verdict:
    """The head's success when all have succeeded. Of several failures, the first that names a cause."""
    try:
        for ending in asyncio.as_completed(nodes):
            if (first := await ending).exit_code:
                if not first.cause:
                    await asyncio.wait(nodes, timeout=_SECONDS_FOR_THE_FIRST_FAILURE)
                failures = [first, *(task.result() for task in nodes if task.done() and task.result().exit_code)]
                causes = (
                    each for each in failures if each.cause not in (None, "fabric-error")
                )  # a dead peer gives that
                return next(causes, next((each for each in failures if not each.cause), first))
        return nodes[0].result()
    finally:
        for task in nodes:
            task.cancel()

"""A driver for a Ray cluster that someone else started, and that rlboot therefore leaves as it is."""

import asyncio
import signal
import time
from collections.abc import Sequence
from dataclasses import replace

from rlboot import probes
from rlboot.agent.base import Role, announce
from rlboot.specs.facts import Facts
from rlboot.specs.verdict import Outcome, UsageError, Verdict, VerdictError
from rlboot.state import Node
from rlboot.supervisor.supervisor import Supervisor
from rlboot.system import command
from rlboot.util.console import say
from rlboot.util.wording import count

_SECONDS_BETWEEN_TRIES = 1


class Attached(Role):
    def __init__(self, node: Node, arguments: Sequence[str]) -> None:
        super().__init__(node, arguments)
        self._supervisor = Supervisor(node, _no_stacks)

    async def steps(self) -> None:
        node = self.node
        job = command.resolve(self.arguments, node.env)
        address = node.env["RAY_ADDRESS"] = node.cluster.head or ""
        if address.lower().startswith(("http://", "https://")):
            fix = "Give the head's HOST:6379, or ray://HOST:10001."
            raise UsageError("RAY_ADDRESS names Ray's dashboard, to which a driver cannot connect.", fix)
        say(f"attaching to Ray at {address}. Its nodes are not rlboot's to check, fix or stop.")
        with node.phases.timing("ray"):
            reminder = node.background(self.remind(lambda: f"still waiting for Ray at {address}"))
            gpus = await self._census(address)
            reminder.cancel()
        node.cluster = replace(node.cluster, nodes=len(gpus))
        node.env |= {"RLBOOT_NODES": str(len(gpus)), "RLBOOT_RANK": "0", "RLBOOT_HEAD": address}
        with node.phases.timing("job"):
            node.decide(await self._supervisor.run_on_ray(job, gpus, [node.facts]))

    async def conclude(self, cause: Verdict) -> Verdict:
        await self._supervisor.wind_up(self.node.report(cause), self.stop_signal)
        announce(cause, self.node.contract)
        return cause

    def pass_on(self, number: signal.Signals) -> None:
        self._supervisor.forward(number)

    async def _census(self, address: str) -> list[int]:
        """Each living node's GPUs. The cluster may still be coming up, so a failed attempt is made again."""
        node = self.node
        wanted, deadline = node.cluster.nodes or 1, time.monotonic() + node.settings.join_timeout
        while True:
            census = await probes.run(node.processes, node.env, deadline - time.monotonic(), "nodes", str(wanted), "0")
            if isinstance(found := census.answer, list):
                return found
            if time.monotonic() >= deadline or "Authentication" in census.last_words:
                message = f"Ray at {address}, which RAY_ADDRESS names, did not answer with {count(wanted, 'node')}."
                fix = "Check the address and the cluster's token, or unset RAY_ADDRESS for rlboot to start its own."
                evidence = census.last_words
                raise VerdictError(
                    Outcome.NOT_FORMED.because(message, fix, cause="head-unreachable", evidence=evidence)
                )
            await asyncio.sleep(_SECONDS_BETWEEN_TRIES)


async def _no_stacks() -> list[tuple[Facts, str]]:
    return []

"""A Ray cluster that someone else started, and that rlboot therefore leaves as it is."""

import asyncio
import time
from dataclasses import replace
from pathlib import Path

from rlboot import probes
from rlboot.runtimes.base import node_variables
from rlboot.runtimes.ray.runtime import run_driver
from rlboot.specs.script import Start
from rlboot.specs.verdict import Outcome, UsageError, Verdict, VerdictError
from rlboot.state import Attempt
from rlboot.supervisor import Supervisor
from rlboot.util.console import say
from rlboot.util.wording import count

_SECONDS_BETWEEN_TRIES = 1


class AttachedRuntime:
    def __init__(self, attempt: Attempt, supervisor: Supervisor) -> None:
        self._attempt, self._supervisor = attempt, supervisor
        self._gpus: list[int] = []  # on each of Ray's nodes

    async def start(self) -> None:
        attempt, node = self._attempt, self._attempt.node
        address = attempt.env["RAY_ADDRESS"] = node.cluster.head or ""
        if address.lower().startswith(("http://", "https://")):
            fix = "Give the head's HOST:6379, or ray://HOST:10001."
            raise UsageError("RAY_ADDRESS names Ray's dashboard, to which a driver cannot connect.", fix)
        say(f"attaching to Ray at {address}. rlboot will not check, change or stop its nodes.")
        with attempt.phases.timing("ray"), attempt.reminding(lambda: f"still waiting for Ray at {address}"):
            self._gpus = await self._count_gpus(address)
        node.cluster = replace(node.cluster, nodes=len(self._gpus))
        attempt.env |= node_variables(attempt)

    async def run(self) -> Verdict:
        env = self._attempt.env
        # This cluster's nodes were not given the container's variables, so wandb's count as the script's own.
        start = Start({name: value for name, value in env.items() if not name.startswith("WANDB_")}, str(Path.cwd()))
        return await run_driver(self._attempt, self._supervisor, start.save(env), self._gpus)

    async def stop(self, verdict: Verdict) -> bool:
        await self._supervisor.stop(verdict)
        return False

    async def _count_gpus(self, address: str) -> list[int]:
        """The cluster may still be coming up, so a call that fails is made again."""
        node, env = self._attempt.node, self._attempt.env
        wanted, deadline = node.cluster.nodes or 1, time.monotonic() + node.settings.join_timeout
        while True:
            reply = await probes.run(node.processes, env, deadline - time.monotonic(), "nodes", str(wanted), "0")
            if isinstance(gpus := reply.answer, list) and len(gpus) >= wanted:
                return gpus
            if time.monotonic() >= deadline or "Authentication" in reply.last_words:
                message = f"Ray at {address}, which RAY_ADDRESS names, did not answer with {count(wanted, 'node')}."
                fix = "Check the address and the cluster's token, or unset RAY_ADDRESS for rlboot to start its own."
                evidence = reply.last_words
                raise VerdictError(
                    Outcome.NOT_FORMED.because(message, fix, cause="head-unreachable", evidence=evidence)
                )
            await asyncio.sleep(_SECONDS_BETWEEN_TRIES)

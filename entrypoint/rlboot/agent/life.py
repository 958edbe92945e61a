"""A node's whole life. The head and the workers take the same steps, each in its own role."""

import time

from rlboot import runtimes
from rlboot.agent import deadline, environment, mirror, setup, sidecar, working_folder
from rlboot.agent.role import Role
from rlboot.link.topics import Summary
from rlboot.specs.verdict import Verdict
from rlboot.state import Attempt, Node
from rlboot.supervisor import Supervisor


async def live(node: Node, role: Role) -> Verdict:
    number = 1
    while True:
        async with Attempt(node, number) as attempt:  # leaving it ends every process that it started
            supervisor, runtime = Supervisor(attempt), None

            # A lost node, a signal or an error anywhere cuts this block short, and is the verdict.
            async with attempt.until_verdict():
                attempt.background(deadline.watch(attempt, supervisor))
                with attempt.phases.timing("gather"):
                    await role.connect(attempt)
                    mirror.start(attempt)
                    await node.prepare()
                    may_shrink = node.settings.min_nodes and attempt.number > 1
                    if may_shrink or node.settings.setup or node.settings.sidecar:
                        await role.await_everyone(attempt)  # the ranks are then known, and all hear of a failure
                        await setup.run(attempt)
                        await sidecar.start(attempt)
                    attempt.env, attempt.began = environment.of_attempt(attempt), time.time()
                    runtime = runtimes.make(attempt, supervisor)
                    starting = attempt.background(runtime.start())  # it need not wait for the slowest node
                    await role.gather(attempt)
                await starting
                if ending := await runtime.run():
                    attempt.decide(await role.confirm(attempt, ending))

            verdict = await role.agree(attempt)
            was_idle = await runtime.stop(verdict) if runtime else False
            summary = Summary(was_idle, files_lost=await working_folder.keep(attempt))
            decision = await role.conclude(attempt, verdict, supervisor, summary)
        if not decision.tries_again:
            return decision.report.verdict
        number = attempt.number + 1  # a replacement has taken the head's

"""Warn of a silent job, and in the end give up on it, saving what shows why it hung."""

import asyncio

from rlboot import probes
from rlboot.explain.causes import BY_ID
from rlboot.link import topics
from rlboot.link.hub import Hub
from rlboot.specs.facts import Facts
from rlboot.specs.verdict import Outcome, Verdict
from rlboot.state import Attempt, Node
from rlboot.supervisor import stacks
from rlboot.supervisor.observer import Observer
from rlboot.system.job import JobProcess
from rlboot.util.console import say
from rlboot.util.files import save_or_warn

_FIRST_WARNING_SECONDS = 600
_FOLDER = "stacks"


async def watch(attempt: Attempt, job: JobProcess, observer: Observer) -> None:
    """Only the head, which hears the trainer and can ask for the workers' stacks, looks out for a stall."""
    if isinstance(hub := attempt.node.link, Hub):
        await until_stalled(attempt.node.settings.stall_timeout, job, observer)
        attempt.decide(await _post_mortem(attempt, hub, observer))


async def until_stalled(timeout: float | None, job: JobProcess, observer: Observer) -> None:
    """Returns when the job has been silent for too long. Warnings come well before, at doubling intervals."""
    silence, warned_at = observer.silence, 0.0
    while True:
        await asyncio.sleep(min(1, silence.allowed / 10))
        if job.is_making_noise():
            silence.end()
        # A trainer that was never heard may be logging to a file, and healthy.
        may_end = observer.has_heard_the_trainer if timeout is None else timeout > 0
        if may_end and silence.seconds >= silence.allowed:
            return
        warned_at = warned_at if silence.seconds > warned_at else 0
        if silence.seconds >= max(2 * warned_at, min(_FIRST_WARNING_SECONDS, silence.allowed / 2)):
            warned_at = silence.seconds
            fate = f"It is ended at {silence.allowed:.0f} s" if may_end else "It is left running"
            say(f"warning: the job has been silent for {silence.seconds:.0f} s. {fate} (RLBOOT_STALL_TIMEOUT).")


async def _post_mortem(attempt: Attempt, hub: Hub, observer: Observer) -> Verdict:
    node, silent = attempt.node, f"The job printed nothing for {observer.silence.seconds:.0f} s"
    folder = node.output / _FOLDER
    say(f"{silent}. Saving every node's stacks to {folder}.")
    hub.announce(topics.STALL, True)
    theirs = hub.collect(topics.STACKS, stacks.SECONDS_ALLOWED + 1)
    own, others, demands = await asyncio.gather(stacks.dump(attempt), theirs, _pending_demands(attempt))
    dumps = [(node.facts, own), *((hub.peers[rank].facts, text) for rank, text in others.items())]
    for member, text in dumps:
        save_or_warn(folder / f"node-{member.rank}.txt", text)
    return await _diagnose(node, observer, silent, dumps, demands)


async def _diagnose(
    node: Node, observer: Observer, silent: str, dumps: list[tuple[Facts, str]], demands: list[str]
) -> Verdict:
    folder = node.output / _FOLDER
    for member, text in dumps:
        if frame := node.trainer.blocked_reward_in(text):
            message = f"{silent}: its reward function is blocked on {member.label}."
            fix = f"Give what it waits for a timeout. Its stack is in {folder}/node-{member.rank}.txt."
            return Outcome.STALLED.because(message, fix, cause="reward-blocked", evidence=frame)
    found = (await observer.explainer()).explanation()
    if found and not (demands and found.cause == "unschedulable"):
        return Outcome.STALLED.because(
            f"{silent}. {found.summary}", found.fix, cause=found.cause, evidence=found.evidence
        )
    if demands:
        message = f"{silent}, and asks Ray for resources that no node has free."
        evidence = "\n".join(demands[:5])
        return Outcome.STALLED.because(message, BY_ID["unschedulable"].fix, cause="unschedulable", evidence=evidence)
    fix = f"See its stacks in {folder}. If it was healthy, raise RLBOOT_STALL_TIMEOUT; 0 is never."
    return Outcome.STALLED.because(f"{silent} on {node.facts.label}. The cause is unknown.", fix)


async def _pending_demands(attempt: Attempt) -> list[str]:
    """What the job waits for Ray to give it, which is also saved."""
    if attempt.runtime == "torchrun":
        return []
    node = attempt.node
    answer = (await probes.run(node.processes, attempt.env, stacks.SECONDS_ALLOWED, "demands")).answer
    listed = (answer or ["None."]) if isinstance(answer, list) else ["Ray did not answer."]
    save_or_warn(node.output / _FOLDER / "ray-demands.txt", "\n".join(listed) + "\n")
    return answer if isinstance(answer, list) else []

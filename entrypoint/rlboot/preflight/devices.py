"""The checks that need torch: use every GPU as the trainer will, then add numbers across them."""

import asyncio
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rlboot import probes
from rlboot.explain.explainer import explain_text
from rlboot.preflight.checks import refusal
from rlboot.specs.facts import Facts
from rlboot.specs.findings import problem
from rlboot.specs.verdict import VerdictError
from rlboot.state import Attempt, Node
from rlboot.system import fork_server
from rlboot.system.network import endpoint
from rlboot.system.processes import TIMED_OUT, describe_exit, last_lines
from rlboot.trainers.base import text_of
from rlboot.util.console import say

_SECONDS_ALLOWED = 900
_OWN_ARRANGEMENTS = re.compile(r"[NR]CCL_|_VISIBLE_DEVICES|(n_gpus|nproc).per.node[ =]1\b")


@dataclass(frozen=True)
class Test:
    meaning: str
    fix: str
    least_ranks: int


TESTS = {
    "gpu-test": Test(
        "A GPU cannot multiply two matrices in a process like the trainer's.",
        "Replace that node, or check that its GPUs and driver reach the container.",
        least_ranks=1,
    ),
    "all-reduce": Test(
        "An all-reduce fails: among all GPUs for a trainer, else among the nodes. It uses Gloo in a rehearsal.",
        "Between nodes, open all ports and check NCCL_SOCKET_IFNAME. Within a node, check its fabric manager,"
        " or give the job NCCL_P2P_DISABLE=1, with -e. NCCL_DEBUG=INFO says more.",
        least_ranks=2,
    ),
}


async def test_in_ray(attempt: Attempt) -> None:
    node, members, is_thorough = attempt.node, attempt.members, _joins_every_gpu(attempt)
    ranks = sum(member.ray_gpus if is_thorough else member.ray_gpus > 0 for member in members)
    if tests := _wanted(node, ranks):
        arguments = (str(len(members)), _device(node), "gpu" if is_thorough else "node", *tests)
        reply = await probes.run(node.processes, attempt.env, _SECONDS_ALLOWED, "devices", *arguments)
        if not _success(reply) and attempt.env.pop(fork_server.VARIABLE, ""):
            why = last_lines(reply.answer["error"]) if isinstance(reply.answer, dict) else reply.last_words
            say(f"warning: the device tests failed with the fork server, so they and the job go without it:\n{why}")
            reply = await probes.run(node.processes, attempt.env, _SECONDS_ALLOWED, "devices", *arguments)
        say(judge(reply, tests, members))


async def test_with_torch(attempt: Attempt, env: Mapping[str, str], own_ranks: range) -> None:
    """This node's part, where there is no Ray. `env` and `own_ranks` are those of its torchrun."""
    node = attempt.node
    if _joins_every_gpu(attempt):
        size, gpus = env["RLBOOT_TRAINER_RANKS"], {str(rank): str(gpu) for gpu, rank in enumerate(own_ranks)}
    else:
        size, gpus = env["PET_NNODES"], {env["PET_NODE_RANK"]: ",".join(map(str, range(len(own_ranks))))}
    if not (tests := _wanted(node, int(size) if node.facts.ray_gpus else 0)):
        return
    where = f"tcp://{endpoint(env['PET_MASTER_ADDR'], int(env['PET_MASTER_PORT']))}"
    ranks = [
        probes.run(node.processes, env, _SECONDS_ALLOWED, "tester", _device(node), own, where, rank, size, *tests)
        for rank, own in gpus.items()
    ]
    # The first failure ends the wait, since the other ranks may be waiting for the one that failed.
    say(max([judge(await reply, tests, [node.facts]) for reply in asyncio.as_completed(ranks)]))


def _joins_every_gpu(attempt: Attempt) -> bool:
    """A trainer needs NCCL within a node. For any other job, one GPU of each node stands for it.

    So it does for a script that sets up NCCL or chooses GPUs itself, since the test would run without that.
    """
    return attempt.node.trainer.is_started_by(attempt.job) and not _OWN_ARRANGEMENTS.search(text_of(attempt.job))


def _wanted(node: Node, ranks: int) -> list[str]:
    possible = [name for name, test in TESTS.items() if ranks >= test.least_ranks] if node.image.gpu else []
    return [name for name in possible if name not in node.settings.skip]


def _device(node: Node) -> str:
    return "cpu" if node.settings.rehearse else "cuda"


def _success(reply: probes.Reply) -> dict[str, str] | None:
    return reply.answer if isinstance(reply.answer, dict) and "speed" in reply.answer else None


def judge(reply: probes.Reply, tests: Sequence[str], members: Sequence[Facts]) -> str:
    """Returns a line for the log, unless it refuses the job."""
    if success := _success(reply):
        return f"passed: {', '.join(tests)}" + (f" ({speed})" if (speed := success["speed"]) else "")
    if isinstance(failure := reply.answer, dict):
        address = failure.get("address", members[0].address)
        where = next((member.label for member in members if member.address == address), address)
        raise _refusal(failure["test"], f"failed, first on {where}", failure["error"])
    if reply.answer or reply.exit_code == TIMED_OUT or reply.exit_code > 128:
        is_hung = reply.exit_code == TIMED_OUT
        ending = f"did not finish in {_SECONDS_ALLOWED} s" if is_hung else describe_exit(reply.exit_code)
        raise _refusal(str(reply.answer or tests[0]), f"{ending} on {members[0].label}", reply.last_words)
    # It broke before it touched a device, which proves nothing about them.
    return f"warning: could not run {' and '.join(tests)}:\n{reply.last_words}"


def _refusal(test: str, ending: str, error: str) -> VerdictError:
    known = explain_text(error)
    message = f"The {test} {ending}. {known.summary if known else ''}".strip()
    found = problem(message, known.fix if known else TESTS[test].fix, known.cause if known else None)
    return refusal({test: found}, evidence=last_lines(error))

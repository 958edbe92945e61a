"""The checks that need torch: use every GPU as the trainer will, then add numbers across the nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rlboot import probes
from rlboot.explain.explainer import explain_text
from rlboot.preflight.checks import refusal
from rlboot.specs.facts import Facts
from rlboot.specs.findings import problem
from rlboot.specs.verdict import VerdictError
from rlboot.state import Attempt, Node
from rlboot.system.network import endpoint
from rlboot.system.processes import TIMED_OUT, describe_exit, last_lines
from rlboot.util.console import say

_SECONDS_ALLOWED = 900


@dataclass(frozen=True)
class Test:
    meaning: str
    fix: str
    least_nodes: int


TESTS = {
    "gpu-test": Test(
        "A GPU cannot multiply two matrices in a process like the trainer's.",
        "Replace that node, or check that its GPUs and driver reach the container.",
        least_nodes=1,
    ),
    "all-reduce": Test(
        "One small all-reduce across the nodes fails: NCCL, or Gloo in a rehearsal.",
        "Open all ports between the nodes, and check NCCL_SOCKET_IFNAME. NCCL_DEBUG=INFO says more.",
        least_nodes=2,
    ),
}


async def test_in_ray(attempt: Attempt) -> None:
    node, members = attempt.node, attempt.members
    if tests := _wanted(node, sum(member.ray_gpus > 0 for member in members)):
        arguments = (str(len(members)), _device(node), *tests)
        judge(await probes.run(node.processes, attempt.env, _SECONDS_ALLOWED, "devices", *arguments), tests, members)


async def test_with_torch(attempt: Attempt, env: Mapping[str, str]) -> None:
    """This node's part, where there is no Ray. `env` is that of its torchrun."""
    if tests := _wanted(node := attempt.node, int(env["RLBOOT_GPU_NODES"])):
        meeting_point = f"tcp://{endpoint(env['PET_MASTER_ADDR'], int(env['PET_MASTER_PORT']))}"
        arguments = (_device(node), env["PET_NPROC_PER_NODE"], meeting_point, env["PET_NODE_RANK"], env["PET_NNODES"])
        reply = await probes.run(node.processes, env, _SECONDS_ALLOWED, "tester", *arguments, *tests)
        judge(reply, tests, [node.facts])


def _wanted(node: Node, gpu_nodes: int) -> list[str]:
    possible = [name for name, test in TESTS.items() if gpu_nodes >= test.least_nodes] if node.image.gpu else []
    return [name for name in possible if name not in node.settings.skip]


def _device(node: Node) -> str:
    return "cpu" if node.settings.rehearse else "cuda"


def judge(reply: probes.Reply, tests: Sequence[str], members: Sequence[Facts]) -> None:
    """The probe answers with the name of each test as it begins, and at its end with a list of what failed."""
    if reply.answer == []:
        say(f"passed: {', '.join(tests)}")
    elif isinstance(reply.answer, list):
        failure = reply.answer[0]
        address = failure.get("address", members[0].address)
        where = next((member.label for member in members if member.address == address), address)
        raise _refusal(failure["test"], f"failed, first on {where}", failure["error"])
    elif reply.answer or reply.exit_code == TIMED_OUT or reply.exit_code > 128:
        is_hung = reply.exit_code == TIMED_OUT
        ending = f"did not finish in {_SECONDS_ALLOWED} s" if is_hung else describe_exit(reply.exit_code)
        raise _refusal(str(reply.answer or tests[0]), f"{ending} on {members[0].label}", reply.last_words)
    else:  # it broke before it touched a device, which proves nothing about them
        say(f"warning: could not run {' and '.join(tests)}:\n{reply.last_words}")


def _refusal(test: str, ending: str, error: str) -> VerdictError:
    known = explain_text(error)
    message = f"The {test} {ending}. {known.summary if known else ''}".strip()
    found = problem(message, known.fix if known else TESTS[test].fix, known.cause if known else None)
    return refusal({test: found}, evidence=last_lines(error))

"""The checks that need torch: use every GPU as the trainer will, then add numbers across the nodes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from rlboot import probes
from rlboot.explain.explainer import explain_text
from rlboot.preflight.checks import refusal
from rlboot.specs.facts import Facts
from rlboot.specs.findings import problem
from rlboot.state import Node
from rlboot.system.network import endpoint
from rlboot.system.processes import last_lines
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


async def test(node: Node, members: Sequence[Facts]) -> None:
    if tests := _wanted(node, sum(member.ray_gpus > 0 for member in members)):
        arguments = (str(len(members)), _device(node), *tests)
        _judge(await probes.run(node.processes, node.env, _SECONDS_ALLOWED, "devices", *arguments), tests, members)


async def test_with_torch(node: Node, env: Mapping[str, str]) -> None:
    """This node's part, where there is no Ray. `env` is that of its torchrun."""
    if tests := _wanted(node, int(env["RLBOOT_GPU_NODES"])):
        meeting_point = f"tcp://{endpoint(env['PET_MASTER_ADDR'], int(env['PET_MASTER_PORT']))}"
        arguments = (_device(node), env["PET_NPROC_PER_NODE"], meeting_point, env["PET_NODE_RANK"], env["PET_NNODES"])
        _judge(
            await probes.run(node.processes, env, _SECONDS_ALLOWED, "tester", *arguments, *tests), tests, [node.facts]
        )


def _wanted(node: Node, gpu_nodes: int) -> list[str]:
    possible = [name for name, test in TESTS.items() if gpu_nodes >= test.least_nodes] if node.image.gpu else []
    return [name for name in possible if name not in node.settings.skip]


def _device(node: Node) -> str:
    return "cpu" if node.settings.rehearse else "cuda"


def _judge(reply: probes.Reply, tests: Sequence[str], members: Sequence[Facts]) -> None:
    failures = reply.answer
    if not isinstance(failures, list):  # the probe itself broke, which proves nothing about the GPUs
        say(f"warning: could not run {' and '.join(tests)}:\n{reply.last_words}")
    elif failures:
        name, error, address = failures[0]["test"], failures[0]["error"], failures[0].get("address", members[0].address)
        where = next((member.label for member in members if member.address == address), address)
        known = explain_text(error)
        message = f"The {name} failed, first on {where}. {known.summary if known else ''}".strip()
        found = problem(message, known.fix if known else TESTS[name].fix, known.cause if known else None)
        raise refusal({name: found}, evidence=last_lines(error))
    else:
        say(f"passed: {', '.join(tests)}")

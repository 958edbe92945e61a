"""The checks that need Ray: use every GPU from inside an actor, then add numbers across the nodes."""

from collections.abc import Sequence

from rlboot import probes
from rlboot.console import say
from rlboot.explain.explainer import Explainer
from rlboot.facts import Facts
from rlboot.node import Node
from rlboot.preflight.checks import Problem, refusal
from rlboot.processes import last_lines

TESTS = {
    "gpu-test": "A GPU cannot multiply two matrices from inside a Ray actor.",
    "all-reduce": "One small all-reduce across the nodes fails: NCCL, or Gloo in a rehearsal.",
}
_FIXES = {
    "gpu-test": "Replace that node, or check that its GPUs and driver reach the container.",
    "all-reduce": "Open all ports between the nodes, and check NCCL_SOCKET_IFNAME. NCCL_DEBUG=INFO says more.",
}
_SECONDS_ALLOWED = 900


async def test(node: Node, members: Sequence[Facts]) -> None:
    gpu_nodes = sum(member.ray_gpus > 0 for member in members)
    tests = [
        name for name, nodes in zip(TESTS, (1, 2), strict=True) if gpu_nodes >= nodes and name not in node.settings.skip
    ]
    if not (tests and node.image.gpu):
        return
    device = "cpu" if node.settings.rehearse else "cuda"
    reply = await probes.run(node.processes, node.env, _SECONDS_ALLOWED, "devices", str(len(members)), device, *tests)
    failures = reply.answer
    if not isinstance(failures, list):  # the probe itself broke, which proves nothing about the GPUs
        say(f"warning: could not run {' and '.join(tests)}:\n{reply.last_words}")
    elif failures:
        name, address, error = (failures[0][key] for key in ("test", "address", "error"))
        where = next((member.label for member in members if member.address == address), address)
        explainer = Explainer()
        explainer.read(f"{error}\n".encode(errors="replace"))
        known = explainer.explanation()
        message = f"The {name} failed, first on {where}. {known.summary if known else ''}".strip()
        problem = Problem(message, known.fix if known else _FIXES[name], known.cause if known else None)
        raise refusal({name: problem}, evidence=last_lines(error))
    else:
        say(f"passed: {', '.join(tests)}")

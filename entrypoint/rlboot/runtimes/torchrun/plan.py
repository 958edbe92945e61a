"""From a layout to each node's command lines and variables. Nothing here starts anything."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from rlboot.runtimes.torchrun import layout, sizing
from rlboot.runtimes.torchrun.layout import Layout, NoSuchLayoutError, Share
from rlboot.runtimes.torchrun.sizing import Workload
from rlboot.specs.findings import Finding
from rlboot.specs.gpus import MEMORY
from rlboot.specs.model import Model
from rlboot.specs.settings import Settings
from rlboot.specs.verdict import Outcome, VerdictError
from rlboot.system.network import LOOPBACK, endpoint
from rlboot.trainers.base import Recipe


@dataclass(frozen=True)
class Plan:
    layout: Layout
    addresses: tuple[str, ...]
    model: str | None  # the server's
    gpu_bytes: int = 0  # 0 if that is not known
    findings: tuple[Finding, ...] = ()  # about the server's memory

    @property
    def server_host(self) -> str:
        """Only rank 0, on the head, calls the server, and the server asks for no password."""
        node = self.layout.servers[0].node
        return self.addresses[node] if node else LOOPBACK


def make(gpus: Sequence[int], addresses: Sequence[str], model: str | None, work: Workload, settings: Settings) -> Plan:
    """`model` is None for a job that would not call a server."""
    if settings.server_gpus and not model:
        raise _refusal("RLBOOT_SERVER_GPUS asks for a server, but no model is named for it to serve.", "Set MODEL.")
    if any(gpus) and not gpus[0]:
        raise _refusal("The head has no GPU, and the trainer's rank 0 runs there.", "Make a node with GPUs the head.")
    splits = (work.model or Model("", {})).splits
    # With no GPU at all, a job still gets one process on each node.
    with_serving = partial(layout.plan, gpus if any(gpus) else [1] * len(gpus), uneven=settings.uneven, splits=splits)
    if not (model and any(gpus)):
        return Plan(with_serving(0), tuple(addresses), model, work.gpu_bytes)
    try:
        usual = with_serving(settings.server_gpus)
    except NoSuchLayoutError as error:
        fix = f"Set it to {' or '.join(map(str, error.nearest))}. With 0, each rank has an engine of its own."
        raise _refusal(f"RLBOOT_SERVER_GPUS is {settings.server_gpus}, but {error}.", fix) from error
    layouts = [with_serving(size) for size in layout.server_sizes(gpus, splits)]
    chosen = sizing.choose(layouts, usual, work, settings)
    found = (replace(each, check="memory") for each in sizing.findings(chosen, layouts, work, settings))
    findings = tuple(each.waived() if settings.skip & {"memory", "launcher"} else each for each in found)
    return Plan(chosen, tuple(addresses), model, work.gpu_bytes, findings)


def workload(answer: object, model: str | None, recipe: Recipe | None) -> Workload:
    """From the answer of the `sizes` probe."""
    found = answer if isinstance(answer, dict) else {}
    sizes = Model.of(model, config) if model and isinstance(config := found.get("config"), dict) else None
    return Workload(sizes, found.get("memory", 0), recipe)


def trainer_variables(plan: Plan, share: Share, settings: Settings) -> dict[str, str]:
    """torchrun reads each of its options from PET_*, so a bare `torchrun train.py` joins the cluster."""
    trainers = plan.layout.trainers
    cluster = {
        "NNODES": len(trainers),
        "NODE_RANK": trainers.index(share),
        "MASTER_ADDR": plan.addresses[0],
        "MASTER_PORT": settings.trainer_port,
    }
    variables = {
        **cluster,  # the names that scripts give to torchrun's flags
        **{f"PET_{name}": value for name, value in cluster.items()},
        "PET_NPROC_PER_NODE": len(share.trains),
        "RLBOOT_TRAINER_RANKS": plan.layout.ranks,
        MEMORY: plan.gpu_bytes,
    }
    if plan.layout.servers:
        variables |= {"RLBOOT_VLLM_URL": server_url(plan, settings), "RLBOOT_SYNC_PORT": settings.sync_port}
        variables |= {"RLBOOT_VLLM_MODEL": plan.model}
    return {name: str(value) for name, value in variables.items()}


def server_url(plan: Plan, settings: Settings) -> str:
    return f"http://{endpoint(plan.server_host, settings.server_port)}"


def server_command(plan: Plan, share: Share, settings: Settings) -> list[str]:
    """The user's own options come first, so that they cannot move the server from where it is looked for."""
    servers = plan.layout.servers
    options = {
        "host": plan.server_host,
        "port": settings.server_port,
        "tensor-parallel-size": len(share.serves),
        "weight-transfer-config": json.dumps({"backend": "nccl"}),
        "logprobs-mode": "processed_logprobs",
        "max-logprobs": 100,
        "distributed-executor-backend": "mp",
    }
    if len(servers) > 1:
        options |= {"pipeline-parallel-size": len(servers), "nnodes": len(servers), "node-rank": servers.index(share)}
        options |= {"master-addr": plan.addresses[servers[0].node], "master-port": settings.server_peer_port}
    ours = [word for name, value in options.items() for word in (f"--{name}", str(value))]
    # Without `auto`, vLLM needs room for the model's whole context. With it, it takes the longest that fits.
    sizes = ["--gpu-memory-utilization", str(sizing.SERVERS_SHARE), "--max-model-len", "auto"]
    return [
        "vllm",
        "serve",
        plan.model or "",
        *sizes,
        *settings.server_args,
        *ours,
        *["--headless"] * (share != servers[0]),
    ]


def ports_of(plan: Plan, share: Share, settings: Settings) -> dict[str, int]:
    """Those on which this node will listen, by their settings."""
    servers = plan.layout.servers
    listens = {
        "trainer_port": share.node == 0,
        "sync_port": share.node == 0 and servers,
        "server_port": servers[:1] == [share],
        "server_peer_port": servers[:1] == [share] and servers[1:],
    }
    return {name: getattr(settings, name) for name in listens if listens[name]}


def seeing_only(places: Sequence[int], vendor: str | None, env: Mapping[str, str]) -> dict[str, str]:
    """The environment of a process that may use only those of the GPUs that the container was given."""
    if not vendor:
        return dict(env)
    variable = "HIP_VISIBLE_DEVICES" if vendor == "amd" else "CUDA_VISIBLE_DEVICES"
    inherited = [name.strip() for name in env[variable].split(",")] if env.get(variable) else None
    others = {name: value for name, value in env.items() if name != "CUDA_VISIBLE_DEVICES"}
    return {**others, variable: ",".join(inherited[place] if inherited else str(place) for place in places)}


def _refusal(message: str, fix: str) -> VerdictError:
    return VerdictError(Outcome.REFUSED.because(message, fix))

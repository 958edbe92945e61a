"""A torchrun line as torchrun reads it, and whether it fits the cluster."""

import argparse
import re
from collections.abc import Iterator, Mapping, Sequence

from rlboot.specs.findings import Finding, problem, warning
from rlboot.util.wording import count

# Each with torchrun's default. Its variable, such as PET_NNODES, comes before that.
_OPTIONS = {
    "nnodes": "1",
    "nproc-per-node": "1",
    "node-rank": "0",
    "master-addr": "127.0.0.1",
    "rdzv-backend": "static",
    "rdzv-endpoint": "",
}
_LOOPBACK = re.compile(r"(localhost|127(\.\d+){3}|0\.0\.0\.0|\[?::1\]?|)(:\d+)?")
_BY_ITSELF = "torchrun then reads the cluster from the PET_* variables that rlboot sets."


class Torchrun:
    def __init__(self, words: Sequence[str], env: Mapping[str, str]) -> None:
        parser = argparse.ArgumentParser(add_help=False, exit_on_error=False)
        for name, default in _OPTIONS.items():
            parser.add_argument(f"--{name}", default=env.get(f"PET_{name.upper().replace('-', '_')}", default))
        parser.add_argument("--standalone", action="store_true")
        # torchrun takes each option with underscores too.
        dashed = [re.sub(r"^--[\w-]+", lambda flag: flag[0].replace("_", "-"), word) for word in words]
        self._options, self._env = parser.parse_known_args(dashed)[0], env
        self.is_on_every_node = "RLBOOT_TRAINER_RANKS" in env  # else it is on Ray's head alone
        self.is_on_the_head = env.get("RLBOOT_RANK", "0") == "0"
        self._gpus = int(env["RLBOOT_GPUS_PER_NODE"])
        self._cluster = int(env["RLBOOT_GPU_NODES"]) or int(env["RLBOOT_NODES"])

    @property
    def nodes(self) -> int:
        """Of an elastic range, the size nearest to the nodes that will come."""
        least, _, most = ("1" if self._options.standalone else self._options.nnodes).partition(":")
        return max(int(least), min(int(most or least), self._cluster if self.is_on_every_node else 1))

    @property
    def processes(self) -> int | None:
        """On each node. None if the script counts the GPUs itself, and has found none."""
        asked = self._options.nproc_per_node
        return (self._gpus if asked in ("auto", "gpu") else int(asked) if asked.isdecimal() else 0) or None

    @property
    def has_rank_0_here(self) -> bool:
        """Whether that is certain. Any rendezvous but the static one deals the ranks out itself."""
        return self.nodes == 1 or (self._options.rdzv_backend == "static" and self._options.node_rank == "0")

    def node_findings(self) -> Iterator[Finding]:
        if self.is_on_every_node:
            yield from self._on_every_node()
        elif self.nodes > 1:
            message = f"torchrun would wait for {self.nodes} nodes, but under Ray the job runs on the head alone."
            yield problem(message, "Run SFT as a job of its own, with RLBOOT_RUNTIME=torchrun, or set --nnodes=1.")
        elif self._cluster > 1:
            message = f"SFT runs on the head alone, and leaves {count(self._cluster - 1, 'node')} idle meanwhile."
            yield warning(message, "To use them all, run it as a job of its own, with RLBOOT_RUNTIME=torchrun.")

    def gpu_findings(self) -> Iterator[Finding]:
        if self._gpus and self.processes and self.processes != self._gpus:
            message = f"torchrun starts {count(self.processes, 'rank')} on a node with {count(self._gpus, 'GPU')}."
            fix = f"Take out --nproc_per_node. {_BY_ITSELF}" if self.is_on_every_node else "Set --nproc_per_node=gpu."
            # The count is the smallest node's, and Ray's head may have more.
            is_sure = self.is_on_every_node or self._cluster == 1 or "RLBOOT_CHECK" in self._env
            yield problem(message, fix, is_certain=self.processes > self._gpus and is_sure)

    def _on_every_node(self) -> Iterator[Finding]:
        if not (flags := self._wrong_flags()):
            return
        if self.nodes == 1 and self._cluster > 1:
            outcome = f"each of the {self._cluster} nodes would train a separate copy of the model"
        elif self.nodes != self._cluster:
            outcome = f"it expects {self.nodes} nodes, and the job has {self._cluster}"
        else:
            outcome = "the nodes would never find each other"
        yield problem(f"torchrun has {' '.join(flags)}, so {outcome}.", f"Take out {' and '.join(flags)}. {_BY_ITSELF}")

    def _wrong_flags(self) -> list[str]:
        options, has_peers = self._options, self._cluster > 1
        least, _, most = options.nnodes.partition(":")
        is_static = options.rdzv_backend == "static"
        meeting = "rdzv_endpoint" if options.rdzv_endpoint else "master_addr" if is_static else "rdzv_backend"
        address = "" if meeting == "rdzv_backend" else getattr(options, meeting)
        is_loopback = _LOOPBACK.fullmatch(address) and address != self._env.get("RLBOOT_HEAD")
        wrong = {
            "--standalone": has_peers and options.standalone,
            f"--nnodes={options.nnodes}": not int(least) <= self._cluster <= int(most or least),
            f"--{meeting}={getattr(options, meeting)}": has_peers and is_loopback,
            "--node_rank=0": is_static and options.node_rank == "0" and not self.is_on_the_head,
        }
        return [flag for flag, is_wrong in wrong.items() if is_wrong and (has_peers or not options.standalone)]

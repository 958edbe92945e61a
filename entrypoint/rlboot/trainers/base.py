"""What a trainer is to rlboot. The defaults assume nothing, and each kind overrides what differs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Protocol

from rlboot.specs.metrics import Logged, name_of, value_of
from rlboot.specs.report import Step
from rlboot.specs.settings import Settings
from rlboot.system.scripts import calls_in, script_in, script_text


@dataclass(frozen=True)
class Recipe:
    """A job that works with a server and without one, and so leaves the choice to rlboot."""

    zero_stage: int  # the most that it would shard
    has_lora: bool
    has_reference: bool
    saved_ranks: int | None  # of the checkpoint that it would resume from


class Trainer(Protocol):
    # What its jobs usually run on: "ray", where the job runs once, or "torchrun", where it runs on each node.
    runtime: str = "ray"
    # What the trainer prints on a timer, even when it is stuck. Its one group holds what changes with progress.
    status_line: re.Pattern[bytes] | None = None
    # For a platform that reads metrics from the log: each name's pattern, whose one group is the number.
    metrics: Mapping[str, str] = MappingProxyType({})
    # What its launcher does, by the names in RLBOOT_SKIP. A trainer with none has no launcher.
    checks: Mapping[str, str] = MappingProxyType({})
    # Ends the sentence "The trainer caught 3 errors".
    swallowing: str = "and went on"
    # Whether its settings are `--name value`, and not `name=value`.
    takes_flags: bool = False
    # Whether rlboot can give it a vLLM server, on GPUs of its own.
    can_use_a_server: bool = False
    # For `explain`, in lower case: what its log shows at each step, at a good end, and at a crash.
    at_a_step: tuple[bytes, ...] = ()
    at_the_end: tuple[bytes, ...] = ()
    at_a_crash: tuple[bytes, ...] = ()

    def is_started_by(self, command: Sequence[str]) -> bool:
        """Whether the command surely starts this trainer."""
        return False

    def runtime_for(self, command: Sequence[str]) -> str:
        return self.runtime

    def on_each_node(self, command: Sequence[str]) -> list[str]:
        """What a node runs for that job, under torchrun's runtime."""
        return list(command)

    def served_model(self, command: Sequence[str], env: Mapping[str, str], settings: Settings) -> str | None:
        """The model for a separate server, if the job is to have one."""
        return None

    def recipe_in(self, command: Sequence[str], env: Mapping[str, str]) -> Recipe | None:
        return None

    def cpus_needed(self, gpus: int) -> int:
        """The logical CPUs without which the trainer's actors cannot be placed on a node."""
        return 1

    def rehearsal_env(self, env: Mapping[str, str]) -> dict[str, str]:
        return {}

    def preloads(self, *, is_rehearsal: bool) -> Sequence[str]:
        """The modules for the fork server to import."""
        return ()

    def smoke_command(self, gpus: int, *, is_simulated: bool) -> list[str]:
        """Train on the tiny task: two large steps and a save on that many GPUs, or with none, until it is learned."""
        return []

    def hidden_fault_in(self, output: bytes, *, on_gpus: bool = True) -> str | None:
        """What went wrong in a smoke test's training, although the trainer ended well."""
        return None

    def logged_in(self, output: bytes) -> list[Logged]:
        """What the trainer's console shows of its metrics, in a block of output."""
        return []

    def steps_in(self, output: bytes) -> list[Step]:
        found = (each for each in self.logged_in(output) if name_of("reward", each.data))
        return [Step(each.step, value_of("reward", each.data)) for each in found]

    def speaks_in(self, output: bytes) -> bool:
        """Whether this output shows that the trainer's progress will reach rlboot, and not only a file."""
        return False

    def swallowed_errors_in(self, output: bytes) -> int:
        return 0

    def blocked_reward_in(self, stacks: str) -> str | None:
        """The frame of a reward function in a node's stacks."""
        return None


class NoTrainer(Trainer):
    """A job that rlboot knows nothing about."""


def text_of(command: Sequence[str]) -> str:
    """The command, and the user's own scripts that it leads to, without comments."""
    named = [*command[:4]]
    for call in calls_in(command):
        named += call.words[1:2] if call.words[0] in ("source", ".") else [script_in(call.words) or ""]
    own = "\n".join(script_text(word) for word in dict.fromkeys(named) if Path(word).name != "trl-grpo.sh")
    return re.sub(r"(?m)(^|\s)#.*", "", own) + "\n" + " ".join(command)

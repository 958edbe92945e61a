"""A plain Ray job, of which rlboot assumes nothing. Each real trainer overrides what differs."""

from collections.abc import Mapping, Sequence

from rlboot.report import Step


class Trainer:
    def is_started_by(self, command: Sequence[str]) -> bool:
        """Whether the command surely starts this trainer."""
        return False

    def cpus_needed(self, gpus: int) -> int:
        """The logical CPUs without which the trainer's actors cannot be placed on a node."""
        return 1

    def rehearsal_env(self, env: Mapping[str, str]) -> dict[str, str]:
        return {}

    def steps_in(self, output: bytes) -> list[Step]:
        """The training steps that a block of output reports."""
        return []

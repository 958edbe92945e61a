"""How a job can end. Every node of a cluster ends with the same verdict."""

from dataclasses import dataclass, replace
from enum import Enum

from rlboot.util.redaction import redacted

DEADLINE = "deadline"  # the cause of a stop that rlboot decides itself


class Outcome(Enum):
    """The endings that rlboot itself decides, by exit code. Any other code is the job's own."""

    BAD_USAGE = 64, "bad usage, setting or platform environment"
    REFUSED = 65, "refused by preflight: the job could not have worked"
    NOT_FORMED = 69, "the cluster did not form"
    LOST = 70, "a node was lost, or Ray, the vLLM server or a sidecar died on one"
    NOT_EXPORTED = 74, "a model was due, and none was exported"
    STALLED = 75, "the job went silent"
    ALARM = 76, "ended by an alarm that RLBOOT_END_ON names"
    STOPPED = 143, "stopped from outside"

    def __init__(self, exit_code: int, meaning: str) -> None:
        self.exit_code = exit_code
        self.meaning = meaning

    @property
    def label(self) -> str:
        return self.name.lower().replace("_", "-")

    def because(self, message: str, fix: str = "", *, cause: str | None = None, evidence: str = "") -> "Verdict":
        return Verdict(self.label, self.exit_code, message, fix, cause or self.label, evidence)


@dataclass(frozen=True)
class Verdict:
    outcome: str
    exit_code: int
    message: str
    fix: str = ""
    cause: str | None = None
    evidence: str = ""

    def __post_init__(self) -> None:
        """It goes to other nodes, into the report, and to the platform."""
        for text in ("message", "fix", "evidence"):
            object.__setattr__(self, text, redacted(getattr(self, text)))

    @property
    def sentence(self) -> str:
        return f"{self.message} {self.fix}".strip()

    def plus(self, remark: str = "", fix: str = "") -> "Verdict":
        return replace(self, message=f"{self.message} {remark}".strip(), fix=f"{self.fix} {fix}".strip())


class VerdictError(Exception):
    """Raised by a step that cannot go on."""

    def __init__(self, verdict: Verdict) -> None:
        super().__init__(verdict.sentence)
        self.verdict = verdict


class UsageError(VerdictError):
    def __init__(self, message: str, fix: str) -> None:
        super().__init__(Outcome.BAD_USAGE.because(message, fix))

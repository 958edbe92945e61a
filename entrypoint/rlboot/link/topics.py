"""What the head and a worker say in every attempt, in order. Each runtime adds topics of its own."""

from dataclasses import dataclass

from rlboot.link.channel import Topic
from rlboot.specs.report import Alarm, Report
from rlboot.specs.verdict import Verdict


@dataclass(frozen=True)
class Summary:
    """What a node adds to the verdict."""

    was_idle: bool = False
    heartbeat_gap: float = 0
    upload_error: str = ""
    files_lost: Alarm | None = None


@dataclass(frozen=True)
class Roster:
    absent: tuple[int, ...] = ()  # the ranks that the job goes on without


@dataclass(frozen=True)
class Decision:
    report: Report
    tries_again: bool = False


EVERYONE = Topic("everyone", Roster)  # head: every node has joined
PREPARED = Topic("prepared", str)  # worker: my code, packages and sidecar are ready for this runtime
ALARM = Topic("alarm", Verdict)  # worker: this happened here; unless you know of something earlier, end the job
STALL = Topic("stall", bool)  # head: the job has gone silent; send your processes' stacks
STACKS = Topic("stacks", str)  # worker: here they are
ROLL_CALL = Topic("roll-call", bool)  # head: the job failed, and if true, for no known cause; are you still there?
PRESENT = Topic("present", bool)  # worker: yes
VERDICT = Topic("verdict", Verdict)  # head: this is how the attempt ends; stop your part of the job
SAVED = Topic("saved", bool)  # head: my part has stopped, so nothing more will be saved
STOPPED = Topic("stopped", Summary)  # worker: it has stopped
DECISION = Topic("decision", Decision)  # head: my files are written; leave, or try again
FAREWELL = Topic("farewell", bool)  # worker: my files are written too

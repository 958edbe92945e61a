"""A node's part in agreeing with the others: as the head, or as a worker."""

from typing import Protocol

from rlboot.link.channel import Channel
from rlboot.link.handshake import Membership, derive
from rlboot.link.topics import Decision, Summary
from rlboot.specs.verdict import Outcome, Verdict
from rlboot.state import Attempt, Node
from rlboot.supervisor import Supervisor

# A node that is stopped before the cluster has formed takes this long to tell the others, or they would wait for it.
SECONDS_TO_SPREAD_A_STOP = 5


class Role(Protocol):
    async def connect(self, attempt: Attempt) -> None:
        """Open the link if it is not open yet, and watch it for this attempt."""

    async def await_everyone(self, attempt: Attempt) -> None:
        """Returns when every node has joined, or the head has given up those that were lost."""

    async def gather(self, attempt: Attempt) -> None:
        """The head waits until every worker is prepared, and a worker says that it is."""

    async def confirm(self, attempt: Attempt, ending: Verdict) -> Verdict:
        """The job's own ending, unless something else in the cluster caused it."""

    async def agree(self, attempt: Attempt) -> Verdict:
        """From this node's verdict to the one that all nodes act on."""

    async def conclude(self, attempt: Attempt, verdict: Verdict, supervisor: Supervisor, own: Summary) -> Decision:
        """Once the job has stopped here: complete the verdict, write the report, and say whether to try again."""


def membership(node: Node, nodes: int) -> Membership:
    hosts = derive(" ".join(node.cluster.hosts), "hosts") if node.cluster.hosts else ""
    return Membership(node.settings.job or node.cluster.job, nodes, hosts)


def lost(channel: Channel) -> Verdict:
    reason = channel.loss.result() if channel.loss.done() else f"no heartbeat had come for {channel.silence:.0f} s"
    fix = "Its own log, or the platform's events, say why. Replace it and start again."
    return Outcome.LOST.because(f"Lost {channel.other}: {reason}.", fix, cause="node-lost")

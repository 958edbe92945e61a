"""Each node's state, and how it ended."""

import re
from dataclasses import dataclass, field

from rlboot.specs.progress import PHASE

GREETING = re.compile(r"node (\d{1,6})(?: \(.*\))? of (\d{1,6}|None), (head|worker), on the ")
_JOINED = re.compile(r"node (\d{1,6})(?: \(.*\))? joined from ")
_MISSING = re.compile(r"(?:waiting up to \S+ s for a replacement of|warning: going on with .*, without) (.*)")
_VERDICT = re.compile(r"([a-z-]+) \(exit (\d{1,3})(?:, [a-z-]+)?\): (.*)")
_MOST_LINES = 100


@dataclass
class Ending:
    evidence: list[str] = field(default_factory=list)
    exit_code: int | None = None
    sentence: list[str] = field(default_factory=list)
    may_go_on: bool = False


class Nodes:
    """Slurm has one log for all nodes, so its lines come with no name. Only lines that give a rank tell them apart."""

    def __init__(self) -> None:
        self.states: dict[str, str] = {}
        self.expected = 0
        self.workers: set[str] = set()
        self._names: dict[int, str] = {}
        self._endings: dict[str, Ending] = {}

    def ending(self, exit_code: int) -> Ending | None:
        """The head's, if it has one with that code."""
        names = sorted(self._endings, key=self.workers.__contains__)
        return next((self._endings[name] for name in names if self._endings[name].exit_code == exit_code), None)

    def read(self, node: str, words: str) -> None:
        if found := GREETING.match(words):
            self._greet(node, int(found[1]), found[2], is_a_worker=found[3] == "worker")
        elif self._read_the_ending(node, words):
            return
        elif node and (found := PHASE.fullmatch(f"rlboot: {words}")):
            self.states[node] = found[1]
        elif node and words.startswith("Ray is up on "):
            self.states[node] = "ready"
        elif not node and (found := _JOINED.match(words)):
            self.states[f"node-{found[1]}"] = "joined"
        elif found := _MISSING.match(words):
            ranks = map(int, re.findall(r"\bnode (\d{1,6})\b", found[1]))
            self.states |= {self._names[rank]: "lost" for rank in ranks if rank in self._names}

    def _greet(self, node: str, rank: int, nodes: str, *, is_a_worker: bool) -> None:
        name = self._names[rank] = node or f"node-{rank}"
        self.states[name] = "started"
        self.expected = int(nodes) if nodes.isdecimal() else self.expected
        self._endings.pop(node, None)
        (self.workers.add if is_a_worker else self.workers.discard)(name)

    def _read_the_ending(self, node: str, words: str) -> bool:
        ending = self._endings.setdefault(node, Ending())
        if found := _VERDICT.match(words):
            self.states |= dict.fromkeys([node] if node else self.states, found[1])
            ending.exit_code, ending.sentence = int(found[2]), [found[3]]
            # In a log of all nodes, the next line may be another's. A refusal is known to go on with its problems.
            ending.may_go_on = bool(node) or words.endswith(("problem.", "problems."))
        elif words.startswith("| "):
            ending.may_go_on = False
            if len(ending.evidence) < _MOST_LINES and (node or words not in ending.evidence):
                ending.evidence.append(words)
        elif ending.may_go_on and len(ending.sentence) < _MOST_LINES:
            ending.sentence.append(words)
        else:
            return False
        return True

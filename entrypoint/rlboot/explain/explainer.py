"""Weigh the signs in a stream of log lines. Memory is bounded, and time is linear in the log's length."""

import re
from dataclasses import dataclass, replace

from rlboot.explain import shards
from rlboot.explain.causes import BY_ID, CAUSES, Cause, Sign
from rlboot.explain.matching import first_exception, first_match
from rlboot.explain.quotations import Samples
from rlboot.explain.sieve import Sieve
from rlboot.trainers import KINDS
from rlboot.util.lines import plain

_TRACEBACK_BYTES = 64 * 1024

_STEPPED = tuple(phrase for kind in KINDS.values() for phrase in kind.at_a_step)
_FINISHED = (*(phrase for kind in KINDS.values() for phrase in kind.at_the_end), b"rlboot: succeeded (exit ")
_CRASHED = (*(phrase for kind in KINDS.values() for phrase in kind.at_a_crash), b"rlboot: failed (exit ")
_VERDICT = b" (exit "
_VERDICT_LINE = re.compile(rb"rlboot: ([a-z-]{1,20}) \(exit [0-9]{1,3}(?:, ([a-z-]{1,40}))?\): ([^\n]{1,2000})")
_RAISED = re.compile(r"(Error|Exception)(\(\w+\))?: ")

# By rank.
_SIGNS = sorted(((cause, sign) for cause in CAUSES for sign in cause.signs), key=lambda pair: pair[1].is_weak)
_SIGNS_PHRASES = [sign.phrase.lower().encode() for _, sign in _SIGNS]
_MARKS = {phrase.lower().encode() for _, sign in _SIGNS for phrase in (*sign.log_has, *sign.log_lacks)} | {*_CRASHED}
_PHRASES = {*_SIGNS_PHRASES, *_FINISHED, _VERDICT, *shards.PHRASES}
_SIEVE = Sieve({*_PHRASES, *_MARKS, *_STEPPED})


@dataclass(frozen=True)
class Explanation:
    cause: str
    summary: str
    fix: str
    evidence: str


@dataclass(frozen=True)
class _Finding:
    evidence: str
    step: int  # how often `next_step` had been called
    is_outlived: bool = False


class Explainer:
    def __init__(self) -> None:
        self._findings: dict[int, _Finding] = {}  # by rank
        self._marks: set[bytes] = set()
        self._samples, self._shards = Samples(), shards.ShardHistory()
        self._outcome = ""  # of the last verdict that rlboot itself printed
        self._verdict: Explanation | None = None
        self._open_traceback: tuple[int, int] | None = None  # the rank that it belongs to, and bytes left to search
        self._step = 0

    def read(self, block: bytes) -> None:
        """Take a block of whole lines."""
        self._scan(self._samples.remove(plain(block)))

    def next_step(self) -> None:
        """A running job took a step, so it survived what came before. Ray forwards lines late: keep one step's."""
        self._step += 1
        self._findings = {rank: found for rank, found in self._findings.items() if found.step >= self._step - 1}

    def explanation(self) -> Explanation | None:
        """Call it at the end of the log."""
        self._scan(self._samples.let_go())
        found, verdict = self._best_finding(), self._verdict
        if not (found and verdict):
            return found or verdict
        # These verdicts say how the job ended. The log may know why.
        is_vague = self._outcome in ("failed", "stopped") or verdict.cause == "stalled"
        return found if is_vague or (self._outcome == "lost" and BY_ID[found.cause].kills_nodes) else verdict

    def _best_finding(self) -> Explanation | None:
        crashed = self._marks.intersection(_CRASHED)
        for rank, finding in sorted(self._findings.items(), key=lambda item: (item[1].is_outlived, item[0])):
            cause, sign = _SIGNS[rank]
            # Logs get merged out of order, so an exception that seems outlived may yet be what crashed the job.
            if self._has_context(sign) and (not finding.is_outlived or (crashed and _RAISED.search(finding.evidence))):
                return self._explain(cause, finding.evidence)
        return None

    def _scan(self, text: bytes) -> None:
        present = _SIEVE.found_in(text)
        self._marks |= present & _MARKS
        if not present & _PHRASES and not self._open_traceback:
            if present.intersection(_STEPPED):
                self._outlive(everything=False)
            return
        lowered = text.lower()
        self._follow_traceback(text)
        if present.intersection(shards.PHRASES):
            self._shards.read(lowered)
        start = 0
        for at, phrase in sorted((lowered.rfind(each), each) for each in present.intersection(_STEPPED + _FINISHED)):
            self._find_signs(text[start:at], lowered[start:at], present)
            self._outlive(everything=phrase in _FINISHED)
            start = at
        self._find_signs(text[start:], lowered[start:], present)
        if _VERDICT in present:
            for outcome, cause, sentence in _VERDICT_LINE.findall(text)[-1:]:
                self._note_verdict(outcome.decode(), cause.decode(), sentence.decode(errors="replace"))

    def _outlive(self, *, everything: bool) -> None:
        for rank, finding in self._findings.items():
            if everything or _SIGNS[rank][0].is_survivable:
                self._findings[rank] = replace(finding, is_outlived=True)

    def _find_signs(self, text: bytes, lowered: bytes, present: set[bytes]) -> None:
        for rank in (rank for rank, phrase in enumerate(_SIGNS_PHRASES) if phrase in present):
            known, sign = self._findings.get(rank), _SIGNS[rank][1]
            if known and known.step == self._step and not known.is_outlived:
                continue
            if match := first_match(sign, text, lowered):
                self._findings[rank] = _Finding(match.evidence, self._step)
                if sign.quotes_exception:
                    self._open_traceback = (rank, _TRACEBACK_BYTES)
                    self._follow_traceback(text[match.end :])

    def _follow_traceback(self, text: bytes) -> None:
        if not self._open_traceback:
            return
        rank, room = self._open_traceback
        exception = first_exception(text[:room])
        self._open_traceback = (rank, room - len(text)) if not exception and room > len(text) else None
        if exception and (found := self._findings.get(rank)):
            self._findings[rank] = replace(found, evidence=f"{found.evidence}\n{exception}")

    def _note_verdict(self, outcome: str, cause: str, sentence: str) -> None:
        # Where the cluster did not form, no trainer ran, and the sentence ends with the better fix.
        fix = BY_ID[cause].fix if cause in BY_ID and outcome != "not-formed" else sentence
        self._outcome, self._verdict = outcome, Explanation(cause, sentence, fix, sentence) if cause else None

    def _has_context(self, sign: Sign) -> bool:
        def seen(phrases: tuple[str, ...]) -> bool:
            return any(phrase.lower().encode() in self._marks for phrase in phrases)

        return (not sign.log_has or seen(sign.log_has)) and not seen(sign.log_lacks)

    def _explain(self, cause: Cause, evidence: str) -> Explanation:
        if cause.id == "checkpoint-world-size" and self._shards.size_is_unchanged(evidence):
            cause = BY_ID["checkpoint-incomplete"]
        return Explanation(cause.id, cause.summary, cause.fix, evidence)


def explain_text(text: str) -> Explanation | None:
    explainer = Explainer()
    explainer.read(f"{text}\n".encode(errors="replace"))
    return explainer.explanation()

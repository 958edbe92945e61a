"""Pick the root cause from a stream of log lines. Memory is bounded, and time is linear in the log's length."""

import re
from dataclasses import dataclass, replace

from rlboot.explain import errors, shards
from rlboot.explain.causes import BY_ID, CAUSES, SYMPTOMS
from rlboot.explain.causes.model import Cause, Sign
from rlboot.explain.ignored import IgnoredExceptions
from rlboot.explain.matching import first_exception, first_match
from rlboot.explain.quotations import Samples
from rlboot.explain.sieve import Sieve
from rlboot.trainers import KINDS
from rlboot.util.lines import plain
from rlboot.util.redaction import redacted

_TRACEBACK_BYTES = 64 * 1024

_STEPPED = tuple(phrase for kind in KINDS.values() for phrase in kind.at_a_step)
_FINISHED = (*(phrase for kind in KINDS.values() for phrase in kind.at_the_end), b"rlboot: succeeded (exit ")
_CRASHED = (*(phrase for kind in KINDS.values() for phrase in kind.at_a_crash), b"rlboot: failed (exit ")
_VERDICT = b" (exit "
_VERDICT_LINE = re.compile(rb"rlboot: ([a-z-]{1,20}) \(exit [0-9]{1,3}(?:, ([a-z-]{1,40}))?\): ([^\n]{1,2000})")
_RAISED = re.compile(r"(Error|Exception)(\(\w+\))?: ")

# In order of priority, highest first.
_SIGNS = sorted(((cause, sign) for cause in CAUSES for sign in cause.signs), key=lambda pair: pair[1].is_weak)
_SIGNS_PHRASES = [sign.phrase.lower().encode() for _, sign in _SIGNS]
_CONTEXT_PHRASES = {phrase.lower().encode() for _, sign in _SIGNS for phrase in (*sign.log_has, *sign.log_lacks)}
_CONTEXT_PHRASES |= {*_CRASHED}
_PHRASES = {*_SIGNS_PHRASES, *_FINISHED, _VERDICT, *shards.PHRASES}
_SIEVE = Sieve({*_PHRASES, *_CONTEXT_PHRASES, *_STEPPED, *errors.PHRASES})


@dataclass(frozen=True)
class Explanation:
    cause: str
    summary: str
    fix: str
    evidence: str


@dataclass(frozen=True)
class Unexplained:
    """What can be said of a log that shows no known cause."""

    evidence: str | None = None
    summary: str | None = None
    fix: str | None = None


@dataclass(frozen=True)
class _Finding:
    evidence: str
    step: int  # the number of calls to `next_step` before it was found
    is_a_warning: bool
    is_survived: bool = False  # the job trained on, or finished, after it


class Explainer:
    def __init__(self) -> None:
        self._findings: dict[int, _Finding] = {}  # by priority
        self._context: set[bytes] = set()
        self._samples, self._ignored, self._shards = Samples(), IgnoredExceptions(), shards.ShardHistory()
        self._errors = errors.Errors(_CRASHED, _STEPPED + _FINISHED)
        self._outcome = ""  # of the last verdict that rlboot itself printed
        self._verdict: Explanation | None = None
        self._open_traceback: tuple[int, int] | None = None  # its sign's priority, and bytes left to search
        self._step = 0

    def read(self, block: bytes) -> None:
        """Search a block of complete lines."""
        self._scan(self._ignored.remove(self._samples.remove(plain(block))))

    def next_step(self) -> None:
        """Forget errors that the job has survived. The last step's are kept, since Ray forwards lines late."""
        self._step += 1
        self._findings = {key: found for key, found in self._findings.items() if found.step >= self._step - 1}

    def explanation(self) -> Explanation | None:
        """Call it at the end of the log."""
        self._scan(self._samples.flush())
        found, verdict = self._best_finding(), self._verdict
        if not (found and verdict):
            return found or verdict
        # These verdicts only say how the job ended. The log may show why.
        is_vague = self._outcome in ("failed", "stopped") or verdict.cause == "stalled"
        return found if is_vague or (self._outcome == "lost" and BY_ID[found.cause].kills_nodes) else verdict

    def diagnosis(self) -> Explanation | Unexplained | None:
        """The explanation, with the first real error if that names no cause, or only a symptom or a warning."""
        found = self.explanation()
        if not found:
            error = self._errors.first() if self._outcome != "succeeded" else ""
            return Unexplained(error) if error else None
        warnings = [finding.evidence for finding in self._findings.values() if finding.is_a_warning]
        is_in_doubt = found.cause in SYMPTOMS or found.evidence in warnings
        if is_in_doubt and found is not self._verdict and (error := self._errors.first(only_raised=True)):
            lines = [line for line in error.splitlines() if line != found.evidence]
            return replace(found, evidence="\n".join([*lines, found.evidence]))
        return found

    def last_line(self) -> str:
        return self._errors.last_line()

    def _best_finding(self) -> Explanation | None:
        crashed = self._context.intersection(_CRASHED)
        for priority, finding in sorted(self._findings.items(), key=lambda item: (item[1].is_survived, item[0])):
            cause, sign = _SIGNS[priority]
            if self._outcome == "succeeded" and (finding.is_survived or sign.is_weak):
                continue  # from an earlier attempt, or from Ray as it is stopped
            # Logs get merged out of order, so an exception that seems survived may still have crashed the job.
            if self._has_context(sign) and (not finding.is_survived or (crashed and _RAISED.search(finding.evidence))):
                return self._explain(cause, finding.evidence)
        return None

    def _scan(self, text: bytes) -> None:
        present = _SIEVE.found_in(text)
        self._errors.read(text, present)
        self._context |= present & _CONTEXT_PHRASES
        if not present & _PHRASES and not self._open_traceback:
            if present.intersection(_STEPPED):
                self._mark_survived(everything=False)
            return
        lowered = text.lower()
        self._follow_traceback(text)
        if present.intersection(shards.PHRASES):
            self._shards.read(lowered)
        start = 0
        for at, phrase in sorted((lowered.rfind(each), each) for each in present.intersection(_STEPPED + _FINISHED)):
            self._find_signs(text[start:at], lowered[start:at], present)
            self._mark_survived(everything=phrase in _FINISHED)
            start = at
        self._find_signs(text[start:], lowered[start:], present)
        if _VERDICT in present:
            for outcome, cause, sentence in _VERDICT_LINE.findall(text)[-1:]:
                self._note_verdict(outcome.decode(), cause.decode(), redacted(sentence.decode(errors="replace")))

    def _mark_survived(self, *, everything: bool) -> None:
        for priority, finding in self._findings.items():
            if everything or finding.is_a_warning or _SIGNS[priority][0].is_survivable:
                self._findings[priority] = replace(finding, is_survived=True)

    def _find_signs(self, text: bytes, lowered: bytes, present: set[bytes]) -> None:
        for priority in (priority for priority, phrase in enumerate(_SIGNS_PHRASES) if phrase in present):
            known, sign = self._findings.get(priority), _SIGNS[priority][1]
            if known and known.step == self._step and not known.is_survived:
                continue
            if match := first_match(sign, text, lowered):
                self._findings[priority] = _Finding(match.evidence, self._step, match.is_a_warning)
                if sign.quotes_exception:
                    self._open_traceback = (priority, _TRACEBACK_BYTES)
                    self._follow_traceback(text[match.end :])

    def _follow_traceback(self, text: bytes) -> None:
        if not self._open_traceback:
            return
        priority, bytes_left = self._open_traceback
        exception = first_exception(text[:bytes_left])
        self._open_traceback = (priority, bytes_left - len(text)) if not exception and bytes_left > len(text) else None
        if exception and (found := self._findings.get(priority)):
            self._findings[priority] = replace(found, evidence=f"{found.evidence}\n{exception}")

    def _note_verdict(self, outcome: str, cause: str, sentence: str) -> None:
        # If the cluster did not form, no trainer ran, and the verdict's own sentence has the better fix.
        fix = BY_ID[cause].fix if cause in BY_ID and outcome != "not-formed" else sentence
        self._outcome, self._verdict = outcome, Explanation(cause, sentence, fix, sentence) if cause else None

    def _has_context(self, sign: Sign) -> bool:
        def seen(phrases: tuple[str, ...]) -> bool:
            return any(phrase.lower().encode() in self._context for phrase in phrases)

        return (not sign.log_has or seen(sign.log_has)) and not seen(sign.log_lacks)

    def _explain(self, cause: Cause, evidence: str) -> Explanation:
        if cause.id == "checkpoint-world-size" and self._shards.size_is_unchanged(evidence):
            cause = BY_ID["checkpoint-incomplete"]
        return Explanation(cause.id, cause.summary, cause.fix, evidence)


def explain_text(text: str) -> Explanation | None:
    explainer = Explainer()
    explainer.read(f"{text}\n".encode(errors="replace"))
    return explainer.explanation()

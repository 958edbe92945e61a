"""Weigh the signs in a stream of log lines. Memory is bounded, and time is linear in the log's length."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from rlboot.explain import shards
from rlboot.explain.causes import BY_ID, CAUSES, Cause, Sign
from rlboot.explain.quotations import Samples, is_quotation
from rlboot.lines import plain

_DIGITS = b"0123456789"
_CONTEXT = 1000  # bytes on each side of a phrase that count as its line
_LONGEST_EVIDENCE = 600
_TRACEBACK_BYTES = 64 * 1024

_FINISHED = (b"final validation metrics", b"rlboot: succeeded (exit ")
_CRASHED = (b"error executing job with overrides", b"hydra_full_error=", b"childfailederror")
_OWN_VERDICT = b"rlboot: "
_VERDICT_LINE = re.compile(rb"rlboot: (?!failed)[a-z-]+ \(exit [0-9]+, ([a-z-]{1,40})\): ([^\n]{1,2000})")
_EXCEPTION = re.compile(rb"^(?:[^\n]{0,200}?pid=[^)\n]*\) )?((?!ray\.)[\w.]+(?:Error|Exception)\b(?::[^\n]*)?)$", re.M)

_SIGNS = [(cause, sign) for cause in CAUSES for sign in cause.signs]
_SIGNS.sort(key=lambda pair: pair[1].is_weak)  # stable, so now in order of rank
_MARKS = {phrase.lower().encode() for _, sign in _SIGNS for phrase in (*sign.log_has, *sign.log_lacks)} | {*_CRASHED}
_PHRASES = {sign.phrase.lower().encode() for _, sign in _SIGNS} | _MARKS
_PHRASES |= {*_FINISHED, _OWN_VERDICT, *shards.PHRASES, *Samples.PHRASES}


@dataclass(frozen=True)
class Explanation:
    cause: str
    summary: str
    fix: str
    evidence: str


@dataclass(frozen=True)
class _Finding:
    evidence: str
    step: int  # how many training steps had been seen
    is_before_the_finish: bool = False


class Explainer:
    def __init__(self) -> None:
        self._findings: dict[int, _Finding] = {}  # by rank
        self._marks: set[bytes] = set()
        self._samples, self._shards = Samples(), shards.ShardHistory()
        self._own_verdict: Explanation | None = None
        self._open_traceback: tuple[int, int] | None = None  # the rank that it belongs to, and bytes left to search
        self._step = 0

    def read(self, block: bytes) -> None:
        """Take a block of whole lines."""
        # Most lines differ only in their numbers. Looking at one of each kind rules out nearly every phrase.
        kinds = dict(zip(block.translate(None, _DIGITS).split(b"\n"), block.split(b"\n"), strict=True))
        sample = plain(b"\n".join(kinds.values())).lower()
        present = {phrase for phrase in _PHRASES - self._marks if phrase in sample}
        if not present and not self._samples.is_inside_one and not self._open_traceback:
            return
        text = plain(block)
        if self._samples.is_inside_one or present.intersection(Samples.PHRASES):
            text = self._samples.remove(text)
        self._weigh(text, text.lower(), present)

    def next_step(self) -> None:
        """The job took a training step, so it survived what came before. Ray forwards lines late: keep one step's."""
        self._step += 1
        self._findings = {rank: found for rank, found in self._findings.items() if found.step >= self._step - 1}

    def explanation(self) -> Explanation | None:
        if self._own_verdict:
            return self._own_verdict
        crashed = self._marks.intersection(_CRASHED)
        for rank, finding in sorted(self._findings.items()):
            cause, sign = _SIGNS[rank]
            if self._has_context(sign) and (crashed or not finding.is_before_the_finish):
                return self._explain(cause, finding.evidence)
        return None

    def _weigh(self, text: bytes, lowered: bytes, present: set[bytes]) -> None:
        self._follow_traceback(text)
        self._marks |= {mark for mark in present & _MARKS if mark in lowered}
        if present.intersection(shards.PHRASES):
            self._shards.read(lowered)
        finish = max((lowered.rfind(phrase) for phrase in present.intersection(_FINISHED)), default=-1)
        if finish >= 0:
            self._find_signs(text[:finish], lowered[:finish], present)
            self._findings = {rank: replace(f, is_before_the_finish=True) for rank, f in self._findings.items()}
            self._own_verdict, text, lowered = None, text[finish:], lowered[finish:]
        self._find_signs(text, lowered, present)
        if _OWN_VERDICT in present:
            for cause, sentence in _VERDICT_LINE.findall(text)[-1:]:
                words, known = sentence.decode(errors="replace"), BY_ID.get(cause.decode())
                self._own_verdict = Explanation(cause.decode(), words, known.fix if known else words, words)

    def _find_signs(self, text: bytes, lowered: bytes, present: set[bytes]) -> None:
        for rank, (_cause, sign) in enumerate(_SIGNS):
            phrase, known = sign.phrase.lower().encode(), self._findings.get(rank)
            if phrase not in present or (known and known.step == self._step and not known.is_before_the_finish):
                continue
            for line, end in _lines_with(phrase, text, lowered):
                if re.search(sign.near, line, re.I) and not (sign.unless and re.search(sign.unless, line, re.I)):
                    self._findings[rank] = _Finding(_excerpt(line, sign.phrase), self._step)
                    if sign.quotes_exception:
                        self._open_traceback = (rank, _TRACEBACK_BYTES)
                        self._follow_traceback(text[end:])
                    break

    def _follow_traceback(self, text: bytes) -> None:
        if not self._open_traceback:
            return
        rank, room = self._open_traceback
        exception = _EXCEPTION.search(text[:room])
        self._open_traceback = (rank, room - len(text)) if not exception and room > len(text) else None
        if exception and (found := self._findings.get(rank)):
            last_line = exception[1][:_LONGEST_EVIDENCE].decode(errors="replace")
            self._findings[rank] = replace(found, evidence=f"{found.evidence}\n{last_line}")

    def _has_context(self, sign: Sign) -> bool:
        def seen(phrases: tuple[str, ...]) -> bool:
            return any(phrase.lower().encode() in self._marks for phrase in phrases)

        return (not sign.log_has or seen(sign.log_has)) and not seen(sign.log_lacks)

    def _explain(self, cause: Cause, evidence: str) -> Explanation:
        if cause.id == "checkpoint-world-size" and self._shards.size_is_unchanged(evidence):
            cause = BY_ID["checkpoint-incomplete"]
        return Explanation(cause.id, cause.summary, cause.fix, evidence)


def _lines_with(phrase: bytes, text: bytes, lowered: bytes) -> Iterator[tuple[str, int]]:
    """Each line, or part of a long one, that has the phrase and is no quotation; and where it ends."""
    line_start = searched = end = 0
    while (at := lowered.find(phrase, end)) >= 0:
        line_start, searched = text.rfind(b"\n", searched, at) + 1 or line_start, at
        newline = text.find(b"\n", at, at + _CONTEXT)
        end = newline if newline >= 0 else at + _CONTEXT
        if not is_quotation(text[line_start : min(end, line_start + 2 * _CONTEXT)]):
            yield text[max(line_start, at - _CONTEXT) : end].decode(errors="replace"), end


def _excerpt(line: str, phrase: str) -> str:
    start = max(0, min(line.lower().find(phrase.lower()) - _LONGEST_EVIDENCE // 2, len(line) - _LONGEST_EVIDENCE))
    return line[start : start + _LONGEST_EVIDENCE].strip()

"""Find one sign in a block of text, and quote it."""

import re
from dataclasses import dataclass

from rlboot.explain.causes.model import Sign
from rlboot.explain.quotations import is_quotation, was_caught
from rlboot.util.redaction import redacted

_CONTEXT = 1000  # bytes on each side of a phrase that count as its line
_LONGEST_EVIDENCE = 600
_LONGEST_SECRET = 4000  # a presigned URL with a session's token
_EXCEPTION = re.compile(
    rb"^(?:[^\n]{0,200}?pid=[^)\n]{0,80}\) )?((?!ray\.)[\w.]{1,200}(?:Error|Exception)\b(?::.*)?)$", re.M
)


@dataclass(frozen=True)
class Match:
    evidence: str
    end: int
    is_a_warning: bool  # NCCL's are not, since WARN is the level of its errors


def first_match(sign: Sign, text: bytes, lowered: bytes) -> Match | None:
    phrase = sign.phrase.lower().encode()
    line_start = searched = end = 0
    while (at := lowered.find(phrase, end)) >= 0:
        line_start, searched = text.rfind(b"\n", searched, at) + 1 or line_start, at
        newline = text.find(b"\n", at, at + _CONTEXT)
        start, end = max(line_start, at - _CONTEXT), newline if newline >= 0 else at + _CONTEXT
        before, line = text[start:at], text[start:end].decode(errors="replace")
        if (
            re.search(sign.near, line, re.IGNORECASE)
            and not (sign.unless and re.search(sign.unless, line, re.IGNORECASE))
            and not (sign.must_be_raised and was_caught(before))
            and not is_quotation(text[line_start : min(at, line_start + _CONTEXT)], before)
        ):
            start = max(line_start, at - _LONGEST_SECRET)
            is_a_warning = was_caught(before) and "NCCL WARN" not in line
            return Match(excerpt(text[start:at], text[start:end]), end, is_a_warning)
    return None


def excerpt(before: bytes, line: bytes) -> str:
    """Secrets are hidden first, since one that was cut in two would not be known."""
    start, whole = (redacted(part.decode(errors="replace")) for part in (before, line))
    first = max(0, min(len(start) - _LONGEST_EVIDENCE // 2, len(whole) - _LONGEST_EVIDENCE))
    return whole[first : first + _LONGEST_EVIDENCE].strip()


def first_exception(text: bytes) -> str | None:
    """The line that ends a traceback, skipping Ray's wrapper exceptions."""
    found = _EXCEPTION.search(text)
    return redacted(found[1].decode(errors="replace"))[:_LONGEST_EVIDENCE] if found else None

"""Text that a log only quotes. verl prints its configuration and the model's answers, which can say anything."""

import re

# Ray's `(Actor pid=1, ip=…)`, behind whatever a log collector put in front of it.
_SOURCE = re.compile(rb"^.{0,200}?\((?:[\w.<>]+ )?pid=[^)]{1,80}\) ?")
_LABEL = rb"(?:[\w.-]+ +\| |\[[\w:. -]{1,40}\]:? |[0-9][\w:.+-]{7,40}[ \t]|[0-9]{1,4}: ){0,3}"
_QUOTATION = re.compile(
    _LABEL + rb"(?:\s*\{?'[\w./-]+': "  # a line of the configuration
    rb"|\s{4,}(?:'.*'|\".*\")[,\]})]*$"  # the rest of a long value in it
    rb"|\s{4,}(?:raise |except |assert |f?[\"'])"  # source code in a traceback
    rb"|\++ |Error executing job with overrides|rlboot: )"  # the command, and rlboot's own remarks
)
_SAMPLE_OPENS = re.compile(_LABEL + rb"\[(?:prompt|response)\]")
_SAMPLE_CLOSES = re.compile(_LABEL + rb"\[(?:ground_truth|score)\]")
_ENDS_ANY_SAMPLE = re.compile(_LABEL + rb"(?:step:[0-9]|Error executing job)")
_LONGEST_SAMPLE = 2000  # lines
_MOST_SOURCES = 1000


def is_quotation(line: bytes) -> bool:
    return bool(_QUOTATION.match(_SOURCE.sub(b"", line, count=1)))


class Samples:
    """Removes printed samples, which run from `[prompt]` or `[response]` to `[ground_truth]` or `[score]`."""

    PHRASES = (b"[prompt]", b"[response]")

    def __init__(self) -> None:
        self._lines_left: dict[bytes, int] = {}  # for each process that is in the middle of one

    @property
    def is_inside_one(self) -> bool:
        return bool(self._lines_left)

    def remove(self, text: bytes) -> bytes:
        return b"\n".join(line for line in text.split(b"\n") if not self._is_sample(line))

    def _is_sample(self, line: bytes) -> bool:
        prefix = _SOURCE.match(line)
        source, rest = (prefix[0].rpartition(b"(")[2].strip(), line[prefix.end() :]) if prefix else (b"", line)
        if _SAMPLE_OPENS.match(rest) and len(self._lines_left) < _MOST_SOURCES:
            self._lines_left[source] = _LONGEST_SAMPLE
            return True
        if _ENDS_ANY_SAMPLE.match(rest):
            self._lines_left.clear()
        left = self._lines_left.pop(source, 0)
        if left > 1 and not _SAMPLE_CLOSES.match(rest):
            self._lines_left[source] = left - 1
        return left > 0

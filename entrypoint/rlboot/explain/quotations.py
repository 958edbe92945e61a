"""Recognise text that a log only quotes: verl prints its config and the model's answers, which can look like errors."""

import re

_LOG_FIELD = rb"(?!(?:log|msg|message|text|textPayload|error|stderr|reason|detail)\b)"
# What comes before a phrase, on its line, when the phrase is only being quoted.
_QUOTING = re.compile(
    rb"'" + _LOG_FIELD + rb"[\w./-]{1,80}': [\[(]?(?:'[^']*|\"[^\"]*)$"  # a value in a Python dict
    rb"|\"" + _LOG_FIELD + rb"[\w./-]{1,80}\": \[?\"(?:[^\"\\]|\\.)*$"  # in JSON
    rb"|(?:^|[)|:\]] )  +" + _LOG_FIELD + rb"[a-z_]{1,80}: "  # in YAML
    rb"|(?:^|\s)   (?:f?[\"']|raise |except )"  # the rest of a long value, or source code in a traceback
)
# The start of a line that echoes the command, or that rlboot itself printed.
_ECHO = re.compile(rb"Error executing job with overrides|(?:^|\s)\++ \w|(?:^|[\s\",])rlboot: ")
_CAUGHT = re.compile(rb"warning\b|warn(?<!\wwarn)\b|info(?<!\winfo)\b|debug(?<!\wdebug)\b|failed to import")

_PROCESS = re.compile(rb"\((?:[\w.<>]{1,80} )?pid=[^)]{1,80}\)")
_SAMPLE_MARK = re.compile(rb"(?:^|[\s\",:])\[(prompt|response|ground_truth|score)\]")
_PREFIX_BYTES = 300
_MAX_HELD_LINES, _MAX_HELD_BYTES = 4000, 4 * 1024 * 1024


def is_quotation(line_start: bytes, before: bytes) -> bool:
    return bool(_ECHO.search(line_start[:_PREFIX_BYTES]) or _QUOTING.search(before))


def was_caught(before: bytes) -> bool:
    """Whether the error was only logged, as a warning or below, and not raised."""
    return bool(_CAUGHT.search(before.lower()))


class Samples:
    """Removes printed samples, which run from `[prompt]` or `[response]` to `[ground_truth]` or `[score]`.

    Lines after an opening mark are held back. If no closing mark comes, they were not a sample, and are released.
    """

    def __init__(self) -> None:
        self._held: dict[bytes, tuple[bytes, list[bytes]]] = {}  # for each process: the open mark, and lines since
        self._lines = self._bytes = 0

    def remove(self, block: bytes) -> bytes:
        if not self._held and b"[prompt]" not in block and b"[response]" not in block:
            return block
        kept: list[bytes] = []
        for line in block.splitlines(keepends=True):
            kept += self._filter_line(line)
            self._lines, self._bytes = (self._lines + 1, self._bytes + len(line)) if self._held else (0, 0)
            if self._lines > _MAX_HELD_LINES or self._bytes > _MAX_HELD_BYTES:
                kept.append(self.flush())
        return b"".join(kept)

    def flush(self) -> bytes:
        held, self._held = self._held, {}
        self._lines = self._bytes = 0
        return b"".join(line for _mark, lines in held.values() for line in lines)

    def _filter_line(self, line: bytes) -> list[bytes]:
        """Hold, drop or pass this line, and return the lines that can now be searched."""
        named = _PROCESS.search(line, 0, _PREFIX_BYTES)
        process, mark = named[0] if named else b"", _SAMPLE_MARK.search(line, 0, _PREFIX_BYTES)
        if not mark:
            if process in self._held:
                self._held[process][1].append(line)
                return []
            return [line]
        opened_by, lines = self._held.pop(process, (b"", []))
        if mark[1] in (b"ground_truth", b"score"):
            return []
        self._held[process] = (mark[1], [])
        return [] if (opened_by, mark[1]) == (b"prompt", b"response") else lines

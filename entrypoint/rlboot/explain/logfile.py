"""Explain a log that someone saved: as text or a platform's JSON, packed or not, of any size."""

import codecs
import io
import itertools
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import cast

from rlboot.explain import archives, records
from rlboot.explain.explainer import Explainer, Explanation, Unexplained
from rlboot.specs.verdict import UsageError
from rlboot.util.lines import LineBlocks

_SIDECARS_LINE = re.compile(rb"\(sidecar\) [^\n]*")  # its errors are not the job's
_NO_TEXT = re.compile("[\0-\x06\x0e-\x1a\x1c-\x1f\ufffd]")
_MOST_THAT_IS_NO_TEXT = 0.3
_EMPTY = Unexplained(summary="The log is empty.", fix="Save the job's output again, with its standard error (2>&1).")
_UNREADABLE = Unexplained(
    summary="The file is not text, nor an archive with text that can be read.",
    fix="Give a log as text or JSON. It may be packed with gzip, bzip2, xz, zip or tar.",
)


def explain_file(name: str) -> Explanation | Unexplained | None:
    """`-` is standard input."""
    try:
        with sys.stdin.buffer if name == "-" else Path(name).open("rb") as file:
            return _explain(io.BufferedReader(cast(io.RawIOBase, file), archives.CHUNK))
    except OSError as error:
        raise UsageError(
            f"Cannot read {name}: {error.strerror}.", "Give a log file, or - for standard input."
        ) from error


def describe(found: Explanation | Unexplained | None, *, as_json: bool) -> str:
    if as_json:
        return json.dumps({key: getattr(found, key, None) for key in ("cause", "evidence", "fix", "summary")})
    if isinstance(found, Explanation):
        rows = {"cause": f"{found.cause}: {found.summary}", "evidence": found.evidence, "fix": found.fix}
    else:
        found = found or Unexplained()
        advice = "Start from that error, which is the first." if found.evidence else "It shows no error either."
        rows = {
            "cause": f"unknown: {found.summary or 'the log shows none of the known causes of failure'}",
            "evidence": found.evidence or "",
            "next": found.fix or f"{advice} If this is not the head node's complete log, run explain on that.",
        }
    return "\n".join(f"{key:<10}" + text.replace("\n", "\n" + " " * 10) for key, text in rows.items() if text)


def _explain(saved: io.BufferedReader) -> Explanation | Unexplained | None:
    """An archive's text files are read as one log."""
    explainer, are_text, has_a_file = Explainer(), set(), False
    for file in archives.files_in(saved):
        has_a_file = True
        chunks = itertools.dropwhile(lambda chunk: not chunk.strip("\0 \t\r\n"), _decoded(file))
        if not (start := next(chunks, "").lstrip("\0")):
            continue
        is_text = len(_NO_TEXT.findall(start)) <= _MOST_THAT_IS_NO_TEXT * len(start)
        are_text.add(is_text)
        if is_text:
            whole = itertools.chain([start], chunks)
            _read(explainer, records.unwrapped(start, whole) if records.are_in(start) else whole)
    if any(are_text):
        return explainer.diagnosis()
    return _EMPTY if has_a_file and not are_text else _UNREADABLE


def _read(explainer: Explainer, chunks: Iterator[str]) -> None:
    lines = LineBlocks()
    for chunk in chunks:
        explainer.read(_SIDECARS_LINE.sub(b"", lines.feed(chunk.encode(errors="replace"))))
    explainer.read(_SIDECARS_LINE.sub(b"", lines.finish()))


def _decoded(file: io.BufferedReader) -> Iterator[str]:
    # A log that was rotated by truncation starts with zeros, which would look like UTF-32.
    encoding = json.detect_encoding(re.sub(rb"^\0{4,}", b"", file.peek()))
    return codecs.iterdecode(iter(lambda: file.read(archives.CHUNK), b""), encoding, "replace")

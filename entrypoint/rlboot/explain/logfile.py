"""Explain a log that someone saved: plain or gzipped, UTF-8 or UTF-16, of any size."""

import codecs
import gzip
import io
import itertools
import json
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, cast

from rlboot.explain.explainer import Explainer, Explanation
from rlboot.specs.verdict import UsageError
from rlboot.util.lines import LineBlocks

_CHUNK = 256 * 1024
_SIDECARS_LINE = re.compile(rb"\(sidecar\) [^\n]*")  # its errors are not the job's
_UNKNOWN = """\
cause     unknown: the log shows none of the known causes of failure
next      Run explain on the head node's complete log, or look for the first traceback in that log."""


def explain_file(name: str) -> Explanation | None:
    """`-` is standard input."""
    explainer, lines = Explainer(), LineBlocks()
    try:
        with sys.stdin.buffer if name == "-" else Path(name).open("rb") as file:
            for chunk in _as_utf8(_decompressed(file)):
                explainer.read(_SIDECARS_LINE.sub(b"", lines.feed(chunk)))
    except OSError as error:
        raise UsageError(
            f"Cannot read {name}: {error.strerror}.", "Give a log file, or - for standard input."
        ) from error
    explainer.read(lines.finish())
    return explainer.explanation()


def describe(explanation: Explanation | None, *, as_json: bool) -> str:
    if as_json:
        return json.dumps({key: getattr(explanation, key, None) for key in ("cause", "evidence", "fix", "summary")})
    if explanation is None:
        return _UNKNOWN
    rows = {"cause": f"{explanation.cause}: {explanation.summary}", "evidence": explanation.evidence}
    rows["fix"] = explanation.fix
    return "\n".join(f"{key:<10}" + text.replace("\n", "\n" + " " * 10) for key, text in rows.items())


def _decompressed(file: BinaryIO) -> Iterator[bytes]:
    buffered = io.BufferedReader(cast(io.RawIOBase, file))
    if not buffered.peek(2).startswith(b"\x1f\x8b"):
        yield from iter(lambda: buffered.read(_CHUNK), b"")
        return
    # The start of a truncated or corrupt archive is still worth reading.
    with suppress(EOFError, zlib.error, gzip.BadGzipFile), gzip.GzipFile(fileobj=buffered) as unzipped:
        yield from iter(lambda: unzipped.read1(_CHUNK), b"")


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(chunks, b"")
    # A log that was rotated by truncation starts with zeros, which would look like UTF-32.
    encoding = json.detect_encoding(re.sub(rb"^\0{4,}", b"", first))
    return (text.encode() for text in codecs.iterdecode(itertools.chain([first], chunks), encoding, "replace"))

"""From bytes to text: blocks of whole lines in bounded memory, and files however they were saved."""

import json
import re
from collections.abc import Iterator

LONGEST_LINE = 64 * 1024
_OVERLAP = 512
# By their first byte. A pattern that starts with plain text is many times faster than one that starts with a choice.
_COLOURS = {
    first: re.compile(re.escape(first) + rest + rb"\[[0-9;?]{0,32}[A-Za-z]")
    for first, rest in {b"\x1b": b"", b"#": b"033", b"\\": b"(?:x1b|033|u001[bB])", b"^": rb"\["}.items()
}


class LineBlocks:
    """A line past the limit comes out in pieces, which overlap so that no phrase is cut in two."""

    def __init__(self) -> None:
        self._rest = bytearray()

    def feed(self, chunk: bytes) -> bytes:
        if b"\r" in chunk:  # as progress bars end their lines
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        end = chunk.rfind(b"\n") + 1
        if end:
            block, self._rest = bytes(self._rest) + chunk[:end], bytearray(chunk[end:])
            return block
        self._rest += chunk
        if len(self._rest) <= LONGEST_LINE:
            return b""
        block, self._rest = bytes(self._rest) + b"\n", self._rest[-_OVERLAP:]
        return block

    def finish(self) -> bytes:
        return self.feed(b"\n") if self._rest else b""


def plain(block: bytes) -> bytes:
    """Text without colour codes, whether they are raw or were escaped by a log collector."""
    for first, colour in _COLOURS.items():
        block = colour.sub(b"", block) if first in block else block
    return block


def lines_with(phrase: str, block: bytes) -> Iterator[tuple[int, str]]:
    """Each line that holds the phrase, without colour, and where it starts. The other lines cost next to nothing."""
    end = 0
    while (at := block.find(phrase.encode(), end)) >= 0:
        start, end = block.rfind(b"\n", 0, at) + 1, block.find(b"\n", at) + 1 or len(block)
        yield start, plain(block[start:end]).decode(errors="replace")


def decoded(content: bytes) -> str:
    """A text file as people save them: with a BOM, or as the UTF-16 that PowerShell's `>` writes."""
    encoding = json.detect_encoding(content)
    return content.decode(encoding, "surrogateescape" if encoding.startswith("utf-8") else "replace")

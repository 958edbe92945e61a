"""Quote an error with what the lines around it add: its node, the user's own frame, and the rest of its message."""

import re
from collections.abc import Iterator

from rlboot.explain.matching import excerpt

# It starts its line, or follows what Ray, a logger or a platform put there. Source code is indented instead.
EXCEPTION = re.compile(
    rb"(?:^|[\]):|\dFZ>][ \t]|[\]>]:)(?P<name>"
    rb"(?:\w{1,60}\.){0,12}(?:[A-Z]\w{0,80})?(?:Error|Exception|StopIteration)(?:\(\w{1,80}\))?(?=: |:?\s*$)"
    rb"|(?:[a-z_]\w{0,60}\.){1,12}(?:[A-Z]\w{1,80}|[a-z]{0,20}error)(?=: ))"
)
_PROCESS = re.compile(rb"\((?:[\w.<>]{1,80} )?pid=[^)]{1,80}\)(?= )|\[rank\d{1,6}\]")
_PREFIX = re.compile(r"^.{0,300}?(?=File \"|\b[\w.]{0,200}(?:Error|Exception)\b)")
_FRAME = re.compile(rb'File "([^"]{1,1000})", line \d')
_LIBRARY = re.compile(rb"-packages/|/lib/python\d|^<|\.pyx$|\.pxi$|/bin/\w+$|/(?:verl|vllm|sglang|trl|rltrain)/\w+/")
_RAYS_WRAPPER = re.compile(rb"ray::([\w.]{1,200}\(\)) \((pid=\d+, ip=[^,)]{1,80})")
_CHAINED = re.compile(rb"During handling of the above exception|The above exception was the direct cause")
_GOES_ON = re.compile(rb"(?<!ChildFailedError):\s*$|validation errors? for |NCCL error in: |^Error \w")
_WHY_IT_DIED = re.compile(rb"The actor (?:is dead|died) because")
_LINES_OF_A_DEAD_ACTOR = 10
_HYDRAS_LAST_LINE = b"HYDRA_FULL_ERROR"
_LINES_OF_A_MESSAGE = 3


def quote(before: bytes, onward: bytes) -> list[str]:
    """The error is the first line of `onward`."""
    line, *following = onward.split(b"\n")
    process = process_of(line)
    earlier = [each for each in reversed(before.split(b"\n")[:-1]) if process_of(each) == process]
    later = [each for each in following[:-1] if process_of(each) == process and _HYDRAS_LAST_LINE not in each]
    origin = _origin(line, earlier) if EXCEPTION.search(line[:1000]) else []
    rest = later[:_LINES_OF_A_MESSAGE] if _GOES_ON.search(line) else []
    if b"The actor died unexpectedly" in line:
        rest = [each for each in later[:_LINES_OF_A_DEAD_ACTOR] if _WHY_IT_DIED.search(each)][:1]
    return [text for each in (*origin, line, *rest, *_chained(later)) if (text := excerpt(b"", each))]


def without_prefix(line: str) -> str:
    return _PREFIX.sub("", line)


def process_of(line: bytes) -> tuple[bytes, ...]:
    return tuple(_PROCESS.findall(line, 0, 300))


def _origin(error: bytes, earlier: list[bytes]) -> list[bytes]:
    """`earlier` runs backwards from the error."""
    node: list[bytes] = []
    frame: list[bytes] = []
    for line in earlier:
        if wrapper := _RAYS_WRAPPER.search(line):
            node = node or [b"In %b (%b)" % wrapper.groups()]
        elif b"Traceback (most recent" in line or EXCEPTION.search(line[:1000]):
            break
        elif (path := _FRAME.search(line)) and not _LIBRARY.search(path[1]):
            frame = frame or [line[path.start() :]]
    # An assertion without a message is told only by its source.
    source = [line for line in earlier[:2] if b"assert " in line and error.rstrip().endswith(b"AssertionError")]
    return [*node, *frame, *source]


def _chained(later: list[bytes]) -> Iterator[bytes]:
    """The exceptions that this one led to, since the first of a chain is often a harmless probe."""
    is_awaited, since = False, 0
    for line in later:
        since += 1
        if _CHAINED.search(line):
            is_awaited = True
        elif is_awaited and EXCEPTION.search(line[:1000]) and not _RAYS_WRAPPER.search(line):
            is_awaited, since = False, 0
            yield line
        elif not is_awaited and since > _LINES_OF_A_MESSAGE:
            return

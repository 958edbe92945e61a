"""Take a log's lines out of the JSON that CloudWatch, Cloud Logging and Docker wrap them in.

It is not parsed as a whole, since an export can be huge, cut short, or several documents in a row.
"""

import json
import re
from collections import deque
from collections.abc import Iterator

_JSON_START = re.compile(r'\s*(?:\[\s*)?\{\s*"')
_MESSAGE = (
    r'"(?:@?message|msg|textPayload|log|@message",\s*"value)"\s*:\s*'
    r'(?P<message>"[^"\\\n]*(?:\\(?:["\\/bfnrt]|u[0-9a-fA-F]{4})[^"\\\n]*)*")'
)
_LINE_THAT_IS_NO_JSON = r'\n(?![ \t]*(?:[{}\]"]|\[\s*[{\r\n]))(?P<line>[^\n]+)(?=\n)'
_RECORD = re.compile(f"{_MESSAGE}|{_LINE_THAT_IS_NO_JSON}")
_TIME = re.compile(r'"@?timestamp(?:",\s*"value)?"\s*:\s*"?([0-9][0-9T:. -]*)')
_LONGEST_RECORD = 2 * 1024 * 1024
_MOST_REVERSED = 64 * 1024 * 1024  # characters, from the log's end


def are_in(start: str) -> bool:
    return bool(_JSON_START.match(start) and re.search(_MESSAGE, start))


def unwrapped(start: str, chunks: Iterator[str]) -> Iterator[str]:
    """`chunks` is the whole log, of which `start` is the start. `gcloud logging read` puts the newest line first."""
    times = [(len(re.split(r"\D", time)[0]), time) for time in _TIME.findall(start)]
    if not times or times[0] <= times[-1]:
        yield from map("".join, _messages(chunks))
        return
    newest: deque[str] = deque()
    size = 0
    for messages in _messages(chunks):
        newest.appendleft("".join(reversed(messages)))
        if (size := size + len(newest[0])) > _MOST_REVERSED:
            break
    yield from newest


def _messages(chunks: Iterator[str]) -> Iterator[list[str]]:
    rest = ""
    for chunk in chunks:
        text, end, messages = rest + chunk, 0, []
        for record in _RECORD.finditer(text):
            message = json.loads(record["message"], strict=False) if record["message"] else record["line"]
            messages.append(message.removesuffix("\n") + "\n")
            end = record.end()
        rest = text[end:][-_LONGEST_RECORD:]
        yield messages

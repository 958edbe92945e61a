"""Quote what a user's program has said, without its secrets."""

import os
import re
from collections.abc import Iterator, Mapping

SECRET_NAME = re.compile(r"key|token|secret|pass|credential|auth", re.IGNORECASE)


def redacted(text: str, variables: Mapping[str, object]) -> str:
    """On one line, with each value that may be a secret replaced by its variable's name."""
    for name, value in sorted(_secrets(variables), key=lambda pair: -len(pair[1])):
        text = text.replace(value, f"${name}").replace(repr(value)[1:-1], f"${name}")
    return " ".join(text.split())


def _secrets(variables: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    """A name need not say that it holds a secret, so any long value counts, unless it is a path."""
    for name, value in variables.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and len(value := value.strip()) >= (4 if SECRET_NAME.search(name) else 8):
            is_a_path = value.startswith("/") and os.path.exists(value.partition(":")[0])  # noqa: PTH110
            if not (is_a_path or re.fullmatch(r"(?i)true|false|none|\d{1,7}", value)):
                yield name, value

"""What is a secret, and how to hide it. One is known by its shape, by its name, or by its value."""

import os
import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

HIDDEN = "****"
_SHORTEST_VALUE = 5  # to hide a shorter one wherever it stands would garble the text

# These two read a name as lower-case words joined by _.
_SECRET_NAME = re.compile(
    r"secret(?!ar)|passw|passphrase|credential|(api|access|private|account)_?key|token($|_)"
    r"|(^|_)(key|pass|pat|auth|authorization|cookie|creds|sig|signature)(_\d+)?$|_pwd$"
)
_PLAIN_NAME = re.compile(
    r"(^|_)(max|min|num|per|eos|bos|eot|pad|unk|sep|cls|mask|stop|start|end|special|think|image|video|audio)_token"
    r"|(^|_)(prompt|question|problem|answer|solution|response|completion|messages?|tools?|thinking|reward|fn|truth"
    r"|label|text|content|input|output|target|image|video|audio|data|dataset|source|column|metric|score|sort|group"
    r"|cache|s3|object|topology|public|full)_key$"
    r"|(?<!access_key)_(ids?|len|length|limit|budget|count|size|level|mode|type|name|file|path|dir|ur[il]|error)$"
)
# A switch, a number, a model's special token, or what stands in for a value.
_PLAIN_VALUE = re.compile(
    r"|(?i:true|false|yes|no|on|off|none|null)|-?\d{1,3}(\.\d+)?|<.*>|\[[A-Z]+\]"
    r"|VALUE|\*+|…|\$([A-Z_][A-Z\d_]*|[a-z_]+|[{(].*)|\{[\w.]*\}?"
)

_TOKEN = re.compile(
    r"\b(hf_(?:[a-zA-Z\d]{20,}|(?=[a-z\d]*[A-Z])[a-zA-Z\d]{10,})\b|gh[pousr]_[a-zA-Z\d]{20,}|github_pat_\w{20,}"
    r"|(?:glpat|xox[abeprs]|sk)-(?=[a-z_-]{0,30}[A-Z\d])[\w-]{20,}|(?:wandb_v1|dckr_pat|gsk)_[\w-]{20,}|pypi-AgE[\w-]{20,}"
    r"|A[KS]IA[A-Z\d]{16}\b|AIza[\w-]{35}|ya29\.[\w-]{20,}|eyJ[\w-]{8,500}\.eyJ[\w-]{8,}\.[\w-]*"
    r"|hooks\.slack\.com/services/[\w/]{20,})",
    re.ASCII,
)
_PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?:\s|\\n)+((?:[A-Za-z\d+/=\s]|\\n){16,})")
_LOGINS = (
    re.compile(r"""://([^\s/:"]*:(?!\d+[/,])(?:[^\s/"]+|[^\s@'"]{1,200}))@(?!sha256:)"""),  # a password may hold @ or /
    re.compile(r"""https?://([^\s/:"',]+)@"""),
    re.compile(r"https?://([\w.%-]+:[\w.%+=~-]{16,})(?![\w.%+=~@-])"),  # cut off before its @
    re.compile(r"""(?<![^\s'"=])([\w.%-]+:[^\s/@'"]+)@[\w-]+\.[\w.-]+/"""),  # without a scheme
)
_BEARER = re.compile(r"Bearer +((?=[a-z]*[A-Z\d_-])[\w.~+/=-]{6,})")
# NAME=, "NAME": and --NAME, which may be an item of a printed list.
_SETTING = re.compile(r"""(?<![\w.-])(?:(--[\w.-]+)(?: +|["'], *(?=["']))|([\w.-]+)(=|\\?["']? ?[:=](?![+?]) *))""")
_VALUE = re.compile(
    r"""\\?(["'])([^\n]{0,8000}?)\\?\1|["']?(?:(?:Bearer|Basic|[Tt]oken) +)?([^\s"'\\&,;=-][^\s"'\\&,;]{0,8000})"""
)
_WORD = re.compile(r"[A-Za-z][a-z_.(\[\]):]*")  # of prose, or of code
_RANDOM = re.compile(r"(?=.*\d)(?=.*[a-zA-Z])[\w%+/=-]{16,}", re.ASCII)

_remembered: dict[str, str] = {}


def redacted(text: str, secrets: Mapping[str, str] | None = None) -> str:
    """`secrets` are values to hide besides this process's own, each with what to show in its place."""
    known = {**secrets_in(os.environ), **_remembered, **(secrets or {})}
    for start, end in reversed(_joined(sorted(_spans(text)))):
        text = text[:start] + known.get(text[start:end], HIDDEN) + text[end:]
    for value in sorted((value for value in known if value in text), key=len, reverse=True):
        text = re.sub(re.escape(value) if len(value) >= 12 else rf"(?<!\w){re.escape(value)}(?!\w)", known[value], text)
    return text


def redacted_data(data: Any, secrets: Mapping[str, str] | None = None, name: str = "") -> Any:
    """For a request, a manifest or a command's words, before quoting or escaping disguises them."""
    if isinstance(data, Mapping):
        named = str(data.get("name") or data.get("Key") or "")  # as in {"name": "HF_TOKEN", "value": …}
        return {
            key: redacted_data(item, secrets, named if key in ("value", "Value") else str(key))
            for key, item in data.items()
        }
    if isinstance(data, list | tuple):
        flags = ["", *(item if re.fullmatch(r"--[\w.-]+", str(item)) else "" for item in data)]
        return [redacted_data(item, secrets, "" if flags[n + 1] else flags[n]) for n, item in enumerate(data)]
    if not isinstance(data, str):
        return data
    return HIDDEN if _is_named_as_secret(name, data) else redacted(data, secrets)


def quoted(text: str, variables: Mapping[str, object]) -> str:
    """What a user's program has said, on one line. It had these variables, and any long one may be a secret."""
    return " ".join(redacted(text, secrets_in(variables, whatever_the_name=True)).split())


def is_secret(name: str, value: str) -> bool:
    return _is_named_as_secret(name, value) or any(_spans(value))


def holds_a_token(text: str) -> bool:
    """For a file. Source code is full of names such as api_key, so there a name counts only with a random value."""
    logins = (text[start:end].rpartition(":")[2] for start, end in _matches(text, _LOGINS[0]))
    return (
        any(_matches(text, _TOKEN, _PRIVATE_KEY))
        or any(not (_PLAIN_VALUE.fullmatch(each) or re.fullmatch(r"(?i)pass(word)?|%s", each)) for each in logins)
        or any(_RANDOM.fullmatch(text[start:end]) for start, end in _settings(text))
        or any(value in text for value in (*secrets_in(os.environ), *_remembered) if _RANDOM.fullmatch(value))
    )


def remember(variables: Mapping[str, object]) -> None:
    """Hide their secrets from now on, as those of this process's own variables are."""
    _remembered.update(secrets_in(variables))


def secrets_in(variables: Mapping[str, object], *, whatever_the_name: bool = False) -> dict[str, str]:
    """Each secret value, with what to show in its place."""
    found: dict[str, str] = {}
    for name, value in variables.items():
        if isinstance(value, Mapping):
            found |= secrets_in(value, whatever_the_name=whatever_the_name)
        elif isinstance(value, str):
            found |= _secrets_of(name, value.strip(), whatever_the_name)
    return found


@lru_cache(maxsize=4096)
def _secrets_of(name: str, value: str, whatever_the_name: bool) -> dict[str, str]:
    logins = [value[start:end].rpartition(":")[2] for start, end in _matches(value, *_LOGINS)]
    others = [value[start:end] for start, end in _spans(value) if not _WORD.fullmatch(value[start:end])]
    parts = [part for part in (*logins, *others) if _is_telling(part)]
    found = dict.fromkeys([*parts, *map(unquote, parts)], HIDDEN)
    if _is_telling(value) and (_is_named_as_secret(name, value) or (whatever_the_name and len(value) >= 8)):
        found |= dict.fromkeys([value, repr(value)[1:-1]], "$" + re.sub(r"\W", "_", name))
    return found


def _is_telling(value: str) -> bool:
    is_a_path = value.startswith("/") and os.path.exists(value.partition(":")[0])  # noqa: PTH110
    return len(value) >= _SHORTEST_VALUE and not (is_a_path or _PLAIN_VALUE.fullmatch(value))


def _is_named_as_secret(name: str, value: str) -> bool:
    is_a_count = value.isdecimal() and len(value) < 8 and "token" in name.lower()
    return _is_secret_name(name) and not (is_a_count or _PLAIN_VALUE.fullmatch(value.strip()))


@lru_cache(maxsize=4096)
def _is_secret_name(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name.rpartition(".")[2]).lower()
    is_an_everyday_word = name in ("key", "Key", "signature", "Signature")
    return not is_an_everyday_word and bool(_SECRET_NAME.search(words)) and not _PLAIN_NAME.search(words)


def _spans(text: str) -> Iterator[tuple[int, int]]:
    yield from _matches(text, _TOKEN, _PRIVATE_KEY, _BEARER, *_LOGINS)
    yield from _settings(text)


def _matches(text: str, *patterns: "re.Pattern[str]") -> Iterator[tuple[int, int]]:
    return (found.span(1) for pattern in patterns for found in pattern.finditer(text))


def _settings(text: str) -> Iterator[tuple[int, int]]:
    for setting in _SETTING.finditer(text):
        is_in_a_query = text[setting.start() - 1 : setting.start()] in ("?", "&")
        name = setting[1] or (setting[2].upper() if is_in_a_query else setting[2])
        if _is_secret_name(name) and (found := _VALUE.match(text, setting.end())):
            value = found[2] if found[1] else found[3].rstrip(".)]}>")
            is_prose = setting[3] not in (None, "=") and _WORD.fullmatch(found[0])
            if _is_named_as_secret(name, value) and not (is_prose or _PLAIN_VALUE.fullmatch(found[0])):
                yield (start := found.start(2 if found[1] else 3)), start + len(value)


def _joined(spans: list[tuple[int, int]]) -> list[tuple[int, int]]:
    joined: list[tuple[int, int]] = []
    for start, end in spans:
        if joined and start <= joined[-1][1]:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined

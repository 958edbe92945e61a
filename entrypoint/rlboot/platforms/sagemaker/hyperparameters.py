"""SageMaker's hyperparameters: a flat map of strings, in which each SDK encodes values in its own way."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from urllib.parse import quote, unquote

LONGEST_VALUE = 2500
_COMMAND = "rlboot_command_"
_RESERVED = ("sagemaker_", "_tuning_", _COMMAND)
_HYDRA_KEY = re.compile(r"[+~]|.*[.@/]")


def text_of(value: object) -> str:
    """A JSON string loses its quotes. Anything else stays as it was typed, so that 1e-6 and 007 do."""
    if not isinstance(value, str):
        return json.dumps(value)
    decoded = value_of(value)
    return decoded if isinstance(decoded, str) else value


def value_of(text: str) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def users(given: Mapping[str, object]) -> dict[str, object]:
    return {key: given[key] for key in sorted(given) if not key.startswith(_RESERVED)}


def as_arguments(given: Mapping[str, object], *, flags: bool) -> list[str]:
    """Hydra's overrides. With `flags`, a plain name is `--name value`, as SageMaker's toolkit passes it."""
    words = []
    for key, value in users(given).items():
        is_flag = flags and not _HYDRA_KEY.match(key)
        words += [f"{'-' if len(key) == 1 else '--'}{key}", text_of(value)] if is_flag else [f"{key}={text_of(value)}"]
    return words


def packed(command: Sequence[str]) -> dict[str, str]:
    """A command that the API's own arguments cannot hold, in pieces that no encoding will touch."""
    text = ",".join(quote(word, safe="/=:+[]") for word in command)
    starts = range(0, len(text), LONGEST_VALUE)
    return {f"{_COMMAND}{number:02}": text[start : start + LONGEST_VALUE] for number, start in enumerate(starts)}


def unpacked(given: Mapping[str, object]) -> list[str]:
    text = "".join(str(given[key]) for key in sorted(given) if key.startswith(_COMMAND))
    return [unquote(word) for word in text.split(",")] if text else []

"""A prompt as a list of messages: from text, a list, ShareGPT's form, or the text that pandas makes of a list."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

from rltrain.data import DataError
from rltrain.data.records import CHATS, Record, plain_name

Message = dict[str, Any]

_ROLES = {"human": "user", "gpt": "assistant", "model": "assistant", "bot": "assistant", "observation": "tool"}
_ROLES |= {role: role for role in ("system", "developer", "user", "assistant", "tool", "function", "ipython")}
_A_LIST_AS_TEXT = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']\s*:""")
_FORM = 'Write it as [{"role": "user", "content": "…"}].'


def is_a_list(value: object) -> bool:
    return isinstance(value, list) or bool(isinstance(value, str) and _A_LIST_AS_TEXT.match(value))


def prompt_in(record: Record, column: str) -> tuple[list[Message], str | None]:
    """Its messages, and the reply if the column is a whole conversation."""
    value = record.content[column]
    if isinstance(value, str) and not is_a_list(value):
        return [{"role": "user", "content": record.checked(value, column)}], None
    if not isinstance(turns := parsed(value) if isinstance(value, str) else value, list):
        raise DataError(f"{record.where}: the {column} is neither text nor a list of messages.", _FORM)
    messages = [_message(turn, record, column) for turn in turns]
    if not any(each["role"] == "user" for each in messages):
        raise DataError(f"{record.where}: the {column} has no message from the user.", _FORM)
    if (
        messages[-1]["role"] == "assistant"
        and messages[-1].keys() == {"role", "content"}
        and plain_name(column) in CHATS
    ):
        return messages[:-1], messages[-1]["content"]
    return messages, None


def parsed(text: str) -> Any:
    # numpy, which pandas gets from parquet, leaves out the commas. Within its strings, line breaks are escaped.
    for parse in (json.loads, lambda text: ast.literal_eval(re.sub(r"\}\s*\n\s*\{", "}, {", text.strip()))):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    return None


def _message(turn: Any, record: Record, column: str) -> Message:
    rest = {key: value for key, value in turn.items() if value is not None} if isinstance(turn, dict) else {}
    role = rest.pop("role", None) or rest.pop("from", None)
    content = rest.pop("content") if "content" in rest else rest.pop("value", "" if "tool_calls" in rest else None)
    if isinstance(content, list) and all(
        isinstance(part, dict) and isinstance(part.get("text"), str) for part in content
    ):
        content = "".join(part["text"] for part in content)
    if not isinstance(content, str) or str(role).lower() not in _ROLES:
        lack = "no text" if not isinstance(content, str) else f"the unknown role {str(role)[:40]!r}"
        raise DataError(f"{record.where}: a message of the {column} has {lack}.", _FORM)
    return {"role": _ROLES[str(role).lower()], "content": record.checked(content, column), **rest}

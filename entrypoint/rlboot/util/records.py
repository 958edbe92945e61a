"""Rebuild frozen dataclasses from JSON, checking every type on the way."""

import dataclasses
import types
import typing
from typing import Any, TypeVar

Record = TypeVar("Record")


def decode(kind: type[Record], value: object) -> Record:
    """Raises ValueError when `value` has another shape. Unknown keys are ignored."""
    record: Record = _decode(kind, value)
    return record


def _decode(kind: Any, value: object) -> Any:
    origin, parts = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):  # only `X | None` is used
        return None if value is None else _decode(parts[0], value)
    if origin is tuple and isinstance(value, list):
        return tuple(_decode(parts[0], item) for item in value)
    if origin is dict and isinstance(value, dict):
        return {key: _decode(parts[1], item) for key, item in value.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        hints = typing.get_type_hints(kind)
        try:
            return kind(**{name: _decode(hints[name], item) for name, item in value.items() if name in hints})
        except TypeError as error:
            raise ValueError(str(error)) from error
    if type(value) is kind or (kind is float and type(value) is int):
        return value
    raise ValueError(f"expected {getattr(kind, '__name__', kind)}, not {type(value).__name__}")

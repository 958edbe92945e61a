"""The flags of TRL's GRPO script, as its parser would read them. That parser takes half a minute to import."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


class Flags:
    def __init__(self, words: Sequence[str]) -> None:
        self._given: dict[str, Any] = {}
        key = None
        for word in words:
            if word.startswith("--"):
                name, equals, value = word[2:].partition("=")
                self._given[key := name.replace("-", "_")] = value if equals else "true"
                key = None if equals else key
            elif key:
                self._given[key], key = word, None
        if file := self._given.get("config"):
            import yaml

            self._given = {**yaml.safe_load(Path(file).read_bytes()), **self._given}

    def changed(self, changes: Mapping[str, object]) -> "Flags":
        (other := Flags(()))._given = {**self._given, **{key.lstrip("-"): value for key, value in changes.items()}}
        return other

    @property
    def colocates(self) -> bool:
        return self.switch("use_vllm") and self.text("vllm_mode", "colocate") == "colocate"

    def __contains__(self, key: str) -> bool:
        return key in self._given

    def text(self, key: str, default: str = "") -> str:
        return default if self._given.get(key) is None else str(self._given[key])

    def count(self, key: str, default: int = 0) -> int:
        return int(self.text(key, str(default)))

    def number(self, key: str, default: float) -> float:
        return float(self.text(key, str(default)))

    def switch(self, key: str, *, default: bool = False) -> bool:
        return f"no_{key}" not in self and self.text(key, str(default)).lower() in ("true", "yes", "t", "y", "1")

    def put(self, key: str, value: object) -> str:
        self._given[key] = value
        return f"--{key}={value}"

"""The trainer's configuration, composed by Hydra from verl's own files and the script's arguments."""

import argparse
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

from hydra import version
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import OmegaConf, open_dict
from yaml import YAMLError

from rltrain.verl.config_keys import current_key

_DEFAULT_CONFIG = "ppo_trainer"
_ENGINE, _FSDP = "model_engine", "dp"  # the config group that chooses a back end, and its default
_ABSENT = object()


class NotACountError(Exception):
    """Its arguments are the key and the value."""


class DoesNotComposeError(Exception):
    def __init__(self, error: Exception, folders: Sequence[Path]) -> None:
        super().__init__(" ".join(str(error).partition("Config search path:")[0].split())[:400])
        self.folders, self.lacks_a_file = folders, isinstance(error, MissingConfigException)


@dataclass(frozen=True)
class Override:
    """One command-line override, and Hydra's error if it rejected it."""

    text: str
    key: str
    error: str = ""
    adds: str = ""  # the first part of the key that was not there before


class Config:
    def __init__(self, arguments: Sequence[str], verl: Path) -> None:
        flags, self._overrides = _split(arguments)
        self._default_folder = verl / "trainer/config"
        self._flags = [f"--{flag.replace('_', '-')}={value}" for flag, value in vars(flags).items() if value]
        self._name = (flags.config_name or _DEFAULT_CONFIG).removesuffix(".yaml")
        self._folders = [verl / "trainer" / (flags.config_path or "config")]
        self._folders += [Path(flags.config_dir).absolute()] if flags.config_dir else []
        self._groups = [text for text in self._overrides if self._chooses_a_group(text)]
        self.tree = _compose(tuple(self._folders), self._name, *self._groups)
        self.parsed = [self._try_override(text) for text in self._overrides if text not in self._groups]

    @property
    def arguments(self) -> list[str]:
        return [*self._flags, *self._overrides]

    def __getitem__(self, key: str) -> Any:
        """The value as plain data. None if the key is absent, or mandatory and unset."""
        value = OmegaConf.select(self.tree, key)
        return OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value

    def __contains__(self, key: str) -> bool:
        parent, _, last = key.rpartition(".")
        node = OmegaConf.select(self.tree, parent, throw_on_resolution_failure=False) if parent else self.tree
        return bool(OmegaConf.is_dict(node) and last in list(node.keys()))

    def count(self, key: str) -> int:
        if type(value := self[key]) is not int or value < 1:
            raise NotACountError(key, value)
        return value

    def keys(self) -> Iterator[str]:
        return _leaves(OmegaConf.to_container(self.tree), "")

    def written(self, key: str) -> Any:
        """The value with its ${…} unresolved."""
        return _written(self.tree, key)

    def follows_another(self, key: str) -> bool:
        """Whether its value is a ${…}."""
        parent, _, last = key.rpartition(".")
        return key in self and OmegaConf.is_interpolation(OmegaConf.select(self.tree, parent), last)

    def is_set(self, key: str) -> bool:
        """Whether the user set the key, in an argument or in their own YAML."""
        if any(
            f"{key}.".startswith(f"{override.key}.") and key.rpartition(".")[2] in override.text
            for override in self.parsed
        ):
            return True
        if self._primary == self._default_folder / f"{_DEFAULT_CONFIG}.yaml" and not self._groups:
            return False
        is_own_file = self._primary.parent != self._default_folder
        is_in_it = is_own_file and _written(OmegaConf.load(self._primary), key) is not _ABSENT
        return is_in_it or self.written(key) != _written(self._defaults, key)

    def given(self, key: str) -> str | None:
        """The last value for that key among the script's own arguments."""
        return next((each.text.partition("=")[2] for each in reversed(self.parsed) if each.key == key), None)

    def unknown_keys(self) -> list[str]:
        """Those that the user's own YAML adds to verl's."""
        if self._primary.parent == self._default_folder:
            return []
        known = {*_leaves(OmegaConf.to_container(self._defaults), ""), *(each.key for each in self.parsed if each.adds)}
        return [key for key in self.keys() if known.isdisjoint(_prefixes(key))]

    def follow_renamed_keys(self) -> None:
        """See the settings as a main does that copies the old keys' values to the new ones."""
        for override in self.parsed:
            if not override.error and (new := current_key(override.key)) and override.key in self:
                apply_overrides([f"++{new}={override.text.partition('=')[2]}"], self.tree)

    def put(self, key: str, value: object) -> str:
        """Add an override, and return it."""
        text = f"{key}={literal(value)}"
        self._append(f"++{text}")
        return text

    def use_fsdp(self, sections: Sequence[str]) -> None:
        """Give the sections FSDP's keys, and keep the values that mean the same to it.

        Choosing another `model_engine` would not do: Hydra has composed a main's settings already.
        """
        fsdp = _compose((self._default_folder,), _DEFAULT_CONFIG)
        for section in sections:
            now = self.written(section)
            wanted = _carried_over(now, _written(self._defaults, section), _written(fsdp, section))
            for name in (name for name in {**now, **wanted} if now.get(name, _ABSENT) != wanted.get(name, _ABSENT)):
                key = f"{section}.{name}"
                self._append(f"++{key}=0")  # Hydra would merge two dicts, and cannot delete a null
                self._append(f"++{key}={_unresolved(wanted[name])}" if name in wanted else f"~{key}")

    def _append(self, override: str) -> None:
        apply_overrides([override], self.tree)
        self._overrides.append(override)

    @cached_property
    def _primary(self) -> Path:
        files = [folder / f"{self._name}.yaml" for folder in self._folders]
        return next(filter(Path.is_file, files), files[0])

    @cached_property
    def _defaults(self) -> Any:
        engine = self[_ENGINE]
        is_verls = engine != _FSDP and (self._default_folder / f"{_ENGINE}/{engine}.yaml").exists()
        return _compose((self._default_folder,), _DEFAULT_CONFIG, *[f"{_ENGINE}={engine}"] * is_verls)

    def _chooses_a_group(self, text: str) -> bool:
        key, folders = _key_of(text), (*self._folders, self._default_folder)
        names_a_folder = key.isidentifier() and "={" not in text and any((each / key).is_dir() for each in folders)
        return names_a_folder or bool(re.search(r"[@/]|^hydra\.", key))

    def _try_override(self, text: str) -> Override:
        """Hydra stops at the first override that it rejects. So apply each alone, and a rejected one as intended."""
        key = _key_of(text)
        adds = next((path for path in _prefixes(key) if path not in self), "")
        try:
            apply_overrides([text], self.tree)
        except HydraException as error:
            if (meant := key if not adds else current_key(key)) and meant in self:
                with suppress(HydraException):
                    apply_overrides([f"++{meant}={text.partition('=')[2]}"], self.tree)
            return Override(text, key, str(error).strip().splitlines()[0], adds)
        return Override(text, key, adds=adds)


def apply_overrides(texts: Sequence[str], tree: Any) -> None:
    # Private, but composing again for each mistake would take half a second each.
    ConfigLoaderImpl._apply_overrides_to_config(OverridesParser.create().parse_overrides(list(texts)), tree)


def _compose(folders: Sequence[Path], name: str, *overrides: str) -> Any:
    """Hydra's public `compose` cannot be used inside a main that Hydra is running."""
    if type(version.getbase()) is object:  # unset, outside a main
        version.setbase(None)
    search_path = create_config_search_path(str(folders[0]))
    for folder in folders[1:]:
        search_path.prepend("command-line", f"file://{folder}", anchor="schema")
    try:
        tree = ConfigLoaderImpl(search_path).load_configuration(name, list(overrides), RunMode.RUN, from_shell=False)
    except (HydraException, YAMLError) as error:
        raise DoesNotComposeError(error, folders) from error
    with open_dict(tree):
        del tree["hydra"]
    return tree


def _split(arguments: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(add_help=False, exit_on_error=False)
    for flags in (("--config-name", "-cn"), ("--config-path", "-cp"), ("--config-dir", "-cd")):
        parser.add_argument(*flags)
    known, overrides = parser.parse_known_args(arguments)
    if unknown := [word for word in overrides if word.startswith("-")]:
        raise ValueError(f"rlboot does not follow Hydra's {unknown[0].partition('=')[0]}")
    return known, overrides


def _key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~").strip()


def _prefixes(key: str) -> Iterator[str]:
    return accumulate(key.split("."), "{}.{}".format)


def _written(tree: Any, key: str) -> Any:
    """It copies only that key's value, since a whole section takes a tenth of a second."""
    first, _, rest = key.partition(".")
    if not (OmegaConf.is_dict(tree) and first in list(tree.keys())):
        return _ABSENT
    if not rest:
        copy: Any = OmegaConf.to_container(OmegaConf.masked_copy(tree, first))
        return copy[first]
    is_plain = not (OmegaConf.is_interpolation(tree, first) or OmegaConf.is_missing(tree, first))
    return _written(tree[first], rest) if is_plain else _ABSENT


def _leaves(node: Any, path: str) -> Iterator[str]:
    if isinstance(node, dict) and node:
        for name, child in node.items():
            yield from _leaves(child, f"{path}.{name}".lstrip("."))
    else:
        yield path


def _carried_over(value: Any, old_default: Any, new_default: Any) -> Any:
    """A setting keeps its value if it has the same default with both back ends, or if neither has it."""
    if not all(isinstance(each, dict) for each in (value, old_default, new_default)):
        return value if old_default == new_default and value is not _ABSENT else new_default
    trees = (value, old_default, new_default)
    found = {name: _carried_over(*(tree.get(name, _ABSENT) for tree in trees)) for name in {**value, **new_default}}
    return {name: each for name, each in found.items() if each is not _ABSENT}


def _unresolved(value: object) -> str:
    """Like `literal`, but ${…} keeps its meaning."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{_unresolved(each)}" for name, each in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_unresolved, value))}]"
    return str(QuotedString(value, Quote.single).with_quotes()) if isinstance(value, str) else literal(value)


def literal(value: object) -> str:
    """The value in Hydra's command-line syntax. The recipes use this too."""
    if isinstance(value, list):
        return f"[{','.join(map(literal, value))}]"
    if not isinstance(value, str):
        return "null" if value is None else str(value)
    if re.fullmatch(r"[a-z/][\w./-]*", value, re.ASCII) and value.lower() not in (
        "null",
        "true",
        "false",
        "inf",
        "nan",
    ):
        return value
    return str(QuotedString(re.sub(r"(\\*)\$\{", r"\1\1\\${", value), Quote.single).with_quotes())

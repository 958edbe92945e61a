"""rlbake.toml: defaults for flags. The top level is for `build`, and each other command has a table of its name.

The keys and their types are read from the commands themselves, so a new flag is a new key.
"""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import chdir
from pathlib import Path
from typing import Any

import click
import docker
from click.core import ParameterSource

from rlbake.cli import values
from rlbake.errors import BadInputError, did_you_mean
from rlbake.image import reference, targets
from rlbake.paths import read_text, user_path
from rlbake.registry.names import Name
from rlboot.util.wording import count

FILE = Path("rlbake.toml")
HELP = "Take the flags' defaults from this file. [rlbake.toml]"
_TOP_LEVEL = "build"
_LARGEST_FILE = 1024 * 1024
_FOR_ONE_RUN = ("config", "dry_run", "job")  # these would only surprise whoever forgot them in a file
_BUILT = "rlbake.built"


def _apply(ctx: click.Context, _option: click.Parameter, chosen: str | None) -> None:
    chosen = chosen or ctx.find_root().params.get("config")
    if ctx.resilient_parsing or (chosen is None and not FILE.exists()):
        return
    path = FILE if chosen is None else user_path(chosen)
    reader, content = _Reader(ctx.command), _read(path)
    with chdir(path.absolute().parent):  # a path in the file is relative to the file
        reader.top_level(content, ctx.find_root().command)
    if reader.mistakes:
        cause = f"{path} has {count(len(reader.mistakes), 'mistake')}."
        raise BadInputError(cause, "Correct the keys above. Nothing was done.", details="\n".join(reader.mistakes))
    ctx.default_map, ctx.meta[_BUILT] = reader.defaults, reader.built


option = click.option("-c", "--config", metavar="FILE", is_eager=True, expose_value=False, callback=_apply, help=HELP)


def image_meant(given: str | None) -> str:
    """No image, or the file's own target, means what `rlbake build` makes under this file."""
    own, tags = _built_by_the_file()
    is_own = given is None or ((target := targets.lookup(given)) is not None and target == targets.lookup(own))
    return next(iter(tags), own) if is_own else str(given)


def runnable(client: docker.DockerClient, given: str | None) -> str:
    """The file's own tag is not looked for on Docker Hub, where that name may be a stranger's."""
    image = image_meant(given)
    return reference.runnable(
        client, image, may_pull=image not in _built_by_the_file()[1] or bool(Name.parse(image).host)
    )


def tags_for(target: targets.Target, tags: tuple[str, ...]) -> tuple[str, ...]:
    """The file's tags name the image of the file's own target, and no other."""
    are_the_files = click.get_current_context().get_parameter_source("tags") == ParameterSource.DEFAULT_MAP
    return () if are_the_files and target != targets.lookup(_built_by_the_file()[0]) else tags


def _built_by_the_file() -> tuple[str, list[str]]:
    built = click.get_current_context().meta.get(_BUILT, {})
    return built.get("target") or targets.DEFAULT, built.get("tags") or []


def _read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise BadInputError(f"{path} is over 1 MiB.", "Name a file of settings, as `rlbake init` writes.")
        return tomllib.loads(read_text(path))
    except OSError as error:
        raise BadInputError(f"Cannot read {path}: {error.strerror}.", "`rlbake init` writes such a file.") from error
    except (ValueError, RecursionError) as error:
        fix = 'Text goes in quotes, as in target = "cuda", and a list in [brackets].'
        raise BadInputError(f"{path} is not valid TOML: {error}.", fix) from error


class _Reader:
    """Checks every table. Only in the one that `wanted` reads must the files that it names exist."""

    def __init__(self, wanted: click.Command) -> None:
        self._wanted = wanted
        self.defaults: dict[str, Any] = {}
        self.mistakes: list[str] = []
        self.built: dict[str, Any] = {}

    def top_level(self, content: Mapping[str, Any], root: click.Command) -> None:
        commands = dict(_subcommands(root))
        self._top_level_keys = [*_keys(commands[_TOP_LEVEL])]
        self.built = self._table(content, commands.pop(_TOP_LEVEL), commands, "")

    def _table(
        self, content: Mapping[str, Any], command: click.Command, tables: Mapping[str, click.Command], prefix: str
    ) -> dict[str, Any]:
        params, settings = _keys(command), {}
        for given, value in content.items():
            key = given.strip().lower().replace("-", "_")
            try:
                if key in tables and isinstance(value, dict):
                    self._table(value, tables[key], dict(_subcommands(tables[key])), f"{prefix}{given}.")
                elif key not in params and key in (_TOP_LEVEL, *self._top_level_keys):
                    raise BadInputError("It cannot stand here.", "The settings of `build` go above the first [table].")
                elif key not in params:
                    raise _unknown(key, [*params], [*tables])
                elif (name := str(params[key].name)) in settings:
                    raise BadInputError("It is set twice, in two spellings.", "Keep one.")
                else:
                    settings[name] = _typed(value, params[key])
                    if command is self._wanted or not isinstance(params[key].type, values.Parsed):
                        converted = self._converted(settings[name], params[key], prefix + given)
                        self.defaults |= {name: converted} if command is self._wanted else {}
            except BadInputError as error:
                self.mistakes.append(f"{prefix}{given}: {error}")
        return settings

    def _converted(self, value: Any, param: click.Parameter, key: str) -> Any:
        converted = []
        for item in value if param.multiple else [value]:
            try:
                converted.append(param.type.convert(item, param, None))
            except (BadInputError, click.BadParameter) as error:
                self.mistakes.append(f"{key}: {error}")
        return converted if param.multiple else next(iter(converted), None)


def _subcommands(command: click.Command) -> Iterator[tuple[str, click.Command]]:
    """Those that read the file."""
    for name, below in getattr(command, "commands", {}).items():
        if isinstance(below, click.Group) or any(param.name == "config" for param in below.params):
            yield name, below


def _keys(command: click.Command) -> dict[str, click.Parameter]:
    """A flag that can be repeated answers both to its own name and to its plural."""
    return {
        spelling.removeprefix("--").replace("-", "_"): param
        for param in command.params
        for spelling in (str(param.name), *(flag for flag in param.opts if flag.startswith("--")))
        if param.name not in _FOR_ONE_RUN and not spelling.startswith("as_")
    }


def _unknown(key: str, keys: list[str], tables: list[str]) -> BadInputError:
    if key in tables:
        return BadInputError("This is the name of a table.", f"Write [{key}] on a line of its own.")
    guess = did_you_mean(key, [*keys, *tables])
    return BadInputError("There is no such setting.", guess.strip() or f"The keys here are: {', '.join(keys)}.")


def _typed(value: Any, param: click.Parameter) -> Any:
    kind: type = str
    if getattr(param, "is_flag", False):
        kind = bool
    elif isinstance(param.type, click.types.IntParamType):
        kind = int
    items = value if param.multiple and isinstance(value, list) else [value]
    if any(type(item) is not kind for item in items):
        wanted = {str: "text in quotes", bool: "true or false", int: "a whole number"}[kind]
        raise BadInputError("That is the wrong kind of value.", f"Give {wanted}{', or a list' * param.multiple}.")
    items = [item.strip() if kind is str else item for item in items]
    return items if param.multiple else items[0]

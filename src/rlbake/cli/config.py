"""rlbake.toml: defaults for flags. The top level is for `build`, and each other command has a table of its name.

The keys and their types are read from the commands themselves, so a new flag is a new key.
"""

import re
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
from rlbake.image.stack.project import StackFile
from rlbake.paths import read_text, user_path
from rlbake.registry.names import Name
from rlboot.util.wording import count

FILE = Path("rlbake.toml")
HELP = "Take the flags' defaults from this file. [rlbake.toml]"
_TOP_LEVEL = "build"
_MAX_FILE_BYTES = 1024 * 1024
_NOT_KEYS = ("config", "detach", "dry_run", "job")  # in a file, these would be forgotten and then surprise the user
_BACKSLASHES = r"In double quotes, a backslash starts an escape. Use single quotes, as in src = 'C:\Users\me'."
_BUILT, _IN_USE = "rlbake.built", "rlbake.config"


class Command(click.Command):
    """A command that takes each value that the command line does not give from rlbake.toml."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.params.append(click.Option(["-c", "--config"], metavar="FILE", help=HELP))

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        rest = super().parse_args(ctx, args)
        if not ctx.resilient_parsing:
            _apply_file(ctx, ctx.params.pop("config") or ctx.find_root().params.get("config"))
        return rest


class JobCommand(Command):
    """A command that takes `[IMAGE] -- CMD...`. Left to itself, click would take CMD's first word as the image."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:end])
        if not ctx.resilient_parsing:
            ctx.params["job"] = (*ctx.params["job"], *args[end + 1 :])
            if ctx.params["image"] is None:
                if not {"target", "stack", "tags"} & ctx.meta.get(_BUILT, {}).keys():
                    raise BadInputError("No image was given.", f"Name one before `--`, or set tag or target in {FILE}.")
                ctx.params["image"] = resolve_image(None)
        return rest


def _apply_file(ctx: click.Context, chosen: str | None) -> None:
    if chosen is None and not FILE.exists():
        return
    path = FILE if chosen is None else user_path(chosen)
    reader, content = _Reader(ctx), _read(path)
    ctx.meta[_IN_USE] = path
    with chdir(path.absolute().parent):  # a path in the file is relative to the file
        ctx.meta[_BUILT] = reader.top_level(content)
    if reader.mistakes:
        cause = f"{path} has {count(len(reader.mistakes), 'mistake')}."
        raise BadInputError(cause, "Correct the keys above. Nothing was done.", details="\n".join(reader.mistakes))
    for name, value in reader.values.items():
        ctx.params[name] = value
        ctx.set_parameter_source(name, ParameterSource.DEFAULT_MAP)


def of_build() -> dict[str, Any]:
    """The flags of `rlbake build`, as the file sets them, for a command that has no table of its own."""
    root = click.get_current_context().find_root()
    return dict(_subcommands(root.command))[_TOP_LEVEL].make_context(_TOP_LEVEL, [], root).params


def files() -> tuple[Path, ...]:
    """The file in use, and the one that would be without -c. Either may hold a secret."""
    return tuple(path.absolute() for path in {click.get_current_context().meta.get(_IN_USE, FILE), FILE})


def is_from_file(name: str) -> bool:
    return click.get_current_context().get_parameter_source(name) == ParameterSource.DEFAULT_MAP


def resolve_image(given: str | None) -> str:
    """No image, or the file's own target, means the image that `rlbake build` makes with this file."""
    own, tags = _target_and_tags()
    if _own_stack():
        return given or tags[0]
    if given is None:
        return tags[0] if tags else targets.find(own).name  # a misspelt target must not be pulled as an image
    is_own = (target := targets.lookup(given)) is not None and target == targets.lookup(own)
    return next(iter(tags), own) if is_own else given


def runnable(client: docker.DockerClient, given: str | None) -> str:
    """The file's own tag is never pulled from Docker Hub, where that name may belong to someone else."""
    image = resolve_image(given)
    return reference.runnable(
        client, image, may_pull=image not in _target_and_tags()[1] or bool(Name.parse(image).host)
    )


def tags_for(target: targets.Target, tags: tuple[str, ...]) -> tuple[str, ...]:
    """The file's tags name the image of the file's own target, and no other."""
    own = _own_stack() or targets.lookup(_target_and_tags()[0])
    return () if is_from_file("tags") and target.name != (own and own.name) else tags


def chosen_stack(stack: StackFile | None) -> StackFile | None:
    """A target and a stack exclude each other. One on the command line wins over the other in the file."""
    target, file = map(click.get_current_context().get_parameter_source, ("target", "stack"))
    if stack and target == file:
        raise BadInputError("Both a target and a stack were given.", "A stack takes a target's place, so keep one.")
    return None if target == ParameterSource.COMMANDLINE else stack


def _own_stack() -> StackFile | None:
    meta = click.get_current_context().meta
    if not (given := meta.get(_BUILT, {}).get("stack")):
        return None
    with chdir(meta[_IN_USE].absolute().parent):
        return StackFile.named(given)


def _target_and_tags() -> tuple[str, list[str]]:
    built = click.get_current_context().meta.get(_BUILT, {})
    default = [f"rlbake-{stack.name}:latest"] if (stack := _own_stack()) else []
    return built.get("target") or targets.DEFAULT, built.get("tags") or default


def _read(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise BadInputError(f"{path} is over 1 MiB.", "Name a file of settings, as `rlbake init` writes.")
        return tomllib.loads(read_text(path))
    except OSError as error:
        raise BadInputError(f"Cannot read {path}: {error.strerror}.", "`rlbake init` writes such a file.") from error
    except (ValueError, RecursionError) as error:
        fix = 'Strings go in quotes, as in target = "cuda", and a list in [brackets].'
        if re.search(r"Unescaped '\\'|Invalid hex value|Escaped character", str(error)):
            fix = _BACKSLASHES
        raise BadInputError(f"{path} is not valid TOML: {error}.", fix) from error


class _Reader:
    """Checks the keys and types of every table. A path is looked for only if this command will use it."""

    def __init__(self, ctx: click.Context) -> None:
        self._ctx = ctx
        self.values: dict[str, Any] = {}
        self.mistakes: list[str] = []

    def top_level(self, content: Mapping[str, Any]) -> dict[str, Any]:
        commands = dict(_subcommands(self._ctx.find_root().command))
        self._top_level_keys = [*_keys(commands[_TOP_LEVEL])]
        return self._table(content, commands.pop(_TOP_LEVEL), commands, "")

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
                    raise BadInputError(
                        "This key is in the wrong table.", "The settings of `build` go above the first [table]."
                    )
                elif key not in params:
                    raise _unknown(key, [*params], [*tables])
                elif (name := str(params[key].name)) in settings:
                    raise BadInputError("It is set twice, in two spellings.", "Keep one.")
                else:
                    settings[name] = _typed(value, params[key])
                    if command is not self._ctx.command:
                        if not isinstance(params[key].type, values.Parsed):
                            self._converted(settings[name], params[key], prefix + given)
                    elif self._ctx.get_parameter_source(name) != ParameterSource.COMMANDLINE:
                        self.values[name] = self._converted(settings[name], params[key], prefix + given)
            except BadInputError as error:
                self.mistakes.append(f"{prefix}{given}: {error}")
        return settings

    def _converted(self, value: Any, param: click.Parameter, key: str) -> Any:
        converted = []
        for item in value if param.multiple else [value]:
            try:
                converted.append(param.type.convert(item, param, None))
            except (BadInputError, click.BadParameter) as error:
                has_an_escape = not str(item).isprintable()  # as "C:\temp" has
                self.mistakes.append(f"{key}: {error}" + f" {_BACKSLASHES}" * has_an_escape)
        return tuple(converted) if param.multiple else next(iter(converted), None)


def _subcommands(command: click.Command) -> Iterator[tuple[str, click.Command]]:
    """The subcommands that read the file."""
    for name, below in getattr(command, "commands", {}).items():
        if isinstance(below, click.Group | Command):
            yield name, below


def _keys(command: click.Command) -> dict[str, click.Parameter]:
    """A repeatable flag is accepted under its own name and under its plural."""
    return {
        spelling.removeprefix("--").replace("-", "_"): param
        for param in command.params
        for spelling in (str(param.name), *(flag for flag in param.opts if flag.startswith("--")))
        if param.name not in _NOT_KEYS and not spelling.startswith("as_")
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
        wanted = {str: "a quoted string", bool: "true or false", int: "an integer"}[kind]
        raise BadInputError("The value has the wrong type.", f"Give {wanted}{', or a list' * param.multiple}.")
    items = [item.strip() if kind is str else item for item in items]
    return items if param.multiple else items[0]

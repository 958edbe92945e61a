"""The dependencies in a pyproject.toml, with uv's settings for them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from pydantic import AfterValidator, BaseModel, ConfigDict

from rlbake.errors import BadInputError
from rlbake.image import targets
from rlbake.image.stack import requirements_txt
from rlbake.image.stack.knowledge import known
from rlbake.image.stack.project import Folder, Project, applies, name_of


class _Table(BaseModel):
    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"))


class _Metadata(_Table):
    name: str = ""
    requires_python: Annotated[str, AfterValidator(lambda text: str(SpecifierSet(text)))] = ""
    dependencies: list[str] = []
    optional_dependencies: dict[str, list[str]] = {}
    dynamic: list[str] = []


class _Index(_Table):
    name: str = ""
    url: str
    default: bool = False
    explicit: bool = False


class _Uv(_Table):
    constraint_dependencies: list[str] = []
    override_dependencies: list[str] = []
    index: list[_Index] = []
    sources: dict[str, dict[str, Any] | list[dict[str, Any]]] = {}


class _Tools(_Table):
    uv: _Uv = _Uv()


class _File(_Table):
    project: _Metadata = _Metadata()
    tool: _Tools = _Tools()


def read(path: Path, project: Project) -> None:
    file, extras = targets.read_data(_File, path), project.file.extras
    metadata, uv = file.project, file.tool.uv
    project.python &= metadata.requires_python
    project.constraints += [requirements_txt.parsed(text, path.name) for text in uv.constraint_dependencies]
    project.overrides += [requirements_txt.parsed(text, path.name) for text in uv.override_dependencies]
    project.index_strategy = "unsafe-first-match"  # as in uv, a package on the project's own index comes from there
    for index in uv.index:
        url = requirements_txt.address(index.url, path, project)
        is_used = not index.explicit or any(_source(name, uv, extras).get("index") == index.name for name in uv.sources)
        if index.default:
            project.index = url
        elif is_used:
            project.extra_indexes.append(url)
    is_in_setup_py = not metadata.name and path.with_name("setup.py").is_file()
    if is_in_setup_py or {"dependencies", *["optional-dependencies"] * bool(extras)} & {*metadata.dynamic}:
        project.folders.append(Folder(path.parent.resolve(), extras))
        return
    groups: dict[str, list[str]] = {canonicalize_name(n): texts for n, texts in metadata.optional_dependencies.items()}
    groups[""], used = metadata.dependencies, ["", *extras]
    for group in used:
        if group not in groups:
            known = ", ".join(filter(None, groups)) or "none"
            raise BadInputError(f"{path.name} has no extra called {group}.", f"Its extras are: {known}.")
        for requirement in (requirements_txt.parsed(text, f"A dependency in {path.name}") for text in groups[group]):
            if name_of(requirement) == canonicalize_name(metadata.name):  # as in all = ["mine[a,b]"]
                used += sorted({*map(canonicalize_name, requirement.extras)} - {*used})
            else:
                source = _source(requirement.name, uv, used)
                requirements_txt.add(_taken_from(source, requirement), path.parent, project, path.name)
    project.unused_extras = [group for group in groups if group not in used]


def _source(package: str, uv: _Uv, extras: Sequence[str]) -> dict[str, Any]:
    """The package's entry in [tool.uv.sources] that is for Linux and these extras."""
    given = next(
        (each for name, each in uv.sources.items() if canonicalize_name(name) == canonicalize_name(package)), []
    )
    for source in given if isinstance(given, list) else [given]:
        marked = requirements_txt.parsed(f"any; {source['marker']}" if "marker" in source else "any", "A source")
        if applies(marked, known().pythons[0]) and source.get("extra", "") in ("", *extras):
            return source
    return {}


def _taken_from(source: dict[str, Any], requirement: Requirement) -> str:
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    if "path" in source:
        return f"file:{source['path']}{extras}"
    if "git" in source:
        ref = "".join(f"@{source[key]}" for key in ("rev", "tag", "branch") if key in source)
        url = f"git+{source['git'].removeprefix('git+')}{ref}"
    elif not (url := source.get("url", "")):
        return str(requirement)
    inside = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
    return f"{requirement.name}{extras} @ {url}{inside}" + (f" ; {requirement.marker}" if requirement.marker else "")

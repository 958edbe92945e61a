"""The dependencies in a pyproject.toml, with uv's settings for them."""

from pathlib import Path
from typing import Annotated, Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from pydantic import AfterValidator, BaseModel, ConfigDict

from rlbake.errors import BadInputError
from rlbake.image import targets
from rlbake.image.stack import requirements_txt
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
    url: str
    default: bool = False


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
    for index in uv.index:
        url = requirements_txt.address(index.url, path, project)
        project.index = url if index.default else project.index
        project.extra_indexes += [] if index.default else [url]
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
                requirements_txt.add(_from_its_source(requirement, uv, used), path.parent, project, path.name)
    project.unused_extras = [group for group in groups if group not in used]


def _from_its_source(requirement: Requirement, uv: _Uv, used: list[str]) -> str:
    given = next((each for name, each in uv.sources.items() if canonicalize_name(name) == name_of(requirement)), [])
    extras = f"[{','.join(sorted(requirement.extras))}]" if requirement.extras else ""
    marker = f" ; {requirement.marker}" if requirement.marker else ""
    for source in given if isinstance(given, list) else [given]:
        is_for_linux = "marker" not in source or applies(Requirement(f"any; {source['marker']}"), "3.11")
        if not is_for_linux or source.get("extra", "") not in used:
            continue
        if "path" in source:
            return f"file:{source['path']}{extras}"
        if "url" in source:
            return f"{requirement.name}{extras} @ {source['url']}{marker}"
        if "git" in source:
            ref = "".join(f"@{source[key]}" for key in ("rev", "tag", "branch") if key in source)
            inside = f"#subdirectory={source['subdirectory']}" if "subdirectory" in source else ""
            return f"{requirement.name}{extras} @ git+{source['git'].removeprefix('git+')}{ref}{inside}{marker}"
    return str(requirement)

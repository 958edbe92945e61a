"""Find a project's stack: its file, what that asks for, and its own copy of verl."""

import re
from pathlib import Path

from packaging.version import VERSION_PATTERN

from rlbake.errors import BadInputError
from rlbake.image.stack import pyproject_toml, requirements_txt
from rlbake.image.stack.knowledge import known
from rlbake.image.stack.project import Folder, Project, StackFile, lines_of, name_of


def read(file: StackFile) -> Project:
    project, path = Project(file), file.path
    if path.suffix == ".toml":
        pyproject_toml.read(path, project)
    elif file.extras or path.suffix in (".yml", ".yaml", ".py", ".cfg", ".lock"):
        fix = "Name a requirements.txt or a pyproject.toml. Only the second has extras. For a setup.py, list `-e .`."
        raise BadInputError(f"{path.name} cannot be read as a stack{' with extras' * bool(file.extras)}.", fix)
    else:
        requirements_txt.read(path, project)
    if not (project.requirements or project.urls or project.folders):
        fix = "List the trainer and the engine in it, as in verl==0.6.1 and vllm==0.11.0."
        if project.unused_extras:
            fix = f"Choose extras, as in --stack '{path.name}[{project.unused_extras[0]}]'."
        elif path.suffix == ".toml":
            fix = "List them under [project]. With Poetry, name the file that `poetry export` writes."
        raise BadInputError(f"{path.name} lists no dependencies.", fix)
    project.verl = next((folder for folder in project.folders if _holds_verl(folder.path)), None)
    is_named = "verl" in map(name_of, project.requirements) or any("/verl" in url for url in project.urls)
    if not (project.verl or is_named) and (copy := own_verl(path.parent)):
        if not copy.is_installable:
            raise BadInputError(
                f"{copy.path / 'verl'} is a copy of verl with no setup.py or pyproject.toml to say what it needs.",
                f"Add the release that it was copied from to {path.name}, as in verl==0.4.1. "
                "With --src, your copy then runs in its place.",
            )
        project.verl = copy
        project.folders.append(copy)
    return project


def stack_in(root: Path) -> str | None:
    """The likeliest value for --stack: a file that names an engine, or else a trainer, or that comes with its verl."""
    files = [root / "requirements.txt", root / "pyproject.toml", *sorted(root.glob("requirements?*.txt"))]
    names = [str(file.relative_to(root)) for file in (*files, *sorted(root.glob("requirements/*.txt")))]
    found: dict[str, set[str]] = {}
    for name in (name for name in names if (root / name).is_file()):
        try:
            project = read(StackFile.named(str(root / name)))
        except BadInputError:  # `build` will say what is wrong with it
            found[name] = {*re.findall(r"[\w-]+", (root / name).read_text(errors="replace").lower())}
        else:
            found[name] = {*map(name_of, project.requirements), *["verl"] * bool(project.verl)}
    for wanted in (known().engines, known().trainers):
        if best := next((name for name, packages in found.items() if packages & {*wanted}), None):
            return best
    return None


def own_verl(root: Path) -> Folder | None:
    """The folder that holds verl's package: the project itself, a submodule, or a folder such as third_party/verl."""
    places = [root, *sorted(root.glob("[!.]*/")), *sorted(root.glob("[!.]*/verl*/"))]
    return next((Folder(place.resolve()) for place in places if _holds_verl(place)), None)


def release_of(verl: Folder) -> str | None:
    """The version that a copy of verl gives itself."""
    path = verl.path / "verl/version/version"
    text = "".join(lines_of(path)).strip() if path.is_file() else ""
    return text if re.fullmatch(VERSION_PATTERN, text, re.VERBOSE | re.IGNORECASE) else None


def _holds_verl(folder: Path) -> bool:
    return (folder / "verl/__init__.py").is_file() and (folder / "verl/trainer").is_dir()

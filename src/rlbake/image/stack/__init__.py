"""`--stack FILE`: a target that is made from a project's own requirements.txt or pyproject.toml."""

import re
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement

from rlbake.console import say
from rlbake.image.extras import checkout
from rlbake.image.extras.packages import Wheel
from rlbake.image.stack import finding, flash_attn, lock, target
from rlbake.image.stack.knowledge import known
from rlbake.image.stack.lock import Lock
from rlbake.image.stack.project import Project, StackFile, name_of
from rlbake.image.stack.solve import FLASH_ATTN
from rlbake.image.targets import Target
from rlboot.util.wording import count, listing


@dataclass(frozen=True)
class Stack:
    """A target, and what a user would otherwise give to it by flags."""

    target: Target
    verl: checkout.Checkout | checkout.Remote | None
    flash_attn: Wheel | None
    private: tuple[Path, ...]


def prepare(file: StackFile, own_flash_attn: Wheel | None) -> Stack:
    project = _read(file, own_flash_attn)
    locked = _locked(project)
    made = target.of(project, locked, has_flash_attn=bool(own_flash_attn))
    _warn(project, made)
    wheel = own_flash_attn
    if locked.flash_attn_wheel:
        url = next((each.url for each in project.requirements if name_of(each) == FLASH_ATTN and each.url), None)
        wheel = Wheel(flash_attn.wheel(locked.flash_attn_wheel, url), None)
    verl = checkout.parse(str(project.verl.path)) if project.verl else None
    return Stack(made, verl, wheel, tuple(project.private))


def refresh(file: StackFile, own_flash_attn: Wheel | None, *, upgrade: bool) -> None:
    _resolve(_read(file, own_flash_attn), None if upgrade else lock.read(file.lock))


def _read(file: StackFile, own_flash_attn: Wheel | None) -> Project:
    project = finding.read(file)
    if own_flash_attn:
        project.requirements = [each for each in project.requirements if name_of(each) != FLASH_ATTN]
        project.requirements.append(Requirement("einops"))  # the wheel goes in without its dependencies
        if tag := re.search(r"-cp3(\d+)-cp3\d+-", own_flash_attn.requirement("")):
            project.python &= f"==3.{tag[1]}.*"
    return project


def _locked(project: Project) -> Lock:
    file = project.file
    before = lock.read(file.lock)
    if before and before.asked == project.digest():
        say(f"Using {file.lock.name}: {_summary(before)}.")
        return before
    if before:
        say(f"{file.path.name} has changed since {file.lock.name} was written.", "yellow")
    return _resolve(project, before)


def _resolve(project: Project, before: Lock | None) -> Lock:
    from rlbake.image.stack import locking  # it imports rattler, which is slow

    say(f"Resolving {project.file.path.name}")
    made = locking.make(project, before)
    lock.write(project.file.lock, made)
    say(f"Chose {_summary(made)}.")
    say(f"Wrote {project.file.lock}, with {count(len(made.versions), 'package')}. Commit it.")
    return made


def _summary(locked: Lock) -> str:
    versions = locked.versions
    chosen = [f"{name} {versions[name]}" for name in known().headline if name in versions]
    when = f"as of {locked.as_of}" if locked.as_of else "with no limit on their dates"
    return f"Python {locked.python}, CUDA {locked.cuda}, {', '.join(chosen)}, {when}"


def _warn(project: Project, made: Target) -> None:
    file = project.file.path.name
    if project.verl:
        say(f"verl is the project's own, from {project.verl.path}.")
    if folders := [str(folder.path) for folder in project.folders if folder != project.verl]:
        say(f"Only the dependencies of {listing(folders)} are installed. --src copies your code.")
    if not made.engine:
        extras = f" Its extras are {listing(project.unused_extras)}: choose with --stack '{file}[EXTRA]'."
        say(f"warning: {file} has neither vLLM nor SGLang.{extras * bool(project.unused_extras)}", "yellow")
    if FLASH_ATTN not in made.headline:
        harm = " verl needs it on GPUs by default, and old releases always do." * (made.trainer == "verl")
        say(f"warning: {file} does not name flash-attn, so the image has none.{harm} Add it there.", "yellow")

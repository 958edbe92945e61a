"""Choose a Python and a date for a project, and resolve its packages as they were then."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime, timedelta

from packaging.requirements import Requirement
from packaging.version import Version

from rlbake.errors import BadInputError
from rlbake.image.stack import finding, indexes
from rlbake.image.stack.knowledge import known
from rlbake.image.stack.lock import Lock
from rlbake.image.stack.project import Project, applies, is_pin, name_of
from rlbake.image.wheels import ConflictError, Package, Resolver
from rlboot.specs.pins import Pin

FLASH_ATTN = "flash-attn"
# A range can ask for something newer than every pin. The date then moves on, by as little as will do.
_DAYS_LATER = (30, 90, 180, 365)
_ABOUT_PYTHON = re.compile(r"Python|python_|wheels")
_BUILD_OF_CUDA = re.compile(r"\+cu\d+")


@dataclass(frozen=True)
class Solution:
    python: str
    as_of: date | None
    packages: list[Package]
    unmet: tuple[str, ...] = ()  # what rlbake would have added, and the file rules out

    @property
    def versions(self) -> dict[str, str]:
        return {package.name: package.version for package in self.packages if package.version}

    @property
    def cuda(self) -> str | None:
        """That of the runtime which torch depends on."""
        runtimes = [v for name, v in self.versions.items() if re.fullmatch(r"nvidia-cuda-runtime(-cu\d+)?", name)]
        return ".".join(max(runtimes, key=Version).split(".")[:2]) if runtimes else None


def solve(project: Project, before: Lock | None) -> Solution:
    """Versions in `before` stay, where they still fit, unless the date has changed."""
    pythons = [python for python in known().pythons if _allows(project, python)]
    if not pythons:
        raise BadInputError(
            f"{project.file.path.name} needs Python {project.python}.",
            f"Allow one of {', '.join(sorted(known().pythons))}.",
        )
    explanations = []
    for python in pythons:
        try:
            return _Solver(project, python, before).solve()
        except ConflictError as conflict:
            explanations.append(conflict.details)
        if not _ABOUT_PYTHON.search(explanations[-1]):
            break
    details = min(explanations, key=lambda text: bool(_ABOUT_PYTHON.search(text)))
    raise BadInputError(_clash_in(project, details), "Change or loosen a pin. Nothing was built.", details=details)


class _Solver:
    def __init__(self, project: Project, python: str, before: Lock | None) -> None:
        self._project, self._python, self._before = project, python, before
        network = indexes.network(project)
        has_other_indexes = project.index or {"UV_EXTRA_INDEX_URL", "UV_FIND_LINKS", "UV_INDEX"} & {*network.variables}

        def usable(requirements: list[Requirement]) -> list[Requirement]:
            # `pip freeze` writes torch==2.6.0+cu124, which PyPI has as 2.6.0. The CUDA is compared afterwards.
            kept = [each for each in requirements if applies(each, python) and name_of(each) != FLASH_ATTN]
            return [r if has_other_indexes or r.url else Requirement(_BUILD_OF_CUDA.sub("", str(r))) for r in kept]

        self._requirements, self._constraints = usable(project.requirements), usable(project.constraints)
        overrides = [*map(str, usable(project.overrides))]
        self._uv = Resolver(python, [FLASH_ATTN], overrides, known().only_wheels, network)
        self._wanted = [*map(str, self._requirements), *project.urls, *(each.requirement for each in project.folders)]

    def solve(self) -> Solution:
        as_of, undated = self._date()
        added: list[str] = []
        refused: list[str] = []
        while True:
            try:
                solution = self._earliest(as_of, [need for need in added if need not in refused], undated)
            except ConflictError as conflict:  # the file's own word wins
                named = _named_in(conflict.details)
                if not (need := next((n for n in added if n not in refused and Requirement(n).name in named), None)):
                    raise
                refused.append(need)
                continue
            if not (missing := [need for need in self._needs(solution) if need not in added]):
                return replace(solution, unmet=tuple(refused))
            added += dict.fromkeys(missing)

    def _date(self) -> tuple[date | None, list[str]]:
        """The day of the newest pin, and the pins whose index gives no dates."""
        trainers, engines = known().trainers, known().engines
        named = {name_of(each) for each in self._requirements}
        pins = [each for each in self._requirements if _dates_the_stack(each)]
        pins += [each for each in self._constraints if _dates_the_stack(each) and name_of(each) in named]
        found = self._uv.packages(map(str, pins), "--no-deps") if pins else []
        undated = [package.name for package in found if not package.uploaded]
        if self._project.verl and (release := finding.release_of(self._project.verl)):
            with suppress(ConflictError):  # a fork may be older than every release
                found += self._uv.packages([f"verl<={Version(release).base_version}"], "--no-deps")
        if not any(package.name in (*trainers, *engines) for package in found):
            # A pin of NumPy says little of a stack's age. The newest engine that the file allows says more.
            today = {package.name: package for package in self._resolve([], self._before.pins if self._before else [])}
            found += [today[name] for name in (*engines, *trainers, "torch") if name in today][:1]
        days = [package.uploaded for package in found if package.uploaded]
        return max(days, default=None), undated

    def _earliest(self, as_of: date | None, added: list[str], undated: list[str]) -> Solution:
        def on(day: date | None) -> Solution:
            limits = [f"--exclude-newer={day}T23:59:59Z", *(f"--exclude-newer-package={n}=false" for n in undated)]
            kept = self._before.pins if self._before and self._before.as_of == day else []
            return Solution(self._python, day, self._resolve(added, kept, *(limits if day else [])))

        if not as_of:
            return on(None)
        with suppress(ConflictError):
            return on(as_of)
        newest = on(None)  # if this fails too, the pins clash on any day
        for day in (as_of + timedelta(days) for days in _DAYS_LATER):
            with suppress(ConflictError):
                return on(day) if day < datetime.now(UTC).date() else newest
        return newest

    def _resolve(self, added: Sequence[str], prefer: Iterable[Pin], *options: str) -> list[Package]:
        constraints = map(str, self._constraints)
        return self._uv.packages([*self._wanted, *added], *options, prefer=prefer, constraints=constraints)

    def _needs(self, solution: Solution) -> list[str]:
        """What rlboot needs, and what these packages need and do not say."""
        versions = versions_with_own_verl(self._project, solution.versions)
        if FLASH_ATTN in map(name_of, self._project.requirements):
            versions[FLASH_ATTN] = "0"
        needs = [need for rule in known().rules_for(versions) for need in rule.needs]
        if solution.cuda and (cuda := known().of_cuda(solution.cuda)):
            needs += [f"{name}=={solution.cuda}.*" for name in cuda.wheels]
        return needs


def versions_with_own_verl(project: Project, versions: dict[str, str]) -> dict[str, str]:
    return versions | ({"verl": finding.release_of(project.verl) or "0.7"} if project.verl else {})


def _dates_the_stack(requirement: Requirement) -> bool:
    is_capped = any(each.operator == "<=" for each in requirement.specifier)
    return is_pin(requirement) or (is_capped and name_of(requirement) in (*known().trainers, *known().engines))


def _allows(project: Project, python: str) -> bool:
    tags = {tag for url in project.all_urls for tag in re.findall(r"-cp3(\d+)-cp3\d+-", url)}
    is_in_range = any(project.python.contains(f"{python}.{patch}") for patch in range(30))
    return is_in_range and tags <= {python.removeprefix("3.")}


def _named_in(explanation: str) -> set[str]:
    """uv's explanation ends with the requirements that it was given and that cannot be had together."""
    conclusion = explanation.partition("you require")[2].partition("hint:")[0]
    return {*re.findall(r"[a-z\d][\w.-]*[a-z\d]", conclusion)}


def _clash_in(project: Project, explanation: str) -> str:
    named = _named_in(explanation)
    guilty = [
        f"{each.name}{each.specifier}"
        for each in (*project.requirements, *project.constraints)
        if name_of(each) in named
    ]
    file = project.file.path.name
    if len(guilty) > 1:
        return f"{' and '.join(dict.fromkeys(guilty))} conflict in {file}."
    return f"{guilty[0]} in {file} cannot be installed." if guilty else f"The requirements in {file} conflict."

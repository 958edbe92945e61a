"""What the head refuses, judging from every node's facts. Where it cannot be sure, it only warns."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from rlboot.console import say
from rlboot.facts import Facts
from rlboot.image import Image
from rlboot.verdict import Outcome, VerdictError


@dataclass(frozen=True)
class Survey:
    image: Image
    members: Sequence[Facts]  # the head first
    trains: bool  # whether the job surely starts the image's trainer


@dataclass(frozen=True)
class Problem:
    message: str
    fix: str
    cause: str | None = None
    is_certain: bool = True


@dataclass(frozen=True)
class Check:
    name: str
    meaning: str
    find: Callable[[Survey], Problem | None]


def enforce(survey: Survey, skip: Collection[str]) -> None:
    found = [(check.name, problem) for check in CHECKS if check.name not in skip and (problem := check.find(survey))]
    for name, problem in found:
        if not problem.is_certain:
            say(f"{name}: warning: {problem.message} {problem.fix}")
    if certain := {name: problem for name, problem in found if problem.is_certain}:
        raise refusal(certain)


def refusal(problems: dict[str, Problem]) -> VerdictError:
    """One verdict for the problems of several checks, by their names."""
    fixes = [*(problem.fix for problem in problems.values()), f"(RLBOOT_SKIP={','.join(problems)} overrides this.)"]
    cause = next((problem.cause for problem in problems.values() if problem.cause), None)
    return VerdictError(
        Outcome.REFUSED.because(
            " ".join(problem.message for problem in problems.values()), " ".join(fixes), cause=cause
        )
    )


def _some_gpu(survey: Survey) -> Problem | None:
    if not survey.image.gpu or any(member.ray_gpus for member in survey.members):
        return None
    return Problem(
        "No node has a GPU.",
        "Pass GPUs to the containers (--gpus all), or rehearse on CPUs with --rehearse (RLBOOT_REHEARSE=1).",
        "no-gpu-visible",
        survey.trains,
    )


CHECKS = (Check("gpu", "No node has a GPU, and the job is a GPU image's trainer.", _some_gpu),)

"""What the head refuses, judging from every node's facts. Where it cannot be sure, it only warns."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from rlboot.console import say
from rlboot.facts import MIB, SMALLEST_SHM, Facts
from rlboot.image import Image
from rlboot.verdict import Outcome, VerdictError
from rlboot.wording import count, listing


@dataclass(frozen=True)
class Survey:
    image: Image
    members: Sequence[Facts]  # the head first
    trains: bool  # whether the job surely starts the image's trainer
    env: Mapping[str, str]  # the head's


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


def refusal(problems: dict[str, Problem], evidence: str = "") -> VerdictError:
    """One verdict for the problems of several checks, by their names."""
    fixes = [*(problem.fix for problem in problems.values()), f"(RLBOOT_SKIP={','.join(problems)} overrides this.)"]
    cause = next((problem.cause for problem in problems.values() if problem.cause), None)
    message = " ".join(problem.message for problem in problems.values())
    return VerdictError(Outcome.REFUSED.because(message, " ".join(fixes), cause=cause, evidence=evidence))


def _some_gpu(survey: Survey) -> Problem | None:
    if not survey.image.gpu or any(member.ray_gpus for member in survey.members):
        return None
    return Problem(
        "No node has a GPU.",
        "Pass GPUs to the containers (--gpus all), or rehearse on CPUs with --rehearse (RLBOOT_REHEARSE=1).",
        "no-gpu-visible",
        survey.trains,
    )


def _same_image(survey: Survey) -> Problem | None:
    head = survey.members[0]
    for member in survey.members:
        differences = [
            f"{name} {member.versions.get(name, 'missing')}, not {head.versions.get(name, 'missing')}"
            for name in {**head.versions, **member.versions}
            if member.versions.get(name) != head.versions.get(name)
        ]
        cause = "ray-version-mismatch" if any(text.startswith(("ray ", "python ")) for text in differences) else None
        if not differences and member.inputs and head.inputs and member.inputs != head.inputs:
            differences = [f"build {member.inputs}, not {head.inputs}"]
        if differences:
            message = f"The image on {member.label} is not the head's: it has {'; '.join(differences)}."
            return Problem(message, "Run one image on every node, pinned by its digest.", cause)
    return None


def _same_mode(survey: Survey) -> Problem | None:
    rehearsing = [member.label for member in survey.members if member.rehearsing]
    if 0 < len(rehearsing) < len(survey.members):
        return Problem(f"RLBOOT_REHEARSE is set only on {listing(rehearsing)}.", "Set it on all nodes, or none.")
    return None


def _even_gpus(survey: Survey) -> Problem | None:
    most = max(member.ray_gpus for member in survey.members)
    short = [f"{member.label} has {member.ray_gpus}" for member in survey.members if member.ray_gpus < most]
    if not short:
        return None
    fix = "Recipes use the same number on every node that has any, and leave the rest idle."
    return Problem(f"Some nodes have {count(most, 'GPU')}, but {listing(short)}.", fix, is_certain=False)


def _driver(survey: Survey) -> Problem | None:
    needed = survey.image.gpu.minimum_driver if survey.image.gpu else 0
    for member in survey.members:
        major = (member.gpus.driver or "").partition(".")[0]
        if major.isdecimal() and int(major) < needed:
            return Problem(
                f"The NVIDIA driver on {member.label} is {member.gpus.driver}, and this image's CUDA needs {needed}.",
                "Use hosts with a newer driver.",
                "driver-too-old",
                # NVIDIA's forward-compatibility libraries let an older driver do. gpu-test will tell.
                is_certain="compat" not in survey.env.get("LD_LIBRARY_PATH", ""),
            )
    return None


def _architecture(survey: Survey) -> Problem | None:
    if not survey.image.gpu:
        return None
    built = [_capability(kernel) for kernel in survey.image.gpu.kernels]
    for member in survey.members:
        for architecture in member.gpus.architectures:
            major, minor = _capability(architecture)
            # Machine code runs on its own major version, from its own minor upwards.
            if not any(major == built_major and minor >= built_minor for built_major, built_minor in built):
                return Problem(
                    f"The GPU on {member.label} is {' and '.join(member.gpus.models)} ({architecture}),"
                    f" but the image's kernels are for {', '.join(survey.image.gpu.kernels)}.",
                    "Use a GPU that `rlbake targets` lists.",
                    "gpu-arch-unsupported",
                    is_certain=(major, minor) < max(built),  # a newer GPU may compile the image's PTX
                )
    return None


def _capability(architecture: str) -> tuple[int, int]:
    return divmod(int("".join(filter(str.isdecimal, architecture)) or 0), 10)


def _shared_memory(survey: Survey) -> Problem | None:
    if not survey.image.gpu or sum(member.gpus.count for member in survey.members) < 2:
        return None
    small = [member for member in survey.members if member.gpus.count and member.shared_memory < SMALLEST_SHM]
    if not small:
        return None
    worst = max(small, key=lambda member: member.gpus.count)
    return Problem(
        f"/dev/shm on {worst.label} has {worst.shared_memory // MIB} MiB, which is too little for NCCL.",
        "Pass --shm-size=16g, or on Kubernetes mount a memory-backed volume there.",
        "shm-too-small",
        # NCCL uses it between the GPUs of one node.
        is_certain=survey.trains and worst.gpus.count > 1 and survey.env.get("NCCL_SHM_DISABLE") != "1",
    )


CHECKS = (
    Check("image", "Nodes run different images, or different versions.", _same_image),
    Check("rehearse", "Only some nodes rehearse.", _same_mode),
    Check("gpu", "No node has a GPU, and the job is a GPU image's trainer. Any other job gets a warning.", _some_gpu),
    Check("gpu-count", "Only warns: nodes have different numbers of GPUs.", _even_gpus),
    Check("driver", "A node's NVIDIA driver is too old for the image's CUDA.", _driver),
    Check("architecture", "None of the image's kernels can run on a node's GPU.", _architecture),
    Check(
        "shm",
        f"A node with several GPUs has under {SMALLEST_SHM // MIB} MiB of /dev/shm for a trainer.",
        _shared_memory,
    ),
)

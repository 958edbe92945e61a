"""The head's checks of every node's facts. A certain problem refuses the job, and an uncertain one only warns."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from rlboot.specs.facts import MIB, SMALLEST_SHM, Facts
from rlboot.specs.findings import PROBLEM, Finding, problem
from rlboot.specs.gpus import capability, runs_on
from rlboot.specs.image import Image
from rlboot.specs.verdict import Outcome, VerdictError
from rlboot.util.console import say
from rlboot.util.wording import count, listing

_DOCKER_FLAGS = {"nvidia": "--gpus all", "amd": "--device /dev/kfd --device /dev/dri"}


@dataclass(frozen=True)
class Survey:
    image: Image
    members: Sequence[Facts]  # the head first
    trains: bool  # whether the job is known to start the image's trainer
    env: Mapping[str, str]  # the head's environment


@dataclass(frozen=True)
class Check:
    name: str
    meaning: str
    find: Callable[[Survey], Finding | None]


def enforce(survey: Survey, skip: Collection[str]) -> None:
    found = {check.name: finding for check in CHECKS if check.name not in skip and (finding := check.find(survey))}
    for name, finding in found.items():
        if finding.kind != PROBLEM:
            say(f"{name}: warning: {finding.message} {finding.fix}")
    if problems := {name: finding for name, finding in found.items() if finding.kind == PROBLEM}:
        raise refusal(problems)


def refusal(problems: dict[str, Finding], evidence: str = "") -> VerdictError:
    """One verdict for all the problems, which are keyed by the name of their check."""
    fixes = [*(each.fix for each in problems.values()), f"(RLBOOT_SKIP={','.join(problems)} overrides this.)"]
    cause = next((each.cause for each in problems.values() if each.cause), None)
    message = " ".join(each.message for each in problems.values())
    return VerdictError(Outcome.REFUSED.because(message, " ".join(fixes), cause=cause, evidence=evidence))


def _some_gpu(survey: Survey) -> Finding | None:
    if not survey.image.gpu or any(member.ray_gpus for member in survey.members):
        return None
    if any(member.gpus.missing_group is not None for member in survey.members):
        return None  # the gpu-group check gives a better message
    vendor = survey.image.gpu.vendor
    return problem(
        "No node has a GPU.",
        f"Pass {vendor.upper()} GPUs to the containers ({_DOCKER_FLAGS[vendor]}),"
        " or rehearse on CPUs with --rehearse (RLBOOT_REHEARSE=1).",
        "no-gpu-visible",
        is_certain=survey.trains,
    )


def _same_image(survey: Survey) -> Finding | None:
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
            message = f"The image on {member.label} differs from the head's: it has {'; '.join(differences)}."
            return problem(message, "Run one image on every node, pinned by its digest.", cause)
    return None


def _same_mode(survey: Survey) -> Finding | None:
    rehearsing = [member.label for member in survey.members if member.rehearsing]
    if 0 < len(rehearsing) < len(survey.members):
        return problem(f"RLBOOT_REHEARSE is set only on {listing(rehearsing)}.", "Set it on all nodes, or none.")
    return None


def _even_gpus(survey: Survey) -> Finding | None:
    most = max(member.ray_gpus for member in survey.members)
    short = [f"{member.label} has {member.ray_gpus}" for member in survey.members if member.ray_gpus < most]
    if not short:
        return None
    fix = "Recipes use the same number of GPUs on every GPU node, and leave the extra GPUs idle."
    return problem(f"Some nodes have {count(most, 'GPU')}, but {listing(short)}.", fix, is_certain=False)


def _gpu_group(survey: Survey) -> Finding | None:
    for member in survey.members:
        if (group := member.gpus.missing_group) is not None:
            return problem(
                f"The user on {member.label} lacks permission to open its AMD GPUs, owned by group {group}.",
                f"Pass --group-add {group} (the number, not a name). On Kubernetes, put it in supplementalGroups.",
                "no-gpu-visible",
                is_certain=survey.trains,
            )
    return None


def _gpu_subset(survey: Survey) -> Finding | None:
    for member in survey.members:
        if member.gpus.subset and survey.image.trainer:
            return problem(
                f"The *_VISIBLE_DEVICES variables on {member.label} choose AMD GPU"
                f" {', '.join(map(str, member.gpus.subset))}, but verl can use only all of them, or the first few.",
                "Unset them, and pass the container only those GPUs: --device /dev/kfd --device /dev/dri/renderDN.",
                is_certain=survey.trains,
            )
    return None


def _driver(survey: Survey) -> Finding | None:
    if not (gpu := survey.image.gpu):
        return None
    # A driver from oldest_driver up to minimum_driver gets the forward-compatibility libraries, which gpu-test tries.
    needed = gpu.oldest_driver or gpu.minimum_driver
    for member in survey.members:
        if 0 < member.gpus.driver_branch < needed:
            return problem(
                f"The NVIDIA driver on {member.label} is {member.gpus.driver},"
                f" and this image's CUDA needs {needed} or later.",
                "Use hosts with a newer driver.",
                "driver-too-old",
                # An adopted image, or the user, may have forward-compatibility libraries that rlboot does not know.
                is_certain=bool(gpu.oldest_driver) and "compat" not in survey.env.get("LD_LIBRARY_PATH", ""),
            )
    return None


def _architecture(survey: Survey) -> Finding | None:
    kernels = survey.image.gpu.kernels if survey.image.gpu else ()
    for member in survey.members:
        for architecture in member.gpus.architectures:
            if kernels and not any(runs_on(kernel, architecture) for kernel in kernels):
                # A newer NVIDIA GPU may compile the image's PTX. ROCm's bases may have kernels that are not listed.
                is_too_old = architecture.startswith("sm_") and capability(architecture) < max(map(capability, kernels))
                return problem(
                    f"The GPU on {member.label} is {' and '.join(member.gpus.models)} ({architecture}),"
                    f" but the image's kernels are for {', '.join(kernels)}.",
                    "Use a GPU that `rlbake targets` lists.",
                    "gpu-arch-unsupported",
                    is_certain=is_too_old,
                )
    return None


def _shared_memory(survey: Survey) -> Finding | None:
    if not survey.image.gpu or sum(member.gpus.count for member in survey.members) < 2:
        return None
    small = [member for member in survey.members if member.gpus.count and member.shared_memory < SMALLEST_SHM]
    if not small:
        return None
    worst = max(small, key=lambda member: member.gpus.count)
    return problem(
        f"/dev/shm on {worst.label} has {worst.shared_memory // MIB} MiB, which is too little for NCCL.",
        "Pass --shm-size=16g, or on Kubernetes mount a memory-backed volume at /dev/shm.",
        "shm-too-small",
        # NCCL uses /dev/shm between the GPUs of one node.
        is_certain=survey.trains and worst.gpus.count > 1 and survey.env.get("NCCL_SHM_DISABLE") != "1",
    )


def _output(survey: Survey) -> Finding | None:
    for member in survey.members:
        if member.output_error:
            return problem(
                f"The report could not be written on {member.label}, in {member.output_error}.",
                "Set RLBOOT_OUTPUT to a folder that is writable and has free space.",
                is_certain=not member.rank,  # a worker's is only a copy
            )
    return None


CHECKS = (
    Check("output", "The head cannot write to `RLBOOT_OUTPUT`. A worker that cannot gets a warning.", _output),
    Check("image", "Nodes have different images or package versions.", _same_image),
    Check("rehearse", "`RLBOOT_REHEARSE` is set on some nodes but not all.", _same_mode),
    Check(
        "gpu", "The image is for GPUs, and no node has one. A job that is not a trainer only gets a warning.", _some_gpu
    ),
    Check("gpu-count", "Only warns: nodes have different numbers of GPUs.", _even_gpus),
    Check("gpu-group", "The container's user is not in the group that owns a node's AMD GPUs.", _gpu_group),
    Check(
        "gpu-subset",
        "`*_VISIBLE_DEVICES` selects AMD GPUs other than the first few, which verl does not support.",
        _gpu_subset,
    ),
    Check("driver", "A node's NVIDIA driver is too old even for the image's compatibility libraries.", _driver),
    Check(
        "architecture",
        "A node's NVIDIA GPU is too old for the image. Any other architecture mismatch gets a warning.",
        _architecture,
    ),
    Check(
        "shm",
        f"The job is a trainer, and a node with several GPUs has under {SMALLEST_SHM // MIB} MiB of /dev/shm.",
        _shared_memory,
    ),
)

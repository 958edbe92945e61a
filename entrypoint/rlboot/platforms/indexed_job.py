"""A Kubernetes Indexed Job or JobSet, which tells a pod only its index."""

from rlboot.platforms.base import Platform

PLATFORM = Platform(
    "indexed-job",
    ("JOB_COMPLETION_INDEX",),
    lambda around: around.numbered("RLBOOT_NODES", "JOB_COMPLETION_INDEX", "RLBOOT_HEAD"),
    "That is the rank. You set `RLBOOT_NODES` and `RLBOOT_HEAD`.",
)

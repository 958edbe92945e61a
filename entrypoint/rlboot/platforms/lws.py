"""Kubernetes LeaderWorkerSet."""

from rlboot.platforms.base import Platform

_VARIABLES = ("LWS_GROUP_SIZE", "LWS_WORKER_INDEX", "LWS_LEADER_ADDRESS")

PLATFORM = Platform("lws", _VARIABLES, lambda around: around.numbered(*_VARIABLES), "Those three.")

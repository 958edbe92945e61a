"""The cpu tier: the cluster works, and the image's trainer learns on it."""

import os
from collections.abc import Iterator

from rlboot import trainers
from rlboot.smoke import training
from rlboot.smoke.base import Check, FailedError, answer_of, is_on_the_head
from rlboot.specs.image import Image
from rlboot.util.wording import count


def checks(image: Image) -> Iterator[Check]:
    if trainers.of(image).runtime == "ray":  # for torchrun, preflight has run an all-reduce
        yield Check("cluster", _cluster, is_prerequisite=True)
    if image.trainer:
        yield Check("rehearsal", lambda: _rehearsal(image))


def _cluster() -> str:
    nodes, reached = int(os.environ["RLBOOT_NODES"]), answer_of("smoke_nodes")
    if reached != nodes:
        raise FailedError(f"a Ray object reached {reached} of {count(nodes, 'node')}")
    return f"a Ray object passed through {count(nodes, 'node')}"


def _rehearsal(image: Image) -> str:
    if os.environ.get("RLBOOT_REHEARSE") != "1":
        raise FailedError("this cluster is not a rehearsal. Set RLBOOT_REHEARSE=1 on every node")
    steps = training.rehearse(image)
    return training.require_learning(steps) if is_on_the_head() else "this node trained"

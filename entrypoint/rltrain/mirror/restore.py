"""Before a trainer starts: bring back the last checkpoint, or set aside those that it will not continue."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypeVar

from rlboot.specs import metrics
from rlboot.specs.findings import CHECK_S3, Finding, problem, warning
from rlboot.util.console import say_now
from rlboot.util.wording import gist, listing
from rltrain.mirror.handover import prefix_of
from rltrain.mirror.store import ERRORS, Manifest, Store, StoredStep

Result = TypeVar("Result")
Download = Callable[[StoredStep, Manifest], list[str]]  # returns the names of corrupt files
_PAUSES = (2, 8, 20)  # between tries, each of which boto3 repeats
_START_OVER = "To start from scratch, give RLBOOT_CHECKPOINT_URI another prefix."


def last_complete(uri: str, folder: Path, on_disk: int, download: Download) -> Iterator[Finding]:
    """`on_disk` is the last step that the nodes have already."""
    place = f"{uri}/{prefix_of(folder)}"
    try:
        store = Store(uri)
        steps = [step for step in _patiently(partial(store.steps, prefix_of(folder))) if step.number > on_disk]
        is_elsewhere = not (steps or on_disk) and store.sizes("checkpoints")
    except ERRORS as error:
        start = f"step {on_disk}, on disk" if on_disk else "scratch"
        yield warning(
            f"Could not look for checkpoints in {place}: {gist(error)}. Training starts from {start}.", CHECK_S3
        )
        return
    if is_elsewhere:
        message = f"{place} has no checkpoint, though {uri}/checkpoints has some from another folder."
        yield warning(message, "To resume from those, save to the same folder as that run did.")
    for step in steps:
        try:
            defects = _patiently(partial(_fetch, store, step, download))
        except (*ERRORS, OSError) as error:
            message = f"Could not download {place}/{step.name}: {gist(error)}."
            yield problem(message, f"{CHECK_S3} Check the nodes' disks too.", is_certain=not on_disk)
            return
        if not defects:
            with suppress(*ERRORS, OSError):  # a head that was killed has uploaded none
                store.get(metrics.FILE, folder / metrics.COPY)
            return
        state = "damaged" if step.manifests else "incomplete"
        yield warning(f"{place}/{step.name} is {state}: {listing(defects, 3)}. It is passed over.")
    if not on_disk and any(step.manifests for step in steps):
        yield problem(f"{place} has checkpoints, but none is intact.", _START_OVER, "checkpoint-incomplete")


def _patiently(call: Callable[[], Result]) -> Result:
    for pause in _PAUSES:
        try:
            return call()
        except ERRORS as error:
            say_now(f"warning: {gist(error)}. Trying again in {pause} s.")
            time.sleep(pause)
    return call()


def _fetch(store: Store, step: StoredStep, download: Download) -> list[str]:
    if not step.manifests:
        return ["its upload never finished"]
    try:
        manifest = store.manifest(step)
    except ValueError:
        return ["its manifest cannot be read"]
    sizes = step.sizes
    if wrong := [name for name, stamp in manifest.files.items() if sizes.get(name) != stamp.size]:
        return [f"{name} is {'corrupt, with another size' if name in sizes else 'missing'}" for name in wrong]
    say_now(f"downloading {store.uri}/{step.prefix}")
    return [f"{name} is corrupt, with another checksum" for name in download(step, manifest)]


def set_aside(uri: str, folder: Path, start: int, name: str) -> Iterator[Finding]:
    """Or the next start would take them for this run's."""
    prefix = prefix_of(folder)
    try:
        store = Store(uri)
        store.move(later := [step for step in store.steps(prefix) if step.number > start], f"{prefix}/{name}")
    except ERRORS as error:
        yield warning(f"Could not set aside any later checkpoints in {uri}/{prefix}: {gist(error)}.", CHECK_S3)
        return
    if later:
        yield warning(
            f"{uri}/{prefix} had checkpoints up to step {later[0].number}.", f"They are now in {name}/ there."
        )

"""With any verl but the one that rlboot is written for, one line says what rlboot does for this job."""

from collections.abc import Iterator

from rlboot.specs.findings import SUPPORT, Finding
from rltrain.verl.checkpoints import export, keeper
from rltrain.verl.run import VerlRun
from rltrain.verl.source import SUPPORTED_VERSION

_ALWAYS = ("the cluster", "the verdict", "explain", "the script's variables")


def describe(run: VerlRun) -> Iterator[Finding]:
    if run.verl.version == SUPPORTED_VERSION:
        return
    skip, has_known_saves = run.cluster.skip, keeper.knows_its_saves(run)
    features = {
        "the shape check": "cluster" not in skip,
        "saving": run.saves,
        "pruning on every node": run.saves and has_known_saves and "keeper" not in skip and keeper.has_a_limit(run),
        "verified resuming": has_known_saves and "resume" not in skip,
        "the export": run.saves and "export" not in skip and not export.why_no_model(run),
        "saving at a stop": False,
    }
    on, off = ([name for name, is_on in features.items() if bool(is_on) is wanted] for wanted in (True, False))
    yield Finding(SUPPORT, f"With verl {run.verl.version}, on: {', '.join([*_ALWAYS, *on])}. Off: {', '.join(off)}.")

"""The --out folder, which does for a local run what a platform's storage does for a job."""

import tarfile
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from docker.errors import DockerException

from rlbake.cluster import files
from rlbake.cluster.containers import LABEL, Containers
from rlbake.cluster.plan import VERLS_OWN_CHECKPOINTS, Request
from rlbake.cluster.summary import read_report
from rlbake.console import say
from rlbake.errors import BadInputError, RlbakeError
from rlboot.specs.folders import CHECKPOINTS, CODE, MODEL, OUTPUT

_FROM_CODE = ".from-working-folder"  # in checkpoints/, it names what has to go back there


def prepare(out: Path) -> None:
    try:
        _put_away(out, [path for name in ("logs", "report.json", "stacks") if (path := out / name).exists()])
        for name in ("logs", "model", "checkpoints"):
            (out / name).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = f"Cannot write to {out}: {error.strerror}."
        raise BadInputError(cause, "Give --out a folder you can write.") from error


def restore_checkpoints(containers: Containers, request: Request) -> set[Path]:
    """As a platform does when it restarts a job: every node gets them all. Returns what they got."""
    saved = (request.out / "checkpoints").resolve()
    paths = [path for path in saved.iterdir() if path.name != _FROM_CODE]
    if not (paths and request.is_on_node_disk(request.checkpoints)):
        return set()
    say(f"Copying {request.out / 'checkpoints'} to every node, so that the job can resume")
    listed = saved / _FROM_CODE
    names = (
        listed.read_text().splitlines() if listed.exists() and request.is_on_node_disk(VERLS_OWN_CHECKPOINTS) else []
    )
    if own := [path for path in paths if path.name in names]:
        files.put_paths(containers.nodes, own, CODE, VERLS_OWN_CHECKPOINTS.name)
    if rest := [path for path in paths if path not in own]:
        files.put_paths(containers.nodes, rest, request.checkpoints)
    return set(saved.rglob("*")) - {listed}


def collect(containers: Containers, request: Request, restored: set[Path]) -> None:
    out, nodes = request.out, containers.nodes[::-1]  # the head last, so that its files win a tie
    try:
        for container in nodes:
            files.fetch_folder(container, OUTPUT, out)
        if read_report(out).get("model") and request.is_on_node_disk(request.model) and any((out / "model").iterdir()):
            _put_away(out, [out / "model"])  # files of two models in one folder can load as either
            (out / "model").mkdir()
        for source in filter(request.is_on_node_disk, {MODEL, request.model}):
            for container in nodes:
                files.fetch_folder(container, source, out / "model")
        _collect_checkpoints(containers, request, restored)
    except (OSError, DockerException, tarfile.TarError) as error:
        raise RlbakeError(
            f"Could not copy the job's files to {out}: {error}.",
            f"The containers were kept: `docker ps -a --filter label={LABEL}={containers.id}` lists them,"
            f" and `docker cp NAME:{CHECKPOINTS} .` copies from one.",
        ) from error


def _collect_checkpoints(containers: Containers, request: Request, restored: set[Path]) -> None:
    saved, pruned = (request.out / "checkpoints").resolve(), set(restored)
    for source in filter(
        request.is_on_node_disk, dict.fromkeys((request.checkpoints, CHECKPOINTS, VERLS_OWN_CHECKPOINTS))
    ):
        found = [files.fetch_folder(container, source, saved) for container in reversed(containers.nodes)]
        seen = {path for paths in found for path in paths or ()}
        # A container that someone removed has pruned nothing.
        pruned = set() if source == request.checkpoints and None in found else pruned - seen
        if source == VERLS_OWN_CHECKPOINTS != request.checkpoints and (
            names := [p.name for p in seen if p.parent == saved]
        ):
            (saved / _FROM_CODE).write_text("\n".join(names))
    for path in sorted(pruned, reverse=True):  # a folder after its files
        with suppress(OSError):
            path.rmdir() if path.is_dir() and not path.is_symlink() else path.unlink()


def _put_away(out: Path, paths: list[Path]) -> None:
    earlier = out / "earlier" / f"{datetime.now(UTC):%Y%m%d-%H%M%S.%f}"
    for path in paths:
        earlier.mkdir(parents=True, exist_ok=True)
        path.replace(earlier / path.name)

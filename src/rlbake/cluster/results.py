"""The --out folder, a local run's equivalent of a platform's job storage."""

import fcntl
import os
import tarfile
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from docker.errors import DockerException

from rlbake.cluster import files
from rlbake.cluster.containers import LABEL, Containers
from rlbake.cluster.plan import VERL_DEFAULT_CHECKPOINTS, Request
from rlbake.cluster.summary import read_report
from rlbake.console import say
from rlbake.errors import BadInputError, RlbakeError
from rlboot.specs import metrics
from rlboot.specs.folders import CHECKPOINTS, CODE, LEFT_FILES, MODEL, OUTPUT

_RUNS = Path("runs")
_SECONDS_BETWEEN_COPIES = 10
_OF_ONE_RUN = ("logs", "report.json", "report.html", "stacks", *metrics.PATTERNS, LEFT_FILES)
_FROM_CODE = ".from-working-folder"  # in checkpoints/, it lists the entries that are restored to verl's default folder


@contextmanager
def locked(out: Path | None) -> Iterator[Path]:
    """The folder, or else a new one under runs/, which no other run can use meanwhile."""
    with _writing_to(out or _RUNS):
        out = out or _new_folder()
        out.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(out, os.O_RDONLY)
    try:
        try:  # on the folder itself, so that it leaves no file and ends with this process
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInputError(f"Another run is using {out}.", "Wait for it, or choose another --out.") from None
        except OSError as error:  # some network file systems have no locks
            say(f"warning: could not lock {out} ({error.strerror}). Do not start another run in it.", "yellow")
        yield out
    finally:
        os.close(descriptor)


def _new_folder() -> Path:
    _RUNS.mkdir(exist_ok=True)
    stamp, number = f"{datetime.now().astimezone():%Y%m%d-%H%M%S}", 1
    while True:
        with suppress(FileExistsError):
            (folder := _RUNS / (stamp if number == 1 else f"{stamp}-{number}")).mkdir()
            return folder
        number += 1


@contextmanager
def _writing_to(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BadInputError(f"Cannot write to {out}: {error.strerror}.", "Give --out a writable folder.") from error


def prepare(out: Path) -> None:
    with _writing_to(out):
        paths = [path for pattern in _OF_ONE_RUN for path in out.glob(pattern)]
        _move_to_earlier(out, [path for path in paths if path.is_file() or any(path.glob("*"))])
        for name in ("logs", "model", "checkpoints"):
            (out / name).mkdir(parents=True, exist_ok=True)


@contextmanager
def replacing(out: Path) -> Iterator[Path]:
    """A folder to fill. Only when that is done do its entries go into `out`, and those of their names to earlier/."""
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=out) as partial:
        yield Path(partial)
        new = [path for path in Path(partial).iterdir() if path.is_file() or any(path.iterdir())]
        _move_to_earlier(out, [out / path.name for path in new if os.path.lexists(out / path.name)])
        for path in new:
            path.replace(out / path.name)


def restore_checkpoints(containers: Containers, request: Request) -> set[Path]:
    """Copy all checkpoints to every node, as a platform does on a restart. Returns the paths copied."""
    saved = (request.out / "checkpoints").resolve()
    paths = [path for path in saved.iterdir() if path.name != _FROM_CODE]
    if not (paths and request.is_on_node_disk(request.checkpoints)):
        return set()
    say(f"Copying {request.out / 'checkpoints'} to every node, so that the job can resume")
    listed = saved / _FROM_CODE
    names = (
        listed.read_text().splitlines() if listed.exists() and request.is_on_node_disk(VERL_DEFAULT_CHECKPOINTS) else []
    )
    if own := [path for path in paths if path.name in names]:
        files.put_paths(containers.nodes, own, CODE, VERL_DEFAULT_CHECKPOINTS.name)
    if rest := [path for path in paths if path not in own]:
        files.put_paths(containers.nodes, rest, request.checkpoints)
    return set(saved.rglob("*")) - {listed}


@contextmanager
def following_the_metrics(containers: Containers, out: Path) -> Iterator[None]:
    """So that `rlbake report` can show a job that is still running."""

    def follow() -> None:
        while not has_ended.wait(_SECONDS_BETWEEN_COPIES):
            with suppress(OSError, DockerException, tarfile.TarError):  # there are none yet
                for name in (metrics.FILE, metrics.SAMPLES):
                    files.fetch_file(containers.nodes[0], OUTPUT / name, out)

    has_ended = threading.Event()
    (follower := threading.Thread(target=follow, daemon=True)).start()
    try:
        yield
    finally:
        has_ended.set()
        follower.join()


def collect(containers: Containers, request: Request, restored: set[Path]) -> None:
    out, nodes = request.out, containers.nodes[::-1]  # the head last, so that its files win a tie
    try:
        for container in nodes:
            files.fetch_folder(container, OUTPUT, out)
        if read_report(out).get("model") and request.is_on_node_disk(request.model) and any((out / "model").iterdir()):
            _move_to_earlier(out, [out / "model"])  # files of two models in one folder can load as either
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
        request.is_on_node_disk, dict.fromkeys((request.checkpoints, CHECKPOINTS, VERL_DEFAULT_CHECKPOINTS))
    ):
        found = [files.fetch_folder(container, source, saved) for container in reversed(containers.nodes)]
        seen = {path for paths in found for path in paths or ()}
        # A container that someone removed has pruned nothing.
        pruned = set() if source == request.checkpoints and None in found else pruned - seen
        if source == VERL_DEFAULT_CHECKPOINTS != request.checkpoints and (
            names := [p.name for p in seen if p.parent == saved]
        ):
            (saved / _FROM_CODE).write_text("\n".join(names))
    for path in sorted(pruned, reverse=True):  # a folder after its files
        with suppress(OSError):
            path.rmdir() if path.is_dir() and not path.is_symlink() else path.unlink()


def _move_to_earlier(out: Path, paths: list[Path]) -> None:
    earlier = out / "earlier" / f"{datetime.now(UTC):%Y%m%d-%H%M%S.%f}"
    for path in paths:
        earlier.mkdir(parents=True, exist_ok=True)
        path.replace(earlier / path.name)

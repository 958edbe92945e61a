"""Building `cuda`: from nothing, and again after a small change."""

import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from benchmarks import programs
from benchmarks.table import Row, Target
from rlbake import daemon
from rlbake.image import base, buildkit, locks, targets
from rlbake.image.network import HostNetwork
from rlbake.paths import ROOT
from rlbake.process import call

_USUAL = "the usual Dockerfile"
_BUILD = (*programs.RLBAKE, "build", "cuda")
_BIG = 50e6  # bytes from which a layer is a big one


@dataclass(frozen=True)
class Build:
    seconds: float
    layers: dict[str, int]  # sizes, by digest

    @property
    def gigabytes(self) -> float:
        return sum(self.layers.values()) / 1e9

    def new_since(self, before: "Build") -> list[int]:
        return [size for digest, size in self.layers.items() if digest not in before.layers]

    def big_layers_lost_in(self, after: "Build") -> int:
        return sum(size >= _BIG for size in self.new_since(after))


class Builder:
    def __init__(self) -> None:
        self.images: list[str] = []

    def __call__(self, *command: str | Path, env: dict[str, str] | None = None) -> Build:
        tag = f"rlbake-bench:{secrets.token_hex(4)}"
        seconds = programs.seconds(*command, f"--tag={tag}", env=env)
        image = daemon.connect().images.get(tag)
        self.images.append(str(image.id))
        # A layer of no size is a WORKDIR's, which Docker's history does not tell from a step with no layer.
        sizes = [step["Size"] for step in image.history()[::-1] if step["Size"] or "WORKDIR" in step["CreatedBy"]]
        return Build(seconds, dict(zip(image.attrs["RootFS"]["Layers"], sizes, strict=True)))


@contextmanager
def _leaving_nothing() -> Iterator[Builder]:
    """Afterwards, the builder's images are removed, and so is the build cache that has appeared meanwhile."""
    builder, before = Builder(), _cache_records()
    try:
        yield builder
    finally:
        call(["docker", "rmi", "--force", *builder.images])
        if new := _cache_records() - before:
            only_those: Any = {"id": ['"' + "|".join(new) + '"']}  # a filter that the SDK's stubs do not know
            daemon.connect().api.prune_builds(filters=only_those, all=True)


def _cache_records() -> set[str]:
    return {record["ID"] for record in daemon.connect().df().get("BuildCache") or []}


def _edit(code: Path) -> None:
    code.mkdir(exist_ok=True)
    (code / "reward.py").write_text(f"def compute_score(**sample):\n    return {secrets.randbelow(10**9)}\n")


def _changes(timed: Builder, commit: str | None) -> tuple[Build, Build]:
    """A build after a change of rlboot, and then one after a change of `--pip`."""
    with programs.edited_rlbake(commit) as env:
        return timed(*_BUILD, env=env), timed(*_BUILD, f"--pip=humanize!=0.{secrets.randbelow(10**9)}", env=env)


def rebuild(runs: int, commit: str | None = None) -> Iterator[Row]:
    programs.built("cuda")
    with _leaving_nothing() as timed, tempfile.TemporaryDirectory() as scratch:
        edits = []
        for _ in range(1 + runs):
            _edit(code := Path(scratch, "code"))
            edits.append(timed(*_BUILD, f"--src={code}"))
        first, new = edits[0], [after.new_since(edits[0]) for after in edits[1:]]
        what = "Rebuild after a one-line edit of the user's code"
        yield Row(what, "s", [edit.seconds for edit in edits[1:]], target=Target(5))
        yield Row("New layers to push after it", "", [len(sizes) for sizes in new], target=Target(1))
        yield Row("Their files", "kB", [sum(sizes) / 1e3 for sizes in new], target=Target(10))

        if commit:
            with programs.edited_rlbake(commit) as env:
                timed(*_BUILD, env=env)  # so that its cache is warm too
        rounds = [(_changes(timed, None), _changes(timed, commit) if commit else None) for _ in range(runs)]
        for n, (change, ratio) in enumerate({"`rlboot`": 0.25, "`--pip`": 0.5}.items()):
            builds, earlier = [ours[n] for ours, _ in rounds], [theirs[n].seconds for _, theirs in rounds if theirs]
            row = Row(f"Rebuild after a change of {change}", "s", [each.seconds for each in builds])
            yield (
                replace(row, beside=f"`{commit}`", baseline=earlier, target=Target(ratio, is_ratio=True))
                if commit
                else row
            )
            lost = [first.big_layers_lost_in(each) for each in builds]
            yield Row(f"Layers of {_BIG / 1e6:.0f} MB or more that it replaces", "", lost, target=Target(0))


def _usual_command(folder: Path, slim: str, builder: Builder) -> list[str | Path]:
    """For the same pins, to which pip adds what they declare. Its base is built here, and not timed."""
    target, network = targets.find("cuda"), HostNetwork.detect()
    _edit(folder / "code")
    pins = [pin.requirement for layer in target.layers for pin in locks.read(target, layer)]
    (folder / "code/requirements.txt").write_text("\n".join(pins))
    shutil.copy(ROOT / "templates/build/online", folder)
    (private := folder.with_name("secrets")).mkdir()
    command: list[str | Path] = [
        *buildkit.ensure().command,
        folder,
        "--network=host",
        f"--file={Path(__file__).with_name('usual.Dockerfile')}",
        f"--build-arg=SLIM={slim}",
        f"--build-arg=BASE={base.ensure(daemon.connect(), target.base, network)}",
        *(f"--secret=id={name},src={path}" for name, path in network.write_secrets(private).items()),
    ]
    builder(*command, "--target=python", env=buildkit.ENVIRONMENT)
    return command


def cold(runs: int) -> Iterator[Row]:
    ours, theirs, slim = [], [], programs.built("slim")
    with _leaving_nothing() as for_the_base, tempfile.TemporaryDirectory() as scratch:
        (context := Path(scratch, "context")).mkdir()
        usual = _usual_command(context, slim, for_the_base)
        for _ in range(runs):
            with _leaving_nothing() as timed, programs.edited_rlbake() as copy:
                ours.append(timed(*_BUILD, "--no-cache", env=copy))
            with _leaving_nothing() as timed:
                _edit(context / "code")  # its first step copies the code, so after an edit it is cold
                theirs.append(timed(*usual, env=buildkit.ENVIRONMENT))
    for what, unit, figure, target in (
        ("Cold build of `cuda`", "s", lambda build: build.seconds, Target(0.6, is_ratio=True)),
        ("Its size", "GB", lambda build: build.gigabytes, Target(10.5)),
        ("Its largest layer", "GB", lambda build: max(build.layers.values()) / 1e9, Target(2.5)),
    ):
        yield Row(what, unit, [*map(figure, ours)], _USUAL, [*map(figure, theirs)], target)

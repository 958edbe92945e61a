"""Stage a build context that holds only what the Dockerfile reads, laid out as in the repository."""

import hashlib
import shutil
import stat
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from rich.filesize import decimal

from rlbake.console import say
from rlbake.errors import BadInputError
from rlbake.image import locks, render, staged, targets
from rlbake.image.extras import Extras, private, sources
from rlbake.image.targets import Target
from rlbake.paths import ROOT
from rlboot.system import windows_text
from rlboot.util.wording import count, listing

_BAKED_FOLDERS = ("entrypoint", "scripts", "templates/build")


def stage(target: Target, extras: Extras, context: Path) -> None:
    """Stage everything but the user's code, which changes most often and so is hashed and added separately."""
    tools = targets.tools()
    for owner, names in ((target, locks.names(target)), (tools, [*tools.locks])):
        for lock in names:
            locks.write(path := context / owner.lock_path(lock), locks.read(owner, lock))
            path.chmod(0o644)
    if extras.verl:
        _stage_folder(extras.verl.folder, context / staged.VERL, extras.configs)
    if extras.flash_attn and (wheel := extras.flash_attn.file):
        _copy(wheel.resolve(), context / staged.WHEELS / wheel.name)
    for dataset in extras.datasets:
        for file in dataset.folder.iterdir():
            _copy(file, context / staged.DATA / dataset.name / file.name)
    for source, model, files in staged.copies(extras):
        _stage_model(model.folder or Path(), files, context / source, extras.configs)
    stage_own(render.dockerfile(target, replace(extras, src=None)), context)


def stage_code(extras: Extras, destination: Path) -> None:
    elsewhere = [*(model.folder for model in extras.models), extras.verl and extras.verl.folder]
    _stage_folder(extras.src or Path(), destination, extras.configs, [folder for folder in elsewhere if folder])


def include_code(code: Path, dockerfile: str, context: Path) -> None:
    (context / staged.CODE).parent.mkdir(exist_ok=True)
    code.rename(context / staged.CODE)
    finish(dockerfile, context)


def stage_own(dockerfile: str, context: Path) -> None:
    """The Dockerfile, and the files of rlbake's own that every image gets."""
    for path in (path for folder in _BAKED_FOLDERS for path in (ROOT / folder).rglob("*")):
        if "__pycache__" not in path.parts:
            _copy(path, context / path.relative_to(ROOT))
    finish(dockerfile, context)


def finish(dockerfile: str, context: Path) -> None:
    (context / "Dockerfile").write_text(dockerfile, "utf-8")
    for path in context.rglob("*"):
        if path.is_dir() and not path.is_symlink():
            path.chmod(0o755)


def digest(context: Path, below: str) -> str:
    """A short hash of a folder, and of what it is built on."""
    inputs = hashlib.sha256(below.encode())
    for path in sorted(context.rglob("*")):
        inputs.update(bytes(path.relative_to(context)) + b"\0")
        if path.is_symlink():
            inputs.update(bytes(path.readlink()))
        elif path.is_file():
            with path.open("rb") as file:
                inputs.update(b"%o" % path.stat().st_mode + hashlib.file_digest(file, "sha256").digest())
    return inputs.hexdigest()[:12]


def _stage_model(folder: Path, names: Sequence[str], destination: Path, configs: Sequence[Path]) -> None:
    files = {name: (folder / name).resolve() for name in names}  # in the Hub's cache, they are all links
    left_out = [
        name for name in names if any(private.is_private(path, configs) for path in (folder / name, files[name]))
    ]
    if left_out:
        say(f"Left out of {folder} as private: {listing(left_out)}")
    destination.mkdir(parents=True)
    for name in (kept := [name for name in names if name not in left_out]):
        _link_or_copy(files[name], destination / name)
    private.warn_of_tokens(destination, kept, "Remove them from the model's folder")


def _stage_folder(src: Path, destination: Path, configs: Sequence[Path], baked_elsewhere: Iterable[Path] = ()) -> None:
    selection = sources.select(src, baked_elsewhere, configs)
    files = [src / name for name in selection.paths if (src / name).is_file()]
    size = decimal(sum(file.lstat().st_size for file in files))
    say(f"Copying {count(len(files), 'file')} ({size}) from {src}. A .dockerignore there leaves files out.")
    if selection.private:
        say(f"Left out as private: {listing(selection.private, most=40)}")
    if selection.stray_links:
        say(
            f"These links point outside {src}, and will be broken in the image: {listing(selection.stray_links)}",
            "yellow",
        )
    if from_windows := [str(file.relative_to(src)) for file in files if windows_text.needs_mending(file)]:
        say(
            f"These shell scripts have Windows line endings (CRLF), a BOM or UTF-16: {listing(from_windows)}. "
            "rlboot mends the job's own script, but none that it calls. Convert them with dos2unix.",
            "yellow",
        )
    destination.mkdir(parents=True)
    for name in selection.paths:
        _copy(src / name, destination / name)
    copied = [str(file.relative_to(src)) for file in files if not file.is_symlink()]
    private.warn_of_tokens(destination, copied, "List them in .dockerignore")
    private.warn_of_what_git_ignores(src, copied)


def _link_or_copy(source: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    with suppress(OSError):  # as between two disks
        if stat.S_IMODE(source.stat().st_mode) == 0o644:
            return destination.hardlink_to(source)
    return _copy(source, destination)


def _copy(source: Path, destination: Path) -> None:
    """Copy with fixed modes: any user can then read the image, and the host's umask cannot invalidate the cache."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    try:
        if source.is_symlink():
            destination.symlink_to(source.readlink())
        elif source.is_dir():
            destination.mkdir(exist_ok=True)
        elif source.is_file():
            shutil.copyfile(source, destination)
            with destination.open("rb") as file:
                runnable = file.read(2) == b"#!" or source.stat().st_mode & 0o100
            destination.chmod(0o755 if runnable else 0o644)
    except OSError as error:
        raise BadInputError(
            f"Cannot copy {source}: {error.strerror}.",
            "Correct that, or list the file in .dockerignore. TMPDIR chooses the disk that it is copied to.",
        ) from error

"""When an attempt has stopped, each node copies the job's new files into the output folder."""

import asyncio
from pathlib import Path

from rlboot.results import left_files
from rlboot.specs import folders
from rlboot.specs.report import Alarm
from rlboot.state import Attempt
from rlboot.util.console import say
from rlboot.util.wording import count, listing


async def keep(attempt: Attempt) -> Alarm | None:
    node, saved, folder = attempt.node, attempt.history.refresh().saved, attempt.node.folder
    if not (attempt.began and folder and node.image.target and _goes_with_the_container(folder, node.cluster.platform)):
        return None
    kept_anyway = [node.output, node.settings.model_dir, node.settings.log_dir, *attempt.history.scratch]
    kept_anyway += [Path(saved.folder).parent] if saved else []
    others = {folder / path for path in (*kept_anyway, "checkpoints") if path}
    files = await asyncio.to_thread(left_files.written_since, attempt.began, folder, others)
    place = node.output / folders.LEFT_FILES / f"node-{node.cluster.rank}"
    most = node.settings.keep_mb
    if not (lost := await asyncio.to_thread(left_files.keep, files, folder, place, most * 1e6)):
        return None
    alarm = Alarm(
        "files-not-kept",
        f"{count(len(lost), 'file')} in {folder} on {node.facts.label} could not be kept:"
        f" {listing([str(name)[-100:] for name in lost], 5)}. {place / left_files.NOT_KEPT} names all."
        f" Unless they hold a secret, write them to $RLBOOT_OUTPUT, or raise RLBOOT_KEEP_MB from {most}.",
    )
    say(f"warning: {alarm}")
    return alarm


def _goes_with_the_container(folder: Path, platform: str) -> bool:
    """A mount outlives it, and may be full of other jobs' files. SageMaker's own volume does not."""
    if not folder.is_dir() or folder == folder.parent:
        return False
    return folder.stat().st_dev == Path("/").stat().st_dev or (platform == "sagemaker" and folder == folders.CODE)

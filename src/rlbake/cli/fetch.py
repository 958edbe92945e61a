from itertools import groupby
from pathlib import Path

import click
from rich import progress

from rlbake import schedulers
from rlbake.cli import following, values
from rlbake.cluster import results, summary
from rlbake.console import err, say
from rlbake.paths import plain_name
from rlbake.schedulers.base import Handle, Scheduler


@click.command("fetch")
@following.handle_argument
@click.option("--out", type=values.OUT, help="Where the files go. [runs/DATE-TIME]")
@click.option("--checkpoints", "with_checkpoints", is_flag=True, help="Also bring its checkpoints.")
def command(handle: Handle, out: Path | None, with_checkpoints: bool) -> int:
    """Bring a job's report, logs and model into a folder, as `rlbake run` leaves them.

    \b
    Example:
      rlbake fetch my-job --out runs/my-job
    """
    job = schedulers.find(handle)
    if (found := following.look_if_possible(handle, job)) and found.exit_code is None:
        say(f"warning: the job is still {found.state}, so this is only what it has left so far.", "yellow")
    if not (out and (own := job.folder()) and own.resolve() == out.resolve()):
        with results.locked(out) as out, results.replacing(out) as fetched:
            _fetch(job, fetched, with_checkpoints=with_checkpoints)
    err.print(summary.summarise(out, found.exit_code) if found and found.exit_code is not None else f"It is in {out}/")
    return 0


def _fetch(job: Scheduler, folder: Path, *, with_checkpoints: bool) -> None:
    columns = (progress.TextColumn("fetching"), progress.FileSizeColumn(), progress.TransferSpeedColumn())
    with progress.Progress(*columns, progress.TimeElapsedColumn(), console=err) as shown:
        task = shown.add_task("", total=None)
        job.fetch(folder, lambda size: shown.advance(task, size), with_checkpoints=with_checkpoints)
    if not any(folder.glob("logs/*")):
        (folder / "logs").mkdir(exist_ok=True)
        for node, lines in groupby(job.new_lines(), key=lambda each: each[0]):
            with (folder / "logs" / f"{plain_name(node or 'job')}.log").open("a", encoding="utf-8") as log:
                log.writelines(f"{line}\n" for _node, line in lines)

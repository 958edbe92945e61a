from contextlib import ExitStack
from pathlib import Path
from typing import TextIO

import click
from rich import progress

from rlbake import schedulers
from rlbake.cli import following, values
from rlbake.cluster import results, summary
from rlbake.console import err, say
from rlbake.paths import plain_name
from rlbake.schedulers import follow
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
    if (found := follow.look(job)).exit_code is None:
        say(f"warning: the job is still {found.state}, so this is only what it has left so far.", "yellow")
    with ExitStack() as stack:
        if not (out and (own := job.folder()) and own.resolve() == out.resolve()):
            out = stack.enter_context(results.locked(out))
            _fetch(job, out, with_checkpoints=with_checkpoints)
        err.print(summary.summarise(out, found.exit_code) if found.exit_code is not None else f"It is in {out}/")
    return 0


def _fetch(job: Scheduler, out: Path, *, with_checkpoints: bool) -> None:
    results.prepare(out)
    results.set_the_model_aside(out)
    columns = (progress.TextColumn("fetching"), progress.FileSizeColumn(), progress.TransferSpeedColumn())
    with progress.Progress(*columns, progress.TimeElapsedColumn(), console=err) as shown:
        task = shown.add_task("", total=None)
        job.fetch(out, lambda size: shown.advance(task, size), with_checkpoints=with_checkpoints)
    if not any((out / "logs").iterdir()):
        with ExitStack() as stack:
            files: dict[str, TextIO] = {}
            for node, line in job.new_lines():
                if node not in files:
                    files[node] = stack.enter_context(
                        (out / "logs" / f"{plain_name(node or 'job')}.log").open("w", encoding="utf-8")
                    )
                print(line, file=files[node])

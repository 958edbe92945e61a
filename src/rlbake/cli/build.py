import tempfile
import time
from pathlib import Path

import click
from rich.filesize import decimal

from rlbake.cli import config, values
from rlbake.console import duration, say
from rlbake.image import build, render, targets
from rlbake.image import stack as stacks
from rlbake.image.extras import Extras, check_flags, checkout
from rlbake.image.extras.datasets import Local, Public
from rlbake.image.extras.models import HubModel, Model
from rlbake.image.extras.packages import Wheel
from rlbake.image.stack.project import StackFile


@click.command("build", cls=config.Command)
@click.argument("target", type=values.TARGET, default=targets.DEFAULT)
@click.option("--stack", type=values.STACK, help="Build this requirements.txt or pyproject.toml, not a target.")
@click.option("-t", "--tag", "tags", type=values.TAG, multiple=True, help="Use this name, not rlbake-TARGET:latest.")
@click.option("--base", type=values.IMAGE, help="Build on this image, not on the target's own base.")
@click.option("--src", type=values.CODE, help="Copy this folder to /opt/ml/code.")
@click.option("--pip", type=values.REQUIREMENT, multiple=True, help="Install this package too. Repeat it for more.")
@click.option("--verl", type=values.VERL, help="Install this verl, not the locked one.")
@click.option("--flash-attn", type=values.WHEEL, help="Install this wheel, a file or a URL, not the locked one.")
@click.option("--model", "models", type=values.MODEL, multiple=True, help="Bake this model into /models.")
@click.option(
    "--dataset", "datasets", type=values.DATASET, multiple=True, help="Bake a file, gsm8k, math or a Hub id into /data."
)
@click.option("--own-reward/--no-own-reward", help="Bake the data as it is, for a reward that you bring.")
@click.option("--efa/--no-efa", help="Add the libraries for AWS's Elastic Fabric Adapter.")
@click.option("--dry-run", is_flag=True, help="Print the Dockerfile, and build nothing.")
@click.option("--no-cache", is_flag=True, help="Run every step again.")
@click.option("--verbose", is_flag=True, help="Show all of each step's output.")
def command(
    target: targets.Target,
    stack: StackFile | None,
    tags: tuple[str, ...],
    base: str | None,
    src: Path | None,
    pip: tuple[str, ...],
    verl: checkout.Checkout | checkout.Remote | None,
    flash_attn: Wheel | None,
    models: tuple[Model | HubModel, ...],
    datasets: tuple[Local | Public, ...],
    own_reward: bool,
    efa: bool,
    dry_run: bool,
    no_cache: bool,
    verbose: bool,
) -> None:
    """Build a target's image (cuda by default), and print its name.

    \b
    Example:
      rlbake build h100 --src . --model Qwen/Qwen2.5-0.5B-Instruct --dataset gsm8k --tag my-grpo:v1
      rlbake build --stack requirements.txt --src .
    """
    started, private = time.monotonic(), config.files()
    if file := config.chosen_stack(stack):
        own = stacks.prepare(file, flash_attn)
        target, verl, flash_attn, private = own.target, verl or own.verl, own.flash_attn, (*private, *own.private)
    check_flags(target, efa=efa, flash_attn=bool(flash_attn), verl=bool(verl))
    with tempfile.TemporaryDirectory() as scratch:
        extras = Extras(
            pip=pip,
            src=src,
            configs=private,
            base=base,
            efa=efa,
            flash_attn=flash_attn,
            datasets=tuple(
                each.prepare(Path(scratch, str(n)), own_reward=own_reward)
                for n, each in enumerate(dict.fromkeys(datasets))
            ),
            models=tuple(each.look_up() for each in dict.fromkeys(models)),
            verl=verl.fetch(Path(scratch)) if verl else None,
        )
        if dry_run:
            click.echo(render.dockerfile(target, extras), nl=False)
        else:
            announce(
                build.build(target, extras, build.Options(config.tags_for(target, tags), not no_cache, verbose)),
                started,
            )


def announce(built: build.Built, started: float) -> None:
    say(f"Built {' and '.join(built.tags)} ({decimal(built.size)}) in {duration(time.monotonic() - started)}.", "green")
    click.echo(built.tags[0])

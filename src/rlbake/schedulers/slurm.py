"""Slurm: one sbatch script, in which one srun starts the image on every node."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rlbake import jinja
from rlbake.console import say
from rlbake.container_flags import Volume
from rlbake.errors import BadInputError, RlbakeError
from rlbake.process import call, require
from rlbake.registry.names import Name
from rlbake.schedulers.image import STOP_TIMEOUT
from rlbake.schedulers.job import RLBOOT, JobSpec
from rlboot.specs.folders import CHECKPOINTS, CODE, MODEL, OUTPUT

RUNTIMES = ("pyxis", "apptainer")
IMAGE_FILES = (".sqsh", ".sif")  # in the same order
_MAX_SIGNAL_SECONDS = 65535  # sbatch's limit for --signal


@dataclass(frozen=True)
class Options:
    out: Path  # on a disk that all nodes share
    runtime: str = "pyxis"
    volumes: Sequence[Volume] = ()
    directives: Sequence[str] = ()  # further options of sbatch
    stop_timeout: str | None = None  # from this shell, whose variables sbatch passes on


def runtime_for(image: str, asked: str | None) -> str:
    own = next((runtime for runtime, suffix in zip(RUNTIMES, IMAGE_FILES, strict=True) if image.endswith(suffix)), None)
    if own and asked not in (None, own):
        raise BadInputError(f"{image} is a file for {own}, and not for {asked}.", "Leave --runtime out.")
    return own or asked or RUNTIMES[0]


def script(job: JobSpec, options: Options) -> str:
    kept = {options.out: OUTPUT, options.out / "checkpoints": CHECKPOINTS, options.out / "model": MODEL}
    volumes = [*(Volume(folder, place, False) for folder, place in kept.items()), *options.volumes]
    _validate(job, volumes, options.directives)
    mounts = ",".join(f"{v.source}:{v.destination}{':ro' * v.read_only}" for v in volumes)
    no_gpus = {} if job.gpus else {"NVIDIA_VISIBLE_DEVICES": "void"}  # or the runtime fails where there is no driver
    env = {"RLBOOT_OUTPUT": str(OUTPUT), **no_gpus, **job.env}
    image, pull = job.image.reference, None
    if options.runtime == "pyxis":
        runtime = _pyxis(image, mounts, [*env, *job.secrets])
    else:
        if not image.endswith(IMAGE_FILES):  # once, and not on every node into one cache
            image, pull = str(options.out / "image.sif"), f"docker://{image}"
        env = {f"APPTAINERENV_{name}": value for name, value in env.items()}  # or the image's own value would win
        runtime = _apptainer(image, mounts, job.image.vendor if job.gpus else None)
    return jinja.render(
        "jobs/slurm.sbatch.j2",
        {"bash": bash_word},
        job=job,
        minutes=-(-job.seconds // 60),
        warning=_signal_seconds(job, options),
        log=shlex.quote(f"{str(options.out).replace('%', '%%')}/slurm-%j.log"),
        directives=options.directives,
        folders=[str(folder) for folder in kept],
        env=env,
        image=image,
        pull=pull,
        runtime=runtime,
        command=[RLBOOT, *job.command],
    )


def _signal_seconds(job: JobSpec, options: Options) -> int:
    """How long before its time limit the job gets SIGTERM. At least half of the limit is left for its work."""
    return min(job.grace_seconds(options.stop_timeout), job.seconds // 2, _MAX_SIGNAL_SECONDS)


def warnings(job: JobSpec, options: Options) -> Iterator[str]:
    if (actual := _signal_seconds(job, options)) < (needed := job.grace_seconds(options.stop_timeout)):
        yield (
            f"the job gets SIGTERM {actual} s before its time limit, but may need {needed} s to stop."
            f" {'Lower' if actual == _MAX_SIGNAL_SECONDS else 'Raise --time-limit, or lower'} {STOP_TIMEOUT}."
        )


def launch(job: JobSpec, options: Options, *, wait: bool) -> int:
    """Secrets go in sbatch's environment, which Slurm passes to the job, since others can read the script."""
    text = script(job, options)
    sbatch = require("sbatch", "Run this on the cluster's login node, or copy the output of --dry-run there.")
    options.out.mkdir(parents=True, exist_ok=True)
    (path := options.out / "job.sbatch").write_text(text)
    started: list[str] = []

    def announce(line: str) -> None:
        if number := re.fullmatch(r"(\d+)(;.*)?", line):
            started.append(number[1])
            say(f"Submitted job {number[1]}. Its files go to {options.out}, and `scancel {number[1]}` stops it.")

    command = [sbatch, "--parsable", *["--wait"] * wait, str(path)]
    done = call(command, env=job.secrets_with_a_token(), on_line=announce)
    if not started:
        raise RlbakeError("sbatch rejected the job.", "Correct the error above.", details=done.tail)
    print(started[0])
    return done.exit_code


def bash_word(word: str) -> str:
    """sbatch refuses a script with a CR, and shellcheck warns of a $ in single quotes. Both accept $'…'."""
    if re.fullmatch(r"[\w @%+=:,./\[\]-]*", word):
        return shlex.quote(word)
    plain = re.compile(r"[^\W]|[ !#-&(-/:-@\[\]^`{-~\"]")
    return "$'" + "".join(c if plain.match(c) else "".join(f"\\x{byte:02x}" for byte in c.encode()) for c in word) + "'"


def _pyxis(image: str, mounts: str, variables: Sequence[str]) -> list[str]:
    if "PATH" in variables:
        raise BadInputError("-e PATH would also be the batch script's, and hide srun.", "Set it in the job's script.")
    if not image.endswith(IMAGE_FILES):
        name = Name.parse(image)
        # enroot 3 does not parse @, but versions 3 and 4 both accept a digest as the tag.
        image = f"{name.host + '#' if name.host else ''}{name.repository}:{name.digest or name.tag}"
    return [
        f"--container-image={image}",
        f"--container-mounts={mounts}",
        f"--container-workdir={CODE}",
        f"--container-env={','.join(variables)}",  # or the image's own value of one would win
        "--container-writable",
        "--no-container-mount-home",
    ]


def _apptainer(image: str, mounts: str, vendor: str | None) -> list[str]:
    gpus = {"nvidia": ["--nv"], "amd": ["--rocm"], None: []}[vendor]
    plain = ["--no-eval", "--no-home", "--writable-tmpfs"]
    return ["apptainer", "exec", *gpus, *plain, f"--pwd={CODE}", f"--bind={mounts}", image]


def _validate(job: JobSpec, volumes: Sequence[Volume], directives: Sequence[str]) -> None:
    if ":" in job.command:
        cause = (
            f"Argument {job.command.index(':') + 1} of the command is a lone colon, which srun reads as a separator."
        )
        raise BadInputError(cause, "Join it to another argument, or put the command in a script.")
    paths: list[Path] = [path for volume in volumes for path in (volume.source, volume.destination)]
    if odd := next((path for path in paths if re.search(r"""[,:'"\\\s\ud800-\udfff]""", str(path))), None):
        raise BadInputError(f"{str(odd)!r} cannot be mounted.", "Use a path with no comma, colon, quote or space.")
    if odd_directive := next((text for text in directives if not (text.startswith("-") and text.isprintable())), None):
        raise BadInputError(f"--sbatch {odd_directive!r} is not an option.", "Write one such as --sbatch=--qos=high.")

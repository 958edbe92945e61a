"""The batch script. Nothing here reaches Slurm."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rlbake import jinja
from rlbake.container_flags import Volume
from rlbake.errors import BadInputError
from rlbake.registry.names import Name
from rlbake.schedulers.base import Document
from rlbake.schedulers.image import STOP_TIMEOUT
from rlbake.schedulers.job import RLBOOT, JobSpec
from rlboot.specs.folders import CHECKPOINTS, CODE, MODEL, OUTPUT

RUNTIMES = ("pyxis", "apptainer")
IMAGE_FILES = (".sqsh", ".sif")  # in the same order
LOG = "slurm-{}.log"
_CLASHES = {"gres": r" (--gpus|--gres[= ]\S*gpu|-G)", "mem": r" --mem-per-", "exclusive": r" (--oversubscribe|-s\b)"}
_CLASHES |= {"requeue": r" --no-requeue"}
_OTHER_RESOURCES = re.compile(r"--gres[= ]((?!\S*gpu)\S+)")  # sbatch would keep only the last --gres
# The login shell's variables reach the job. These would name another cluster, or break Python.
_STALE = ("RAY_ADDRESS", "RLBOOT_NODES", "RLBOOT_RANK", "TRAINING_JOB_NAME", "TRACTO_CONFIG", "PYTHONHOME")
# These name files, and are dropped if the container does not have them.
_HOST_PATHS = (
    *("CC", "CXX", "SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "TMPDIR", "XDG_CACHE_HOME"),
    *("HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME", "TRITON_CACHE_DIR", "PYTHONUSERBASE"),
)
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


def directives(job: JobSpec, options: Options) -> Document:
    """sbatch's options by their long names, without those that the user's own would clash with."""
    others = [found[1] for each in options.directives if (found := _OTHER_RESOURCES.fullmatch(each))]
    ours = {
        "job-name": job.name,
        "nodes": job.nodes,
        "ntasks-per-node": 1,
        "gres": ",".join([f"gpu:{job.gpus}", *others]) if job.gpus else None,
        "exclusive": True,
        "mem": 0,
        "time": -(-job.seconds // 60),
        "signal": f"B:USR1@{_signal_seconds(job, options)}",
        "output": f"{str(options.out).replace('%', '%%')}/{LOG.format('%j')}",
        "open-mode": "append",  # a job that is requeued keeps its id
        "requeue": True if job.settings.restarts else None,
        "export": "ALL",
    }
    theirs = " " + " ".join(options.directives)
    clashing = [name for name, pattern in _CLASHES.items() if re.search(pattern, theirs)]
    return {name: value for name, value in ours.items() if value is not None and name not in clashing}


def script(job: JobSpec, options: Options, document: Document) -> str:
    kept = {options.out: OUTPUT, options.out / "checkpoints": CHECKPOINTS, options.out / "model": MODEL}
    volumes = [*(Volume(folder, place, False) for folder, place in kept.items()), *options.volumes]
    ours = [
        f"--{name}" + f"={_quoted(str(value))}" * (value is not True)
        for name, value in document.items()
        if value is not False
    ]
    _validate(job, volumes, [*ours, *options.directives])
    if odd := next(
        (
            name
            for name, value in document.items()
            if isinstance(value, dict | list) or not re.fullmatch(r"\w[\w-]*", name)
        ),
        None,
    ):
        raise BadInputError(f"The patch's {odd[:80]!r} is not an option of sbatch.", "Write one such as `qos: high`.")
    theirs = [each for each in options.directives if not ("gres" in document and _OTHER_RESOURCES.fullmatch(each))]
    lines = [*ours, *map(_as_meant, theirs)]
    has_gpus = any(re.match(r"--gres[= ]\W?.*gpu|--gpus|-G", line) for line in lines)
    mounts = ",".join(f"{v.source}:{v.destination}{':ro' * v.read_only}" for v in volumes)
    no_gpus = {} if has_gpus else {"NVIDIA_VISIBLE_DEVICES": "void"}  # or the runtime fails where there is no driver
    env = {"RLBOOT_OUTPUT": str(OUTPUT), "RLBOOT_LOG_DIR": str(OUTPUT / "logs"), **no_gpus, **job.env}
    image, pull, given = job.image.reference, None, {*env, *job.secrets}
    if options.runtime == "pyxis":
        runtime = _pyxis(image, mounts, [*env, *job.secrets])
    else:
        if not image.endswith(IMAGE_FILES):  # once, and not on every node into one cache
            image, pull = str(_image_file(image, options.out)), f"docker://{image}"
        env = {f"APPTAINERENV_{name}": value for name, value in env.items()}  # or the image's own value would win
        runtime = _apptainer(image, mounts, job.image.vendor if has_gpus else None)
    return jinja.render(
        "jobs/slurm.sbatch.j2",
        {"bash": bash_word, "sh": shlex.quote},
        job=job,
        directives=lines,
        requeues=job.settings.restarts if document.get("requeue") else 0,
        stale=[name for name in _STALE if name not in given],
        host_paths=[name for name in _HOST_PATHS if name not in given],
        mounted=[str(volume.destination) for volume in volumes],
        out=str(options.out),
        output=OUTPUT,
        folders=[str(folder) for folder in kept],
        env=env,
        image=image,
        pull=pull,
        is_pinned="@" in job.image.reference,
        runtime=runtime,
        command=[RLBOOT, *job.command],
    )


def _image_file(reference: str, out: Path) -> Path:
    """Converting an image takes many minutes, with the GPUs held. So jobs whose folders are side by side share one."""
    digest, may_share = Name.parse(reference).digest, os.access(out.parent, os.W_OK) or not out.parent.exists()
    folder = (out.parent if may_share else out) / ".rlbake-images"
    return folder / f"{digest.partition(':')[2]}.sif" if digest else out / "image.sif"


def _quoted(value: str) -> str:
    """As sbatch reads a directive: it ends a word at a space and a line at a #."""
    return value if re.fullmatch(r"""[^\s"'\\#]*""", value) else '"' + re.sub(r'(["\\#])', r"\\\1", value) + '"'


def _as_meant(directive: str) -> str:
    """`--name=any text` is one option. Several options in one, and a value in quotes, stay as they are."""
    name, equals, value = directive.partition("=")
    is_written_for_sbatch = re.fullmatch(r"""("[^"]*"|'[^']*'|[^\s"'#]*)( +--?[a-zA-Z].*)?""", value)
    return directive if " " in name or is_written_for_sbatch else name + equals + _quoted(value)


def _signal_seconds(job: JobSpec, options: Options) -> int:
    """How long before its time limit the job gets SIGTERM. At least half of the limit is left for its work."""
    return min(job.grace_seconds(options.stop_timeout), job.seconds // 2, _MAX_SIGNAL_SECONDS)


def warnings(job: JobSpec, options: Options) -> Iterator[str]:
    if (actual := _signal_seconds(job, options)) < (needed := job.grace_seconds(options.stop_timeout)):
        yield (
            f"the job is told to stop {actual} s before its time limit, but may need {needed} s to stop."
            f" {'Lower' if actual == _MAX_SIGNAL_SECONDS else 'Raise --time-limit, or lower'} {STOP_TIMEOUT}."
        )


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

"""Why a GRPO job with TRL 1.20 and vLLM 0.24 cannot work."""

from collections.abc import Iterator
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from rlboot.specs.findings import NOT_CHECKED, Finding, nearest, problem, warning
from rltrain.trl import memory
from rltrain.trl.run import TrlRun

_SUPPORTED_VERSION = "1.20."  # the versions whose source the rules come from
_CAUSE = "batch-arithmetic"


def apply(job: TrlRun) -> list[Finding]:
    found = [replace(finding, check=name) for name, rule in RULES.items() for finding in rule(job)]
    if (version := metadata.version("trl")).startswith(_SUPPORTED_VERSION):
        return found
    doubt = warning(f"The rules are those of TRL {_SUPPORTED_VERSION}x. This is {version}, so they only warn.")
    return [doubt, *map(Finding.waived, found)]


def _batches(job: TrlRun) -> Iterator[Finding]:
    flags, ranks = job.flags, job.ranks
    each, group = flags.count("per_device_train_batch_size", 8), flags.count("num_generations", 8)
    across, whole = f"--per_device_train_batch_size {each} x {ranks} ranks", flags.count("generation_batch_size")
    if group < 2:
        yield problem(f"--num_generations is {group}, which leaves nothing to compare.", "Set it to 2 or more.", _CAUSE)
    elif whole and flags.count("steps_per_generation"):
        yield problem("--generation_batch_size and --steps_per_generation are both set.", "Remove one.", _CAUSE)
    elif whole and (whole % (each * ranks) or whole % group):
        fix = nearest(
            "--generation_batch_size",
            whole,
            lambda n: n % (each * ranks) == n % group == 0,
            whole + each * ranks * group,
        )
        yield problem(
            f"--generation_batch_size {whole} is not a multiple of both {across} and --num_generations {group}.",
            fix,
            _CAUSE,
        )
    elif not whole:
        key = "steps_per_generation" if flags.count("steps_per_generation") else "gradient_accumulation_steps"
        if (completions := each * ranks * (steps := flags.count(key, 1))) % group:
            message = (
                f"{across} x --{key} {steps} is {completions} completions, not a multiple of --num_generations {group}."
            )
            yield problem(
                message, nearest(f"--{key}", steps, lambda n: each * ranks * n % group == 0, steps + group), _CAUSE
            )
    key, group = "per_device_eval_batch_size", flags.count("num_generations_eval") or group
    if flags.text("eval_strategy", "no") != "no" and group and (each := flags.count(key, 8)) * ranks % group:
        message = f"--{key} {each} x {ranks} ranks is not a multiple of the {group} generations for each prompt."
        yield problem(message, nearest(f"--{key}", each, lambda n: n * ranks % group == 0, each + group), _CAUSE)


def _sampling(job: TrlRun) -> Iterator[Finding]:
    flags, way_out = job.flags, "--vllm_importance_sampling_correction false"
    if not (flags.switch("use_vllm") and flags.switch("vllm_importance_sampling_correction", default=True)):
        return
    if flags.number("top_p", 1) < 1 or flags.number("min_p", 0) > 0:
        message = "--top_p or --min_p narrows the sampling, which biases vLLM's importance correction."
        yield problem(message, f"Set --top_k above 0 for it to run, or {way_out}.", is_certain=not flags.count("top_k"))
    if flags.number("repetition_penalty", 1) != 1 or flags.text("vllm_structured_outputs_regex"):
        yield problem(
            "The importance correction cannot follow a repetition penalty or structured outputs.", f"Set {way_out}."
        )


def _server(job: TrlRun) -> Iterator[Finding]:
    flags, url, key = job.flags, job.env.get("RLBOOT_VLLM_URL"), "vllm_tensor_parallel_size"
    mode = flags.text("vllm_mode", "colocate") if flags.switch("use_vllm") else None
    model, served = flags.text("model_name_or_path").rstrip("/"), job.env.get("RLBOOT_VLLM_MODEL", "").rstrip("/")
    given = (
        flags.text("vllm_server_base_url")
        or f"http://{flags.text('vllm_server_host', '0.0.0.0')}:{flags.text('vllm_server_port', '8000')}"
    )
    if job.ranks_here > (gpus := int(job.env.get("PET_NPROC_PER_NODE", job.ranks_here))):
        message = f"torchrun is told to start {job.ranks_here} ranks on a node where the trainer has {gpus} GPUs."
        yield problem(message, "Remove --nproc_per_node and --nnodes: rlboot gives them.")
    if url and mode != "server":
        yield problem("The flags do not use the server, whose GPUs would do nothing.", "Set RLBOOT_SERVER_GPUS=0.")
    elif url and given.rstrip("/") != url:
        is_certain = "RLBOOT_CHECK" not in job.env and "127.0.0.1" not in url and "0.0.0.0" in given
        yield problem(
            f"The trainer would call {given}, and rlboot's server is at {url}.",
            "Remove those flags.",
            is_certain=is_certain,
        )
    elif url and model != served:
        chosen = job.env.get("MODEL", "").rstrip("/")  # otherwise rlboot could only guess which model to serve
        yield problem(
            f"The trainer loads {model}, but the server was started with {served}.",
            "Set MODEL on the job to the trainer's model.",
            is_certain=not (chosen and served.endswith(chosen)) and not served.endswith(f"/{model}"),
        )
    elif mode == "colocate" and job.ranks % (size := flags.count(key, 1)):
        fix = nearest(f"--{key}", size, lambda n: job.ranks % n == 0, job.ranks)
        yield problem(f"--{key} {size} does not divide the {job.ranks} ranks.", fix, _CAUSE)


def _model(job: TrlRun) -> Iterator[Finding]:
    flags, model = job.flags, job.flags.text("model_name_or_path")
    if model.startswith(("/", ".")) and not Path(model).exists():
        absent = problem(f"--model_name_or_path {model} is not on this node.", "Put it on every node.", "missing-file")
        yield (
            Finding(NOT_CHECKED, f"{model} is not in the image.", "If the platform mounts it, pass -v to check it.")
            if "RLBOOT_CHECK" in job.env
            else absent
        )
    for key in ("sync_ref_model", "use_peft") if memory.zero_options(flags).get("stage") == 3 else ():
        if flags.switch(key):
            yield warning(
                f"With ZeRO-3 and --{key}, TRL gathers a whole model on each GPU.",
                "If that runs out of memory, use FSDP.",
            )


RULES = {"batches": _batches, "sampling": _sampling, "server": _server, "model": _model, "memory": memory.findings}

"""TRL, under torchrun."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType

from rlboot.specs import folders, trl_checkpoints
from rlboot.specs.metrics import Logged
from rlboot.specs.settings import Settings
from rlboot.system.scripts import calls_in, script_text, split_env
from rlboot.trainers.base import Recipe, Trainer, text_of
from rlboot.util.lines import lines_with

DEFAULT_MODEL = "Qwen/Qwen2.5-0.5B-Instruct"
_TRAINS = re.compile(r"trl-grpo\.sh|trl\.scripts\.grpo|(rltrain\.trl|trl_launch)\.grpo|GRPOTrainer")
_CALLS_A_SERVER = re.compile(r"trl-grpo\.sh|trl\.scripts\.grpo|RLBOOT_VLLM_URL")
_KEEPS_ITS_SERVER = re.compile(
    r"trl\.scripts\.grpo|RLBOOT_VLLM_URL|--vllm[_-](mode[ =]+server|server|group)|--deepspeed|--fsdp|--sync[_-]ref"
)
_LORA = re.compile(r"--use[_-]peft\b(?![ =]+(false|no|0)\b)", re.IGNORECASE)
_ZERO_STAGES = {"none": 0, "zero2": 2}  # FSDP needs about as much as the third
_DOES_WITHOUT = re.compile(r"--use[_-]vllm[ =]+(false|no|0)\b|--vllm[_-]mode[ =]+colocate", re.IGNORECASE)
_NAMED_MODEL = re.compile(r"--model[_-]name[_-]or[_-]path[ =]+[\"']?([^\s$\"'\\]+)")
# Python, with a file or with a module that does not start processes itself.
_ONE_RANK = re.compile(
    r"\S*python[\d.]*( -[a-bd-ln-zA-Z]+)* (-m (?!rlboot|torch\.distributed|accelerate|deepspeed)|[^-].*?\.py( |$))"
)
_CONFIG = re.compile(r"--config[ =]+[\"']?([^\s\"']+)")
_MODEL_IN_CONFIG = re.compile(r"^model_name_or_path: *[\"']?([^\s\"']+)", re.MULTILINE)
_VALUE = r"': '?(-?[0-9]+(?:\.[0-9]*)?(?:e[-+]?[0-9]+)?)"
_PAIR = re.compile(r"'([^']+)': '?([^',}]+)")
_METRICS = {"step": "step", "reward": "reward", "entropy": "entropy", "grad-norm": "grad_norm"}
_PROGRESS = re.compile(r"\| ([0-9]{1,12})/[0-9]+ \[")
_DIFFERENCE, _LARGEST_DIFFERENCE = "sampling/sampling_logp_difference/mean", 0.1
_CHECKS = {
    "batches": "Refuses a generation or evaluation batch that is not a multiple of `num_generations`.",
    "sampling": "Refuses sampling that vLLM's importance correction cannot follow.",
    "server": "Refuses flags that would leave the server idle or take its GPUs, and a model that it does not have.",
    "model": "Refuses a local model that a node lacks. Warns of ZeRO-3 with PEFT or with `sync_ref_model`.",
    "memory": "Refuses an engine, a server or a trainer that [cannot fit](memory.md), and warns if it may not.",
    "defaults": "Fits the recipe to the GPUs.",
    "notice": "Saves at the step's end when the job is stopped.",
    "server-address": "Refuses to start the server on a public address.",
    "export": "Refuses a model folder that cannot be written, and fails a job that leaves no model there.",
    "launcher": "All but `server-address`. The trainer then gets exactly the flags that it was given.",
}


class Trl(Trainer):
    runtime = "torchrun"
    metrics = MappingProxyType({name: f"'{key}{_VALUE}" for name, key in _METRICS.items()})
    checks = MappingProxyType(_CHECKS)
    takes_flags = can_use_a_server = True
    at_a_step = (b"'reward_std': ",)
    at_a_crash = (b"childfailederror",)

    def __init__(self) -> None:
        self._bar = self._step = 0

    def is_started_by(self, command: Sequence[str]) -> bool:
        return "--help" not in command and bool(_TRAINS.search(text_of(command)))

    def on_each_node(self, command: Sequence[str]) -> list[str]:
        """A script in Python is one rank's program. Any other command starts torchrun itself, if it wants to."""
        words = " ".join(split_env(command)[1])
        return ["torchrun", "--no-python", *command] if _ONE_RANK.match(words) else list(command)

    def served_model(self, command: Sequence[str], env: Mapping[str, str], settings: Settings) -> str | None:
        text = text_of(command)
        would_call = _CALLS_A_SERVER.search(text) and not _DOES_WITHOUT.search(text)
        if not (would_call if settings.server_gpus is None else settings.server_gpus):
            return None
        baked = [path for path in env.get("RLBAKE_MODELS", "").split(":") if path]
        if named := _NAMED_MODEL.findall(text) or _MODEL_IN_CONFIG.findall(
            "".join(map(script_text, _CONFIG.findall(text)))
        ):
            return str(named[-1])
        assigned = [call.env["MODEL"] for call in calls_in(command) if "$" not in call.env.get("MODEL", "$")]
        if given := next(reversed(assigned), None) or env.get("MODEL") or env.get("SM_CHANNEL_MODEL"):
            return next((path for path in baked if path.split("/", 2)[2] == given), given)
        return baked[0] if len(baked) == 1 else DEFAULT_MODEL if "trl-grpo.sh" in text and not baked else None

    def recipe_in(self, command: Sequence[str], env: Mapping[str, str]) -> Recipe | None:
        """None, too, where the command leaves open how it shards or where it resumes from. It then keeps its server."""
        text, is_fitted = text_of(command), Settings.read(env).skip.isdisjoint({"defaults", "launcher"})
        if "trl-grpo.sh" not in text or _KEEPS_ITS_SERVER.search(text) or not is_fitted:
            return None

        def given(name: str, default: object = "") -> str:
            return str(next(reversed(re.findall(rf"""{name}[ =]+["']?([^\s"']+)""", text)), default))

        folder = given("--output[_-]dir", given("CHECKPOINTS(?==)", env.get("CHECKPOINTS") or folders.CHECKPOINTS))
        resumed, sharding = given("--resume[_-]from[_-]checkpoint"), given("SHARDING(?==)", env.get("SHARDING", ""))
        if "$" in folder + resumed + sharding:
            return None
        saved, has_lora = trl_checkpoints.saved_by(Path(folder), resumed), bool(_LORA.search(text))
        stage = _ZERO_STAGES.get(sharding.lower(), 2 if has_lora else 3)
        has_reference = not has_lora and bool(given("--beta", "0").strip("0."))
        return Recipe(stage, has_lora, has_reference, saved.ranks if saved else None)

    def rehearsal_env(self, env: Mapping[str, str]) -> dict[str, str]:
        return {"TORCHDYNAMO_DISABLE": "1", "WANDB_MODE": "disabled"}

    def smoke_command(self, gpus: int, *, is_simulated: bool) -> list[str]:
        if not gpus:
            return ["trl-grpo.sh", "--save_strategy=no"]
        task = ["--reward_funcs=rltrain.trl.rewards.digits", "--max_completion_length=8", "--learning_rate=1e-3"]
        sizes = ["--per_device_train_batch_size=32", "--gradient_accumulation_steps=1", "--max_steps=2"]
        return ["trl-grpo.sh", *task, *sizes]

    def hidden_fault_in(self, output: bytes, *, on_gpus: bool = True) -> str | None:
        if re.search(rb"'grad_norm': '?(nan|inf)", output):
            return "a gradient was not finite"
        # An engine that gets no new weights goes on with the old ones, and generates just as well.
        for _start, line in lines_with("'reward': ", output) if on_gpus else ():
            if not (difference := _number(line, _DIFFERENCE)) <= _LARGEST_DIFFERENCE:
                return f"the engine does not have the trainer's weights: their log probs differ by {difference:.2f}"
        return None

    def logged_in(self, output: bytes) -> list[Logged]:
        """TRL's own lines have no step's number, so that comes from its progress bar, or else by counting."""
        steps = []
        for _start, line in sorted({*lines_with("| ", output), *lines_with("'reward': ", output)}):
            if bar := _PROGRESS.search(line):
                self._bar = int(bar[1])
            if "'reward': " in line and "'epoch': " in line:
                named = _number(line, "step")
                self._step = int(named) if math.isfinite(named) else max(self._bar, self._step + 1)
                steps.append(Logged.of(self._step, dict(_PAIR.findall(line))))
        return steps

    def speaks_in(self, output: bytes) -> bool:
        return b"'reward': " in output


def _number(line: str, key: str) -> float:
    return float(found[1]) if (found := re.search(f"'{key}{_VALUE}", line)) else math.nan

"""verl, on Ray."""

import math
import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from types import MappingProxyType

from rlboot.specs.metrics import Logged
from rlboot.system.scripts import Call, calls_in, script_in
from rlboot.trainers.base import Trainer, text_of
from rlboot.util.lines import lines_with, plain

_RECIPES = ("grpo.sh", "ppo.sh")
_MODULE = "verl.trainer.main_ppo"
_SFT = re.compile(r"verl[./]trainer[./]sft_trainer\b")
_NEEDS_RAY = re.compile(
    r"main_ppo|\b(grpo|ppo)\.sh|sft_trainer_ray|-m +\S+\.main(_\w+)?\b"
    r"|\bray (job|start)\b|\b(import|from) ray\b"
)
_REWARD_KEY = "critic/score/mean:"
_METRICS = {
    "step": "training/global_step",
    "reward": "critic/score/mean",
    "entropy": "actor/entropy",
    "grad-norm": "actor/grad_norm",
    "response-length": "response_length/mean",
    "seconds-per-step": "timing_s/step",
}
_CHECKS = {
    "keys": "Refuses keys that verl has dropped or renamed. Warns of those that it accepts and ignores.",
    "names": "Refuses a name that verl does not have, such as an advantage estimator, a loss or an agent loop.",
    "packages": "Refuses a back end, logger, kernel or weight sync whose package the image lacks.",
    "cluster": "Refuses more nodes or GPUs than the cluster has, a job that leaves a node idle, and too few Ray CPUs.",
    "parallel": "Refuses sequence, FSDP and Megatron sizes that do not divide the GPUs, heads, layers or experts.",
    "batches": "Refuses train, mini and micro batches that do not divide. Warns of a small token budget.",
    "rollout": "Refuses an engine that the image lacks, replicas that do not divide, and too long a context.",
    "asynchronous": "Refuses what the `separate_async`, one-step-off and fully asynchronous trainers assert against.",
    "model": "Refuses a model that a node lacks.",
    "memory": "Refuses an engine or a trainer that [cannot fit](memory.md), and warns if it may not.",
    "data": "Refuses missing files and columns, too few rows, and data that cannot earn a reward.",
    "files": "Refuses a missing file of tools, agent loops or classes.",
    "reward": "Refuses a reward function that is missing or broken. `check` [imports and calls it](rewards.md).",
    "logger": "Refuses wandb with no key.",
    "imports": "Under `check`, refuses a verl of your own that cannot be imported.",
    "shrink": "Makes a rehearsal's sizes and model small.",
    "defaults": "Fills in the cluster's shape, and where and when to save. Fits a recipe to the GPUs.",
    "resume": "Finds the last complete checkpoint, and copies each node its shards. Reshards it for other GPUs.",
    "notice": "Saves the last finished step when the job is stopped.",
    "keeper": "Reports each save, and prunes checkpoints on every node. Refuses a folder that cannot be written.",
    "export": "Writes one Hugging Face model after a success. Refuses a model folder that cannot be written.",
    "launcher": "All of these. The trainer then starts exactly as it was called.",
}
_STEP = re.compile(r"(?:^|[\s)])step:([0-9]{1,12}) - (.*)")
_NUMBER = re.compile(r"(?:np\.[a-z]+[0-9]+\()?(-?[0-9]+(?:\.[0-9]*)?(?:e[-+]?[0-9]+)?)")
# Step lines come on stdout. The controller's log lines come on stderr, as its progress bar will.
_VOICE = (_REWARD_KEY.encode(), b"Training Progress", b" train/loss:")
_CONTROLLERS_LOG = re.compile(rb"\(TaskRunner\w* pid=[^)]{1,80}\)\S{0,8} (?:INFO|WARNING):")
_REWARD_ACTOR = "ray::RewardLoopWorker"
# verl calls a reward function from its reward manager, by way of one wrapper for the user's own.
_REWARD_CALLER = re.compile(r"_call_with_kwargs|reward_manager/|reward_score/")
# The fully asynchronous trainer reserves the most: 10 each to train and to generate, 2 for its queue, and 1 to run.
_CPUS_BESIDE_WORKERS = 23
CPUS_PER_GPU = 3
# It replays no CUDA graph, and runs no kernel of SGLang's that would pass tokens from one batch to the next.
_ON_A_SIMULATOR = (
    "actor_rollout_ref.rollout.enforce_eager=True",
    "++actor_rollout_ref.rollout.engine_kwargs.sglang={disable_overlap_schedule:true,disable_piecewise_cuda_graph:true}",
)
# On GPUs, verl and the engines ask for the device as they are imported. These do not.
_SAFE_TO_PRELOAD = (
    "ray._private.workers.default_worker",
    "ray._common.pydantic_compat",
    "torch._dynamo",
    "torch._inductor.lowering",
    "torch.distributed.checkpoint.state_dict",
    "torch.distributed.fsdp",
    "torch.distributed.tensor",
    "torchdata.stateful_dataloader",
    "tensordict",
    "datasets",
    "transformers.modeling_utils",
    "transformers.processing_utils",
    "peft",
    "hydra",
)
_OF_A_REHEARSAL = ("verl.trainer.ppo.v1", "verl.trainer.constants_ppo", "rltrain.verl.cpu.rollout")
_LEAST_AGREEMENT = 0.8  # the same weights give nearly 1, and others about 0


class Verl(Trainer):
    status_line = re.compile(rb"pending: ([0-9]+, running: [0-9]+, finished: [0-9]+, failure: [0-9]+)")
    metrics = MappingProxyType({name: rf" {key}:{_NUMBER.pattern}" for name, key in _METRICS.items()})
    checks = MappingProxyType(_CHECKS)
    swallowing = "in generation or reward, and dropped those prompts. Search its output for `Error in _run_prompt`"
    at_a_step = (b"critic/score/mean",)
    at_the_end = (b"final validation metrics",)
    at_a_crash = (b"error executing job with overrides", b"hydra_full_error=")

    def is_started_by(self, command: Sequence[str]) -> bool:
        calls = calls_in(command)
        return not _only_prints(command) and any(_starts_the_trainer(call) or _starts_sft(call) for call in calls)

    def runtime_for(self, command: Sequence[str]) -> str:
        """verl's SFT trainer runs under torchrun. A script that may also need Ray keeps it."""
        text = text_of(command)
        if not _SFT.search(text) or _NEEDS_RAY.search(text):
            return self.runtime
        # RL's settings alone prove nothing: they may be in a file that several jobs source.
        others = (call for call in calls_in(command) if not _starts_sft(call))
        has_its_own_main = "actor_rollout_ref" in text and any(
            call.program.startswith(("python", "$")) for call in others
        )
        return self.runtime if has_its_own_main else "torchrun"

    def cpus_needed(self, gpus: int) -> int:
        return CPUS_PER_GPU * gpus + _CPUS_BESIDE_WORKERS if gpus else 1

    def rehearsal_env(self, env: Mapping[str, str]) -> dict[str, str]:
        modules = ["rltrain.verl.cpu.register", env.get("VERL_USE_EXTERNAL_MODULES")]
        return {
            "VERL_USE_EXTERNAL_MODULES": ",".join(filter(None, modules)),
            "VERL_PLATFORM": "cpu",
            "VERL_DISABLE_FLASH_ATTN_CE": "1",  # that loss is a GPU kernel
            "TORCHDYNAMO_DISABLE": "1",  # compiling would take longer than the whole rehearsal
            "MALLOC_MMAP_THRESHOLD_": str(1 << 20),  # or glibc keeps the memory of freed tensors
            "TQ_NUM_THREADS": "1",
            "VLLM_LOGGING_LEVEL": "WARN",  # as verl gives its workers, which could otherwise not be forked
            "WANDB_MODE": "disabled",
        }

    def preloads(self, *, is_rehearsal: bool) -> Sequence[str]:
        return (*_OF_A_REHEARSAL * is_rehearsal, *_SAFE_TO_PRELOAD)

    def smoke_command(self, gpus: int, *, is_simulated: bool) -> list[str]:
        recipe = ["grpo.sh", "trainer.resume_mode=disable", "trainer.test_freq=-1"]
        if not gpus:
            return [*recipe, "trainer.save_freq=-1"]
        return [
            *recipe,
            "actor_rollout_ref.actor.optim.lr=1e-3",
            "reward.custom_reward_function.path=pkg://rltrain.tiny.reward",
            f"data.train_batch_size={2 * gpus}",
            f"actor_rollout_ref.actor.ppo_mini_batch_size={2 * gpus}",
            "actor_rollout_ref.rollout.n=8",
            "data.max_response_length=8",
            "trainer.total_training_steps=2",
            "trainer.val_before_train=False",
            # verl starts eight of each, and every one imports torch.
            "++actor_rollout_ref.rollout.agent.num_workers=1",
            "++reward.num_workers=1",
            "++transfer_queue.backend.SimpleStorage.num_data_storage_units=1",
            "++data.dataloader_num_workers=0",
            *_ON_A_SIMULATOR * is_simulated,
        ]

    def hidden_fault_in(self, output: bytes, *, on_gpus: bool = True) -> str | None:
        if errors := self.swallowed_errors_in(output):
            return f"verl caught {errors} errors in generation or reward, and dropped those prompts"
        text = plain(output).decode(errors="replace")
        if not all(math.isfinite(_number(after)) for after in text.split(" actor/grad_norm:")[1:]):
            return "a gradient was not finite, so verl skipped its update"
        # An engine starts with random weights, and generates just as well if the trainer's never arrive.
        for agreement in map(_number, text.split(" training/rollout_actor_probs_pearson_corr:")[1:] or [""]):
            if not agreement >= _LEAST_AGREEMENT:
                return (
                    f"the engine does not have the trainer's weights: their probabilities correlate by {agreement:.2f}"
                )
        return None

    def logged_in(self, output: bytes) -> list[Logged]:
        found = []
        for line in filter(None, (_STEP.search(line) for _start, line in lines_with("step:", output))):
            pairs = (pair.partition(":") for pair in line[2].split(" - "))
            if values := {name: _number(text) for name, colon, text in pairs if colon and "/" in name}:
                found.append(Logged.of(int(line[1]), values))
        return found

    def speaks_in(self, output: bytes) -> bool:
        return any(phrase in output for phrase in _VOICE) or bool(_CONTROLLERS_LOG.search(output))

    def swallowed_errors_in(self, output: bytes) -> int:
        return output.count(b":Error in _run_prompt")

    def blocked_reward_in(self, stacks: str) -> str | None:
        for process in stacks.split("\n=== "):
            if process.startswith(_REWARD_ACTOR):
                frames = [line.strip() for line in process.splitlines()]
                for above, frame in pairwise(frames):  # innermost first
                    if _REWARD_CALLER.search(frame):
                        return frame if above.startswith("Thread") else above
        return None


def _starts_the_trainer(call: Call) -> bool:
    script = script_in(call.words) or ""
    is_the_module = call.program.startswith("python") and f"-m {_MODULE} " in f"{' '.join(call.words[:5])} "
    is_the_file = script.endswith("verl/trainer/main_ppo.py")
    return (is_the_module or is_the_file or Path(script).name in _RECIPES) and not _only_prints(call.words)


def _starts_sft(call: Call) -> bool:
    is_torchrun = call.program == "torchrun" or "torch.distributed.run" in call.words[:4]
    return is_torchrun and any(map(_SFT.search, call.words)) and not _only_prints(call.words)


def _only_prints(words: Sequence[str]) -> bool:
    return any(word in ("--cfg", "--help") or word.startswith("--cfg=") for word in words)


def _number(text: str) -> float:
    """The one that the text starts with, or NaN."""
    return float(number[1]) if (number := _NUMBER.match(text)) else math.nan

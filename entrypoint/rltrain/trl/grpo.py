"""One rank of trl-grpo.sh. It takes the flags of TRL's own script, and also resumes, and exports the model."""

import importlib
import os
import sys
from pathlib import Path
from typing import Any

import datasets
import torch
import transformers
import trl
import trl.rewards
from trl.scripts.grpo import make_parser

from rlboot.specs.events import Checked, emit
from rlboot.specs.metrics import Sample, is_sampled
from rlboot.specs.settings import Settings
from rlboot.specs.verdict import Outcome
from rlboot.util.console import say_now
from rltrain.optional import warn_on_error
from rltrain.trl import checkpoints


class _Report(transformers.TrainerCallback):
    """Number the console's lines, and sample the best and the worst answer to one prompt."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer

    def on_log(self, args: Any, state: Any, _control: Any, logs: Any = None, **_unused: object) -> None:
        step = logs["step"] = state.global_step
        if "reward" in logs and state.is_world_process_zero and is_sampled(step, state.max_steps):
            with warn_on_error("sample this step's answers"):
                last, weights = self._trainer._logs, self._trainer.reward_weights
                rewards = torch.tensor([[*each] for each in last["rewards"].values()]).T
                scores = (rewards * weights).nansum(1)[: args.num_generations]
                for n in dict.fromkeys([int(scores.argmax()), int(scores.argmin())]):
                    emit(Sample.of(step, _text(last["prompt"][n]), _text(last["completion"][n]), scores[n]))


def _text(said: Any) -> str:
    return said if isinstance(said, str) else "\n".join(str(message.get("content", "")) for message in said)


def _reward(name: str) -> Any:
    if name == "get_soft_overlong_punishment":  # with the sizes that TRL's script gives it
        return trl.rewards.get_soft_overlong_punishment(max_completion_len=1280, soft_punish_cache=256)
    module, _, function = name.rpartition(".")
    return getattr(importlib.import_module(module) if module else trl.rewards, function)


def _rows(script: Any, split: str) -> Any:
    """From a folder in verl's format, as `rlbake build --dataset` bakes it; or any data set that TRL takes."""
    if not (file := Path(script.dataset_name, f"{split}.parquet")).exists():
        return datasets.load_dataset(
            script.dataset_name, name=script.dataset_config, split=split, streaming=script.dataset_streaming
        )
    rows = datasets.Dataset.from_parquet(str(file))
    if "solution" in rows.column_names or "reward_model" not in rows.column_names:
        return rows
    return rows.add_column("solution", [str(each["ground_truth"]) for each in rows["reward_model"]])


def _export(trainer: Any, folder: Path) -> None:
    if trainer.is_fsdp_enabled:
        trainer.accelerator.state.fsdp_plugin.set_state_dict_type("FULL_STATE_DICT")
    trainer.save_model(str(folder))
    if trainer.is_world_process_zero():
        for file in folder.glob("*.safetensors"):
            file.chmod(0o644)  # safetensors writes for the owner alone


def _train() -> None:
    script, training, model, _mixture = make_parser().parse_args_and_config(fail_with_unknown_args=False)
    if training.use_cpu:  # transformers resumes onto "cpu:0", which torch has no loader for
        torch.serialization.register_package(
            11, lambda _: None, lambda storage, place: storage if place == "cpu:0" else None
        )
    checkpoints.warn_if_a_node_takes_them_along(training)
    resumed = training.resume_from_checkpoint or checkpoints.last_complete(training)
    loading = {"revision": model.model_revision, "attn_implementation": model.attn_implementation, "dtype": model.dtype}
    training.model_init_kwargs = {
        **loading,
        "trust_remote_code": training.trust_remote_code,
        **(training.model_init_kwargs or {}),
    }
    trainer = trl.GRPOTrainer(
        model=model.model_name_or_path,
        reward_funcs=[*filter(None, [script.reward_model_name_or_path]), *map(_reward, script.reward_funcs or [])],
        args=training,
        train_dataset=_rows(script, script.dataset_train_split),
        eval_dataset=_rows(script, script.dataset_test_split) if training.eval_strategy != "no" else None,
        quantization_config=trl.get_quantization_config(model),
        peft_config=trl.get_peft_config(model),
        callbacks=[checkpoints.MarkComplete(training)],
    )
    trainer.callback_handler.callbacks.insert(0, _Report(trainer))  # before the one that prints
    trainer.train(resume_from_checkpoint=resumed)
    _export(trainer, Settings.read(os.environ).model_dir)
    trainer.accelerator.wait_for_everyone()


def main() -> None:
    try:
        _train()
    except checkpoints.CannotResumeError as error:
        emit(Checked((error.finding,)))
        say_now(str(error.finding))
        sys.exit(Outcome.REFUSED.exit_code)


if __name__ == "__main__":
    main()

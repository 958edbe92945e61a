"""The config keys that several modules use, and the keys that verl has renamed."""

ACTOR, REF, ROLLOUT, MODEL = (f"actor_rollout_ref.{part}" for part in ("actor", "ref", "rollout", "model"))
REWARD = "reward.custom_reward_function"
BATCH, MINI_BATCH = "data.train_batch_size", f"{ACTOR}.ppo_mini_batch_size"
CHECKPOINT_DIR_KEY = "trainer.default_local_dir"

# An old key or section, and its current name. The first match applies.
_RENAMED = {
    f"{ACTOR}.checkpoint.contents": f"{ACTOR}.checkpoint.save_contents",
    f"{ROLLOUT}.multi_turn.max_turns": f"{ROLLOUT}.multi_turn.max_assistant_turns",
    f"{ROLLOUT}.update_weights_bucket_megabytes": f"{ROLLOUT}.checkpoint_engine.update_weights_bucket_megabytes",
    "critic.checkpoint.contents": "critic.checkpoint.save_contents",
    "critic.model.fsdp_config": "critic.fsdp",
    "custom_reward_function": "reward.custom_reward_function",
    "ray_init": "ray_kwargs.ray_init",
    "reward_model.model.path": "reward.reward_model.model_path",
    "reward_model.num_workers": "reward.num_workers",
    "reward_model.reward_kwargs": "reward.reward_kwargs",
    "reward_model.reward_manager": "reward.reward_manager.name",
    "reward_model.sandbox_fusion": "reward.sandbox_fusion",
    "reward_model": "reward.reward_model",
    "sandbox_fusion": "reward.sandbox_fusion",
    "trainer.profile_steps": "global_profiler.steps",
    "trainer.val_generations_to_log_to_wandb": "trainer.log_val_generations",
}


def current_key(key: str) -> str | None:
    return next((new + key[len(old) :] for old, new in _RENAMED.items() if f"{key}.".startswith(f"{old}.")), None)

# shellcheck shell=bash disable=SC2154
# What a rehearsal changes in a verl recipe: the device, the rollout engine and the sizes.

settings+=(
    trainer.device=cpu
    actor_rollout_ref.rollout.name=cpu
    ++actor_rollout_ref.model.override_config.attn_implementation=sdpa
    ++critic.model.override_config.attn_implementation=sdpa

    # verl starts eight of each, and every one imports torch.
    actor_rollout_ref.rollout.agent.num_workers=1
    reward.num_workers=1
    transfer_queue.backend.SimpleStorage.num_data_storage_units=1
    data.dataloader_num_workers=0

    data.max_response_length=32
    data.val_max_samples=4
    actor_rollout_ref.actor.ppo_max_token_len_per_gpu=1024
    trainer.total_training_steps=2
    trainer.val_before_train=False
    trainer.logger="[console]"
)

if [[ -z $DATA ]]; then
    settings+=(reward.custom_reward_function.path=pkg://rltrain.tiny.reward)
fi

if learning_the_tiny_task; then
    settings+=(
        data.max_response_length=8
        data.seed=1
        actor_rollout_ref.actor.optim.lr=1e-2
        trainer.total_training_steps=12
        trainer.test_freq=12
    )
fi

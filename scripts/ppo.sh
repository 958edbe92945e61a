#!/usr/bin/env bash
# PPO with verl, sized to the cluster. It reads MODEL, DATA, CRITIC, CHECKPOINTS and BACKEND.
# Arguments go to verl, and win over the settings here. `--cfg job` prints them all.
#
# Example:
#   MODEL=Qwen/Qwen2.5-0.5B-Instruct DATA=/data/gsm8k ppo.sh trainer.total_epochs=2
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/lib/help.sh"
source "$(dirname "${BASH_SOURCE[0]}")/lib/verl.sh" "$@"

CRITIC=${CRITIC:-$model}
critic=$(baked CRITIC "${RLBAKE_MODELS:-}" critic.model.path)
require_model "${critic%/}" critic.model.path

train_with_the_backend critic
settings+=(
    algorithm.adv_estimator=gae
    critic.model.path="$(quoted "${critic%/}")"
    critic.optim.lr=1e-5
    +critic.ppo_infer_max_token_len_per_gpu=8192 # the trainer takes the budget for training from this key too
    trainer.max_critic_ckpt_to_keep=2
)

if learning_the_tiny_task; then
    settings+=(critic.optim.lr=1e-3)
    batch 64
elif rehearsing; then
    batch 4
fi

train

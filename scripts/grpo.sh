#!/usr/bin/env bash
# GRPO with verl, sized to the cluster. It reads MODEL, DATA, CHECKPOINTS and BACKEND.
# Arguments go to verl, and win over the settings here. `--cfg job` prints them all.
#
# Example:
#   MODEL=Qwen/Qwen2.5-0.5B-Instruct DATA=/data/gsm8k grpo.sh trainer.total_epochs=2
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/lib/help.sh"
source "$(dirname "${BASH_SOURCE[0]}")/lib/verl.sh" "$@"

settings+=(
    algorithm.adv_estimator=grpo
    actor_rollout_ref.rollout.n=5
    actor_rollout_ref.actor.use_kl_loss=True
    actor_rollout_ref.actor.kl_loss_coef=0.001
)

if learning_the_tiny_task; then
    settings+=(actor_rollout_ref.rollout.n=8)
    batch 8
elif rehearsing; then
    settings+=(actor_rollout_ref.rollout.n=2)
    batch 4
fi

train

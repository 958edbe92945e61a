# shellcheck shell=bash
# What grpo.sh and ppo.sh share. Of two settings for one key, the later wins, so the user's come last.

nodes=${RLBOOT_GPU_NODES:?is not set. Run recipes under rlboot, the entrypoint of the image.}
gpus_per_node=${RLBOOT_GPUS_PER_NODE:?is not set. Run recipes under rlboot, the entrypoint of the image.}
gpus=$((nodes * gpus_per_node))
engine=${RLBOOT_ENGINE:-vllm}
overrides=("$@")
model_key=actor_rollout_ref.model.path data_key=data.train_files
is_overridden() { [[ " ${overrides[*]}" == *[\ +]"$1"=* ]]; }
source "$(dirname "${BASH_SOURCE[0]}")/inputs.sh"

# quoted TEXT: TEXT as one Hydra value. Python starts only for the rare text that needs escaping.
quoted() {
    [[ $1 == *[\\\'\$]* ]] || { printf "'%s'" "$1" && return; }
    python3 -c 'import sys; from rltrain.verl.config import literal; print(literal(sys.argv[1]))' "$1"
}

# batch PROMPTS [UPDATES]: each step makes UPDATES updates of PROMPTS, rounded up to divide among the GPUs.
batch() {
    local prompts=$((($1 + gpus - 1) / gpus * gpus))
    settings+=(actor_rollout_ref.actor.ppo_mini_batch_size="$prompts" data.train_batch_size=$((prompts * ${2:-1})))
}

# parquet_in FOLDER SPLIT: SPLIT.parquet. Where each split has a channel of its own, the folder's only parquet file.
parquet_in() {
    local files=("$1"/*.parquet)
    if [[ -n $test_channel && ${#files[@]} == 1 && -f ${files[0]} ]]; then
        printf %s "${files[0]}"
    else
        printf %s "$1/$2.parquet"
    fi
}

# setting KEY: the value that KEY ends up with.
setting() { printf '%s\n' "${settings[@]}" "${overrides[@]}" | sed -nE "s/^\+*$1=//p" | tail -n 1; }

require_model() {
    [[ $1 != [/.]* ]] || require "$1/config.json" "$2" "Name a Hugging Face id, or a model's folder that every node has."
}

train() {
    local fix="Bake data in with --dataset, or set DATA to a folder that prepare-gsm8k.py wrote, on every node." prompt response
    require "$train_file" data.train_files "$fix"
    require "$test_file" data.val_files "$fix"
    require_model "$model" actor_rollout_ref.model.path

    # Unset, the engine reserves memory for the model's full context, and may not start.
    prompt=$(setting data.max_prompt_length) response=$(setting data.max_response_length)
    if [[ $prompt:$response =~ ^[1-9][0-9]*:[1-9][0-9]*$ ]]; then
        settings+=(actor_rollout_ref.rollout.max_model_len=$((prompt + response)))
    fi
    # verl also stops when its epochs run out, and would then skip the save at the last step.
    if [[ $(setting trainer.total_training_steps) =~ ^[0-9]+$ ]]; then
        settings+=(trainer.total_epochs=1000000)
    fi
    leave_to_the_launcher actor_rollout_ref.rollout.{tensor_model_parallel_size,gpu_memory_utilization} \
        {actor_rollout_ref.actor.ppo,critic.ppo_infer}_max_token_len_per_gpu \
        data.train_batch_size actor_rollout_ref.actor.ppo_mini_batch_size
    exec python3 -m verl.trainer.main_ppo "${settings[@]}" "${overrides[@]}"
}

((gpus > 0)) || refuse 65 "the cluster has no GPU. Give it some, or rehearse on CPUs with RLBOOT_REHEARSE=1."

train_file=$(parquet_in "$data" train) test_file=$(parquet_in "${test_channel:-$data}" test)

settings=(
    trainer.nnodes="$nodes"
    trainer.n_gpus_per_node="$gpus_per_node"
    trainer.project_name=rlbake
    trainer.experiment_name="$(quoted "$(basename "$0" .sh)")"
    trainer.logger="[console${WANDB_API_KEY:+,wandb}]"
    trainer.total_epochs=15
    trainer.test_freq=10

    trainer.default_local_dir="$(quoted "${CHECKPOINTS:-/opt/ml/checkpoints}")"
    trainer.save_freq=20 # and at the last step
    trainer.max_actor_ckpt_to_keep=2
    # hf_model adds an unsharded model, which loads even when the shards are on different nodes' disks.
    actor_rollout_ref.actor.checkpoint.save_contents="[model,optimizer,extra,hf_model]"

    data.train_files="$(quoted "$train_file")"
    data.val_files="$(quoted "$test_file")"
    data.max_prompt_length=512
    data.max_response_length=1024
    data.filter_overlong_prompts=True

    actor_rollout_ref.model.path="$(quoted "$model")"
    actor_rollout_ref.actor.optim.lr=1e-6
    # Micro batches are split by tokens, so no size has to divide another.
    actor_rollout_ref.actor.use_dynamic_bsz=True
    actor_rollout_ref.actor.ppo_max_token_len_per_gpu=8192

    actor_rollout_ref.rollout.name="$engine"
    actor_rollout_ref.rollout.tensor_model_parallel_size=1
    actor_rollout_ref.rollout.gpu_memory_utilization=0.5
)
batch 256 4
source "$(dirname "${BASH_SOURCE[0]}")/backend.sh"
train_with_the_backend actor_rollout_ref.actor

if rehearsing; then
    source "$(dirname "${BASH_SOURCE[0]}")/rehearsal.sh"
else
    source "$(dirname "${BASH_SOURCE[0]}")/hardware.sh"
fi

#!/usr/bin/env bash
# GRPO with TRL, sized to the cluster. It reads MODEL, DATA, CHECKPOINTS and SHARDING (zero2, zero3, fsdp or none).
# Arguments go to TRL, and win over the flags here.
#
# Example:
#   MODEL=Qwen/Qwen2.5-0.5B-Instruct DATA=/data/gsm8k trl-grpo.sh --learning_rate 2e-6
set -euo pipefail
lib=$(dirname "${BASH_SOURCE[0]}")/lib
source "$lib/help.sh"
given=" $*"
model_key=--model_name_or_path data_key=--dataset_name
is_overridden() { [[ ${given//_/-} == *" ${1//_/-}"[\ =]* ]]; }
source "$lib/inputs.sh"

ranks=${RLBOOT_TRAINER_RANKS:?is not set. Run this under rlboot, in the cuda-trl image.}
! is_overridden --config || refuse 64 "the recipe's flags would override those in --config. Pass --config to python -m trl.scripts.grpo."
require "$data/train.parquet" "$data_key" "Bake data in with --dataset, or set DATA to a folder that has one."

# About 64 prompts a step, with 8 answers each. Any number of ranks then holds complete groups.
flags=(
    --model_name_or_path="$model" --dataset_name="$data" --reward_funcs=rltrain.trl.rewards.final_answer
    --num_generations=8 --per_device_train_batch_size=8 --gradient_accumulation_steps=$(((64 + ranks - 1) / ranks))
    --max_completion_length=1024 --learning_rate=1e-6 --lr_scheduler_type=constant --num_train_epochs=1
    --output_dir="${CHECKPOINTS:-/opt/ml/checkpoints}" --save_steps=20 --save_total_limit=2
    --logging_steps=1 --disable_tqdm=true --report_to=none
)

if rehearsing; then
    flags+=(--use_cpu=true --bf16=false --ddp_backend=gloo --use_vllm=false)
    flags+=(--gradient_accumulation_steps=1 --per_device_train_batch_size=2 --num_generations=2)
    flags+=(--max_completion_length=32 --max_steps=2)
    [[ -n $DATA ]] || flags+=(--reward_funcs=rltrain.trl.rewards.digits)
    if learning_the_tiny_task; then
        flags+=(--per_device_train_batch_size=32 --num_generations=8 --max_completion_length=8)
        flags+=(--learning_rate=1e-2 --max_steps=15 --seed=1)
    fi
else
    flags+=(--use_vllm=true)
    if [[ -n ${RLBOOT_VLLM_URL:-} ]]; then
        flags+=(--vllm_mode=server --vllm_server_base_url="$RLBOOT_VLLM_URL" --vllm_group_port="$RLBOOT_SYNC_PORT")
    else
        # TRL's own defaults give the engine 0.3 of the GPU, for the model's whole context, and it may not start.
        flags+=(--vllm_mode=colocate --vllm_enable_sleep_mode=true --vllm_gpu_memory_utilization=0.5)
        completion=1024
        [[ ! $given =~ .*--max[_-]completion[_-]length[\ =]([1-9][0-9]*) ]] || completion=${BASH_REMATCH[1]}
        flags+=(--vllm_max_model_length=$((1024 + completion)))
    fi
    leave_to_the_launcher --vllm_{tensor_parallel_size,gpu_memory_utilization,max_model_length}
    [[ -n ${SHARDING:-} ]] || is_overridden --deepspeed || RLBOOT_RECIPE_SIZES+=" --deepspeed"
    sharding=${SHARDING:-zero2}
    case ${sharding,,} in
    zero2 | zero3) flags+=(--deepspeed="$lib/${sharding,,}.json") ;;
    fsdp) flags+=("--fsdp=full_shard auto_wrap" --fsdp_config="$lib/fsdp.json") ;;
    none) ;;
    *) refuse 64 "SHARDING is $sharding. Make it zero2, zero3, fsdp or none." ;;
    esac
fi

exec torchrun -m rltrain.trl.grpo "${flags[@]}" "$@"

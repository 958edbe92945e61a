# shellcheck shell=bash disable=SC2034,SC2154
# How every recipe finds its $model and $data. The recipe first defines is_overridden, $model_key and $data_key.

tiny=/opt/rlbake/rehearsal

rehearsing() { [[ ${RLBOOT_REHEARSE:-} == 1 ]]; }
learning_the_tiny_task() { rehearsing && [[ -z $MODEL$DATA ]]; }

refuse() {
    echo "${0##*/}: $2" >&2
    exit "$1"
}

# baked VARIABLE PATHS KEY: the value of VARIABLE, which may name one of the baked PATHS. If it is unset, the only path.
baked() {
    local given=${!1:-} paths path
    IFS=: read -ra paths <<<"$2"
    for path in "${paths[@]}"; do
        [[ ${path#/*/} != "$given" ]] || given=$path
    done
    if [[ -z $given && ${#paths[@]} -gt 1 ]] && ! is_overridden "$3"; then
        refuse 64 "the image holds ${paths[*]}. Set $1 to the one to use."
    fi
    printf %s "${given:-${paths[0]:-}}"
}

# require FILE KEY FIX: refuse a local FILE that is missing, unless the user has set KEY to something else.
# Under `rlbake check`, it may be one that the platform will mount.
require() { [[ -f $1 || -n ${RLBOOT_CHECK:-} ]] || is_overridden "$2" || refuse 64 "${1%/*} has no ${1##*/}. $3"; }

# leave_to_the_launcher KEY...: it knows the model's sizes and the GPUs' memory, and fits these to them.
leave_to_the_launcher() {
    local key
    export RLBOOT_RECIPE_SIZES=
    for key; do
        is_overridden "$key" || RLBOOT_RECIPE_SIZES+=" $key"
    done
}

# SageMaker's channels take precedence over what was baked in.
MODEL=${MODEL:-${RLBOOT_VLLM_MODEL:-${SM_CHANNEL_MODEL:-}}}
test_channel=${SM_CHANNEL_TEST:-${SM_CHANNEL_VALIDATION:-${SM_CHANNEL_VAL:-}}}
[[ -z ${DATA:-} ]] || test_channel=
DATA=${DATA:-${SM_CHANNEL_DATA:-${SM_CHANNEL_TRAIN:-${SM_CHANNEL_TRAINING:-}}}}
MODEL=$(baked MODEL "${RLBAKE_MODELS:-}" "$model_key")
DATA=$(baked DATA "${RLBAKE_DATASETS:-}" "$data_key")
if rehearsing; then
    model=${MODEL:-$tiny/model} data=${DATA:-$tiny/data}
else
    model=${MODEL:-Qwen/Qwen2.5-0.5B-Instruct} data=${DATA:-/data/gsm8k}
fi
model=${model%/} # verl refuses a slash at the end

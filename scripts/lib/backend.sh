# shellcheck shell=bash disable=SC2154
# What BACKEND changes in a verl recipe. Without it, an argument can choose Megatron too.

backend=${BACKEND:-fsdp}
[[ -n ${BACKEND:-} || $(setting model_engine) != megatron ]] || backend=megatron
case ${backend,,} in
fsdp | fsdp2) backend=fsdp ;;
megatron) backend=megatron settings+=(model_engine=megatron) ;;
*) refuse 64 "BACKEND=$BACKEND is not a back end that it knows. Set it to fsdp or megatron." ;;
esac

# train_with_the_backend ROLE
train_with_the_backend() {
    local key
    if [[ $backend == fsdp ]]; then
        settings+=("$1.strategy=fsdp2")
        return
    fi
    # Gradient checkpointing, which FSDP has by default.
    settings+=("$1".megatron.override_transformer_config.recompute_{granularity=full,method=uniform,num_layers=1})
    [[ $1 == critic ]] || return 0
    # The critic shares the actor's process groups, and verl does not give it their sizes.
    for key in {tensor_model,pipeline_model,virtual_pipeline_model,context,expert_model,expert_tensor}_parallel_size; do
        settings+=("critic.megatron.$key=\${actor_rollout_ref.actor.megatron.$key}")
    done
}

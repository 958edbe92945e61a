"""Run as the job of a two-node rehearsal: what the launcher refuses also fails in the real trainer, on CPUs."""

import os
import subprocess
import sys
from types import SimpleNamespace

import hydra
import pytest
from common import CRITIC, TINY, VALID, VERL, expand, said, simulate
from verl.trainer.ppo.utils import need_critic, need_reference_policy
from verl.utils.config import omega_conf_to_dataclass, validate_config

ON_CPUS = """
    trainer.device=cpu rollout.name=cpu trainer.nnodes=2 trainer.n_gpus_per_node=1 actor.strategy=fsdp2
    ++model.override_config.attn_implementation=sdpa rollout.tensor_model_parallel_size=1 rollout.agent.num_workers=1
    reward.num_workers=1 transfer_queue.backend.SimpleStorage.num_data_storage_units=1 data.dataloader_num_workers=0
    data.train_batch_size=4 actor.ppo_mini_batch_size=4 data.max_response_length=8 trainer.total_training_steps=1
    trainer.val_before_train=False actor.use_kl_loss=False trainer.save_freq=-1
"""


def composed(changes):
    with hydra.initialize_config_dir(str(VERL.folder / "trainer/config"), version_base=None):
        return hydra.compose("ppo_trainer", expand(f"{VALID} {changes}"))


def validate(config):
    validate_config(config, need_reference_policy(config), need_critic(config))


def start_the_engine(config):
    """As far as it goes without a GPU."""
    from verl.workers.rollout.replica import get_rollout_replica_class
    from verl.workers.rollout.vllm_rollout.vllm_async_server import vLLMHttpServer

    rollout, model = config.actor_rollout_ref.rollout, omega_conf_to_dataclass(config.actor_rollout_ref.model)
    replica = get_rollout_replica_class("cpu")(0, rollout, model, gpus_per_node=rollout.n_gpus_per_node)
    vLLMHttpServer._validate_configs(SimpleNamespace(config=replica.config, model_config=model))


def test_the_valid_settings_pass_both():
    validate(composed(""))
    start_the_engine(composed(""))


@pytest.mark.parametrize(
    ("changes", "step", "message"),
    [
        ("data.train_batch_size=255", validate, "minimal possible batch size"),
        ("data.train_batch_size=32", validate, "must be >= actor.ppo_mini_batch_size"),
        ("actor.ppo_micro_batch_size=8", validate, "You have set both"),
        (f"{CRITIC} critic.ppo_micro_batch_size_per_gpu=null", validate, "Please set at least one of"),
        ("actor.ulysses_sequence_parallel_size=2 model.use_remove_padding=False", validate, "you must enable"),
        ("+actor.fsdp_config.grad_offload=True", validate, "unexpected keyword argument"),
        ("rollout.pipeline_model_parallel_size=2", start_the_engine, "not implemented pipeline"),
        ("rollout.expert_parallel_size=4", start_the_engine, "expert_parallel_size must be equal"),
        ("trainer.nnodes=3 trainer.n_gpus_per_node=4 rollout.data_parallel_size=3", start_the_engine, "gpus_per_node"),
        ("rollout.max_model_len=4096", start_the_engine, "less than or equal to max_position_embeddings"),
        ("rollout.enable_chunked_prefill=False rollout.max_num_batched_tokens=1024", start_the_engine, "is frozen"),
    ],
)
def test_verls_own_code_rejects_what_the_rules_refuse(changes, step, message):
    config = composed(changes)
    shape = (config.trainer.nnodes, config.trainer.n_gpus_per_node)
    assert said(simulate(expand(f"{VALID} {changes}"), *shape), "problem")
    with pytest.raises(Exception, match=message):
        step(config)


def train(changes, *, launcher, timeout=900):
    # Events go to another file, so that a refusal here does not become the verdict of the job that runs these tests.
    env = {**os.environ, "RLBOOT_EVENTS": "/tmp/other-events.jsonl"}
    env |= {"RLBOOT_SKIP": "shrink"} if launcher else {"RLBOOT_LAUNCHED": "1"}  # shrinking would correct the sizes
    command = [sys.executable, "-m", "verl.trainer.main_ppo", *expand(f"{VALID} {ON_CPUS} {changes}")]
    return subprocess.run(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=timeout
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ("ray_kwargs.ray_init.num_cpus=4", "connecting to an existing cluster"),
        ("trainer.nnodes=4", "is less than total desired GPUs"),
        (
            "actor.ppo_micro_batch_size_per_gpu=null actor.ppo_micro_batch_size=2",
            "ppo_micro_batch_size_per_gpu is not None",
        ),
        ("rollout.log_prob_use_dynamic_bsz=True", "== self.config.rollout.log_prob_use_dynamic_bsz"),
        ("actor.ulysses_sequence_parallel_size=4", "init_device_mesh"),
        (
            "actor.ulysses_sequence_parallel_size=2 +model.override_config.num_attention_heads=1"
            " +model.override_config.num_key_value_heads=1 model.path=/tmp/one-head",
            "must be divisible by ulysses_sp_size",
        ),
        ("rollout.tensor_model_parallel_size=4", "is not divisible by infer_world_size"),
        ("data.train_max_samples=2", "ZeroDivisionError"),
        ("rollout.log_prob_micro_batch_size_per_gpu=3", "data size must be divisible by force_group_size"),
        (
            "actor.use_dynamic_bsz=True actor.ppo_max_token_len_per_gpu=8 rollout.ignore_eos=True",
            "max_token_len must be greater than the sequence length",
        ),
        ("actor.use_dynamic_bsz=True actor.ppo_mini_batch_size=1 rollout.n=3", "Got mini_batch_size="),
        ("actor.ppo_micro_batch_size_per_gpu=3", "data size must be divisible by force_group_size"),
    ],
    ids=lambda text: text.split()[0][-40:],
)
@pytest.mark.usefixtures("one_head")
def test_the_real_trainer_fails_on_what_the_launcher_refuses(changes, message):
    refused = train(changes, launcher=True)
    assert refused.returncode == 65, refused.stdout[-3000:]
    failed = train(changes, launcher=False)
    assert failed.returncode == 1, failed.stdout[-3000:]
    assert message in failed.stdout, failed.stdout[-3000:]


@pytest.fixture(scope="module")
def one_head():
    from rltrain.verl.nodes import Nodes

    def write():
        import transformers

        config = transformers.AutoConfig.from_pretrained(model, num_attention_heads=1, num_key_value_heads=1)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained("/tmp/one-head")
        transformers.AutoTokenizer.from_pretrained(model).save_pretrained("/tmp/one-head")

    model = str(TINY / "model")
    with Nodes.connected() as nodes:
        nodes.each(write)


def test_with_too_few_of_rays_cpus_the_real_trainer_hangs():
    changes = "transfer_queue.backend.SimpleStorage.num_data_storage_units=99"
    assert train(changes, launcher=True).returncode == 65
    with pytest.raises(subprocess.TimeoutExpired) as waited:
        train(changes, launcher=False, timeout=90)
    assert b"TaskRunnerV1" in waited.value.stdout
    assert b"dataset len" not in waited.value.stdout  # the trainer prints this once its storage has started
